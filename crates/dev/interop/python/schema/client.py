"""A small client on the generated codec, for a server of the `emberwire serve` contract.

Usage: python3 client.py PORT NAME FOLDER

It reads the server's file NAME as chunks and as a download, saves both in FOLDER, and uploads the
download again as NAME.copy.
"""

import socket
import sys
from pathlib import Path
from typing import TypeVar

import spark_protocol as codec

Answer = TypeVar("Answer")


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.input = connection.makefile("rb")
        self.last_id = 0

    def rpc(self, body: bytes) -> bytes:
        self.last_id += 1
        return self.call(codec.RpcRequest(self.last_id, body).encode())

    def upload(self, meta: bytes, body: bytes) -> bytes:
        self.last_id += 1
        return self.call(codec.UploadStream(self.last_id, meta, len(body)).encode() + body)

    def fetch_chunk(self, stream_id: int, index: int) -> bytes:
        request = codec.ChunkFetchRequest(stream_id, index)
        answer = self.exchange(request.encode(), codec.ChunkFetchSuccess)
        assert (answer.stream_id, answer.chunk_index) == (stream_id, index)
        return answer.body

    def download(self, stream_id: str) -> bytes:
        answer = self.exchange(codec.StreamRequest(stream_id).encode(), codec.StreamResponse)
        return self.read(answer.bytes_after_frame())

    def call(self, request: bytes) -> bytes:
        answer = self.exchange(request, codec.RpcResponse)
        assert answer.request_id == self.last_id
        return answer.body

    def exchange(self, request: bytes, expected: type[Answer]) -> Answer:
        self.connection.sendall(request)
        length = self.read(8)
        frame = length + self.read(codec.Reader(length).read_frame_size())
        answer = codec.decode_transport(codec.Reader(frame))
        if not isinstance(answer, expected):
            raise ConnectionError(f"expected {expected.__name__}, got {answer!r}")
        return answer

    def read(self, size: int) -> bytes:
        data = self.input.read(size)
        if len(data) < size:
            raise ConnectionError("the server closed the connection")
        return data


def main(port: int, name: str, folder: Path) -> None:
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        client = Client(connection)
        assert client.rpc(b"hello") == b"hello"

        stream_id, count = map(int, client.rpc(f"open 65536 {name}".encode()).split())
        chunks = [client.fetch_chunk(stream_id, index) for index in range(count)]
        (folder / "chunks").write_bytes(b"".join(chunks))

        download = client.download(f"/{name}")
        (folder / "download").write_bytes(download)
        client.upload(f"{name}.copy".encode(), download)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
