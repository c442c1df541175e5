"""Writes one block of an external shuffle service to standard output.

Usage: python3 fetch.py HOST:PORT APP_ID EXEC_ID BLOCK_ID
"""

import socket
import sys
from typing import TypeVar

from emberwire_protocol import BodyPiece, FrameDecoder, blocks, shuffle, transport

T = TypeVar("T")


def fetch(address: str, app_id: str, exec_id: str, block_id: str) -> None:
    request = open_request(app_id, exec_id, block_id)
    host, _, port = address.rpartition(":")
    with socket.create_connection((host.strip("[]"), int(port)), timeout=120) as connection:
        decoder = FrameDecoder(max_frame_length=1 << 20)

        def receive(expected: type[T]) -> T:
            while (item := decoder.next()) is None:
                if not (data := connection.recv(64 << 10)):
                    raise ConnectionError("the service closed the connection")
                decoder.feed(data)
            return expect(expected, item)

        connection.sendall(transport.RpcRequest(request_id=1, body=request.encode()).encode())
        handle = expect(shuffle.StreamHandle, shuffle.decode(receive(transport.RpcResponse).body))

        # As a download, the block may be of any size and is never held in memory.
        connection.sendall(transport.StreamRequest(f"{handle.stream_id}_0").encode())
        receive(transport.StreamResponse)
        while decoder.body_remaining:
            sys.stdout.buffer.write(receive(BodyPiece).data)


def open_request(app_id: str, exec_id: str, block_id: str) -> shuffle.Message:
    match blocks.parse_block_id(block_id):
        case blocks.ShuffleBlockId(shuffle_id, map_id, reduce_id):
            return shuffle.FetchShuffleBlocks(
                app_id, exec_id, shuffle_id, [map_id], [[reduce_id]], batch_fetch_enabled=False
            )
        case _:
            return shuffle.OpenBlocks(app_id, exec_id, [block_id])


def expect(expected: type[T], item: object) -> T:
    if not isinstance(item, expected):
        raise ConnectionError(f"the service answered {item!r:.300}")
    return item


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    try:
        fetch(*sys.argv[1:])
    except (OSError, ValueError) as error:
        sys.exit(str(error))
