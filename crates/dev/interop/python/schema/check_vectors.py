"""Checks the generated codec against every conformance vector, in both directions.

Usage: python3 check_vectors.py SCHEMA_FOLDER
"""

import json
import sys
from pathlib import Path

import spark_protocol as codec
from listed import Json, listed_message


def check_family(family: Json, vectors: Json) -> None:
    decode = getattr(codec, f"decode_{family['name']}")
    for vector in vectors["valid"] + vectors["tolerated"]:
        wire = bytes.fromhex(vector["wire"])
        message, after_frame = listed_message(codec, vector, family)
        reader = codec.Reader(wire)
        assert decode(reader) == message, vector
        if family["framed"]:
            assert reader.take(reader.remaining()) == after_frame, vector
            assert "body" not in vector or message.bytes_after_frame() == len(after_frame), vector
        if vector in vectors["valid"]:
            assert message.encode() + after_frame == wire, vector

    for vector in vectors["malformed"]:
        try:
            cause = repr(decode(codec.Reader(bytes.fromhex(vector["wire"]))))
        except codec.DecodeError as error:
            cause = error.cause
        assert cause == vector["cause"], (cause, vector)

    for vector in vectors.get("bitmaps", []):
        wire = bytes.fromhex(vector["wire"])
        assert codec.Reader(wire + b"next").read_bitmap() == wire, vector["name"]


def main(folder: Path) -> None:
    checked = 0
    for family in json.loads((folder / "protocol.json").read_bytes())["families"]:
        vectors = json.loads((folder / "vectors" / f"{family['name']}.json").read_bytes())
        check_family(family, vectors)
        checked += sum(len(section) for section in vectors.values() if isinstance(section, list))
    print(checked)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
