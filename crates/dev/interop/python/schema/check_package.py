"""Checks the installed package against every vector, cut at every byte.

Usage: python3 check_package.py SCHEMA_FOLDER
"""

import json
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import emberwire_protocol
from emberwire_protocol import BodyPiece, DecodeError, FrameDecoder, blocks, shuffle, transport
from listed import Json, listed_message


def cuts(wire: bytes) -> Iterator[list[bytes]]:
    """In two pieces at every byte, and then one byte at a time."""
    for at in range(len(wire) + 1):
        yield [wire[:at], wire[at:]]
    yield [bytes([byte]) for byte in wire]


def feed(decoder: FrameDecoder, pieces: list[bytes]) -> tuple[list[Any], bytes]:
    """The messages, and all the bytes outside frames."""
    messages, body = [], b""
    for piece in pieces:
        decoder.feed(piece)
        for item in decoder:
            if isinstance(item, BodyPiece):
                body += item.data
            else:
                messages.append(item)
    return messages, body


def cause(function: Callable[..., object], *arguments: object) -> str | None:
    try:
        function(*arguments)
    except DecodeError as error:
        return error.cause
    return None


def check_frames(family: Json, vectors: Json) -> None:
    connection, everything = b"", []
    for vector in vectors["valid"] + vectors["tolerated"]:
        wire, is_whole = bytes.fromhex(vector["wire"]), not vector["name"].endswith("_header_only")
        message, after_frame = listed_message(transport, vector, family)
        assert vector not in vectors["valid"] or message.encode() + after_frame == wire, vector
        for pieces in cuts(wire):
            decoder = FrameDecoder()
            assert feed(decoder, pieces) == ([message], after_frame), vector
            assert (cause(decoder.finish) is None) == is_whole, vector
        for at in range(1, len(wire)):
            decoder = FrameDecoder()
            feed(decoder, [wire[:at]])
            assert cause(decoder.finish) == "truncated", vector
        if is_whole:
            connection += wire
            everything.append(message)
    for pieces in cuts(connection):
        assert feed(FrameDecoder(), pieces)[0] == everything

    for vector in vectors["malformed"]:
        for pieces in cuts(bytes.fromhex(vector["wire"])):
            decoder = FrameDecoder()
            assert cause(feed, decoder, pieces) == cause(decoder.next) == vector["cause"], vector


def check_bodies(family: Json, vectors: Json) -> None:
    module = getattr(emberwire_protocol, family["name"])
    for vector in vectors["valid"] + vectors["tolerated"]:
        wire = bytes.fromhex(vector["wire"])
        message, _ = listed_message(module, vector, family)
        for pieces in cuts(transport.RpcRequest(1, wire).encode()):
            (rpc,), _ = feed(FrameDecoder(), pieces)
            assert module.decode(rpc.body) == message, vector
        if vector in vectors["valid"]:
            assert message.encode() == wire, vector
            # Only a body, which is whatever is left, can be cut short unnoticed.
            for at in range(len(wire) - len(getattr(message, "body", b""))):
                assert cause(module.decode, wire[:at]) in ("truncated", "count"), vector

    for vector in vectors["malformed"]:
        assert cause(module.decode, bytes.fromhex(vector["wire"])) == vector["cause"], vector

    for vector in vectors.get("bitmaps", []):
        statuses = shuffle.MergeStatuses(0, 0, [bytes.fromhex(vector["wire"])], [1], [2])
        wire = statuses.encode()
        assert shuffle.decode(wire) == statuses, vector["name"]
        for at in range(len(wire)):
            assert cause(shuffle.decode, wire[:at]) in ("truncated", "count"), vector["name"]


def check_allocation() -> None:
    header = bytes.fromhex("000000007fffffff01")
    tracemalloc.start()
    assert feed(FrameDecoder(), [header]) == ([], b"")
    assert cause(shuffle.decode, bytes.fromhex("0a000000007fffffff")) == "count"
    assert tracemalloc.get_traced_memory()[1] < 1 << 20
    tracemalloc.stop()
    assert cause(feed, FrameDecoder(1 << 20), [header[:8]]) == "frame_too_large"


def check_blocks(answers: Json) -> None:
    for vector in answers["block_ids"]:
        block_id = blocks.parse_block_id(vector["text"])
        assert (type(block_id).__name__, str(block_id)) == (vector["form"], vector["text"])
        assert asdict(block_id) == {name: int(part) for name, part in vector["parts"].items()}
    for vector in answers["paths"]:
        dirs, sub_dirs = vector["local_dirs"], vector["sub_dirs_per_local_dir"]
        expected = PurePosixPath(vector["path"])
        assert blocks.file_path(dirs, vector["file_name"], sub_dirs) == expected, vector
    for vector in answers["map_outputs"]:
        ids = vector["shuffle_id"], int(vector["map_id"])
        checksums = blocks.checksum_file(*ids, vector["algorithm"])
        assert {blocks.data_file(*ids), blocks.index_file(*ids), checksums} == set(vector["files"])

    refusals: list[Callable[[], object]] = [partial(blocks.file_path, ["/d0"], "../x")]
    refusals += [partial(blocks.parse_block_id, text) for text in answers["not_block_ids"]]
    for refusal in refusals:
        try:
            refusal()
        except ValueError:
            continue
        raise AssertionError(refusal)


def main(folder: Path) -> None:
    checked = 0
    for family in json.loads((folder / "protocol.json").read_bytes())["families"]:
        vectors = json.loads((folder / "vectors" / f"{family['name']}.json").read_bytes())
        (check_frames if family["framed"] else check_bodies)(family, vectors)
        checked += sum(len(section) for section in vectors.values() if isinstance(section, list))
    check_allocation()
    check_blocks(json.loads((folder / "known_answers/blocks.json").read_bytes()))
    print(checked)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
