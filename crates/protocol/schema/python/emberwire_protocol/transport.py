# Generated from protocol.json by `cargo xtask codegen`. Do not edit.
"""The messages of a connection, one to a frame."""

from dataclasses import dataclass
from typing import ClassVar

from ._wire import DecodeError, Reader, Writer


@dataclass(frozen=True, slots=True)
class ChunkFetchRequest:
    """Asks for one chunk of a stream that an earlier RPC opened."""

    ID: ClassVar[int] = 0

    stream_id: int
    """The stream's id, as the answer to that RPC gave it."""
    chunk_index: int
    """The chunk's position in the stream, from 0."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.stream_id)
        w.i32(self.chunk_index)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "ChunkFetchRequest":
        stream_id = r.i64()
        chunk_index = r.i32()
        return cls(stream_id, chunk_index)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class ChunkFetchSuccess:
    """Delivers a chunk."""

    ID: ClassVar[int] = 1

    stream_id: int
    """The stream id of the request."""
    chunk_index: int
    """The chunk index of the request."""
    body: bytes
    """The chunk."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.stream_id)
        w.i32(self.chunk_index)
        w.raw(self.body)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "ChunkFetchSuccess":
        stream_id = r.i64()
        chunk_index = r.i32()
        body = r.rest()
        return cls(stream_id, chunk_index, body)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class ChunkFetchFailure:
    """Says that a chunk cannot be delivered."""

    ID: ClassVar[int] = 2

    stream_id: int
    """The stream id of the request."""
    chunk_index: int
    """The chunk index of the request."""
    error: str
    """The reason; from Spark, a stack trace."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.stream_id)
        w.i32(self.chunk_index)
        w.string(self.error)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "ChunkFetchFailure":
        stream_id = r.i64()
        chunk_index = r.i32()
        error = r.string()
        return cls(stream_id, chunk_index, error)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class RpcRequest:
    """Hands bytes to the peer's handler and expects one answer."""

    ID: ClassVar[int] = 3

    request_id: int
    """Any number that the sender has not given to another request that is still open."""
    body: bytes
    """The bytes for the handler."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.request_id)
        w.i32(len(self.body))
        w.raw(self.body)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "RpcRequest":
        request_id = r.i64()
        r.i32()  # Spark ignores the body's length, right or wrong.
        body = r.rest()
        return cls(request_id, body)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class RpcResponse:
    """Answers an RPC or an upload."""

    ID: ClassVar[int] = 4

    request_id: int
    """The id of the request."""
    body: bytes
    """The handler's answer."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.request_id)
        w.i32(len(self.body))
        w.raw(self.body)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "RpcResponse":
        request_id = r.i64()
        r.i32()  # Spark ignores the body's length, right or wrong.
        body = r.rest()
        return cls(request_id, body)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class RpcFailure:
    """Says that an RPC, an upload or a request for merged block metadata failed."""

    ID: ClassVar[int] = 5

    request_id: int
    """The id of the request."""
    error: str
    """The reason; from Spark, a stack trace."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.request_id)
        w.string(self.error)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "RpcFailure":
        request_id = r.i64()
        error = r.string()
        return cls(request_id, error)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class StreamRequest:
    """Asks for a download of any size. Answers come in request order, and name what they answer."""

    ID: ClassVar[int] = 6

    stream_id: str
    """A name that the peer's stream manager understands."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.string(self.stream_id)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "StreamRequest":
        stream_id = r.string()
        return cls(stream_id)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class StreamResponse:
    """Starts a download, whose bytes follow the frame."""

    ID: ClassVar[int] = 7

    stream_id: str
    """The stream id of the request."""
    byte_count: int
    """How many bytes follow the frame. A negative count means none."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.string(self.stream_id)
        w.i64(self.byte_count)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "StreamResponse":
        stream_id = r.string()
        byte_count = r.i64()
        return cls(stream_id, byte_count)

    def bytes_after_frame(self) -> int:
        return max(0, self.byte_count)


@dataclass(frozen=True, slots=True)
class StreamFailure:
    """Says that a download cannot start."""

    ID: ClassVar[int] = 8

    stream_id: str
    """The stream id of the request."""
    error: str
    """The reason."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.string(self.stream_id)
        w.string(self.error)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "StreamFailure":
        stream_id = r.string()
        error = r.string()
        return cls(stream_id, error)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class OneWayMessage:
    """Hands bytes to the peer's handler and expects no answer."""

    ID: ClassVar[int] = 9

    body: bytes
    """The bytes for the handler."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i32(len(self.body))
        w.raw(self.body)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "OneWayMessage":
        r.i32()  # Spark ignores the body's length, right or wrong.
        body = r.rest()
        return cls(body)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class UploadStream:
    """Starts an upload of any size, whose bytes follow the frame without a go-ahead."""

    ID: ClassVar[int] = 10

    request_id: int
    """An id from the same space as those of RPCs."""
    meta: bytes
    """Tells the handler what is being uploaded."""
    body_byte_count: int
    """How many bytes follow the frame. A negative count means none."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.request_id)
        w.blob(self.meta)
        w.i64(self.body_byte_count)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "UploadStream":
        request_id = r.i64()
        meta = r.blob()
        body_byte_count = r.i64()
        return cls(request_id, meta, body_byte_count)

    def bytes_after_frame(self) -> int:
        return max(0, self.body_byte_count)


@dataclass(frozen=True, slots=True)
class MergedBlockMetaRequest:
    """Asks which map outputs each chunk of a merged shuffle partition holds."""

    ID: ClassVar[int] = 11

    request_id: int
    """An id from the same space as those of RPCs."""
    app_id: str
    """The application."""
    shuffle_id: int
    """The shuffle."""
    shuffle_merge_id: int
    """The attempt at merging that shuffle."""
    reduce_id: int
    """The partition."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.request_id)
        w.string(self.app_id)
        w.i32(self.shuffle_id)
        w.i32(self.shuffle_merge_id)
        w.i32(self.reduce_id)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "MergedBlockMetaRequest":
        request_id = r.i64()
        app_id = r.string()
        shuffle_id = r.i32()
        shuffle_merge_id = r.i32()
        reduce_id = r.i32()
        return cls(request_id, app_id, shuffle_id, shuffle_merge_id, reduce_id)

    def bytes_after_frame(self) -> int:
        return 0


@dataclass(frozen=True, slots=True)
class MergedBlockMetaSuccess:
    """Describes the chunks of a merged shuffle partition."""

    ID: ClassVar[int] = 12

    request_id: int
    """The id of the request."""
    num_chunks: int
    """The number of chunks."""
    body: bytes
    """One Roaring bitmap of map indexes for each chunk, back to back."""

    def encode(self) -> bytes:
        w = Writer(self.ID)
        w.i64(self.request_id)
        w.i32(self.num_chunks)
        w.raw(self.body)
        return w.frame()

    @classmethod
    def _read(cls, r: Reader) -> "MergedBlockMetaSuccess":
        request_id = r.i64()
        num_chunks = r.i32()
        body = r.rest()
        return cls(request_id, num_chunks, body)

    def bytes_after_frame(self) -> int:
        return 0


Message = (
    ChunkFetchRequest
    | ChunkFetchSuccess
    | ChunkFetchFailure
    | RpcRequest
    | RpcResponse
    | RpcFailure
    | StreamRequest
    | StreamResponse
    | StreamFailure
    | OneWayMessage
    | UploadStream
    | MergedBlockMetaRequest
    | MergedBlockMetaSuccess
)

TYPES: dict[int, type[Message]] = {
    ChunkFetchRequest.ID: ChunkFetchRequest,
    ChunkFetchSuccess.ID: ChunkFetchSuccess,
    ChunkFetchFailure.ID: ChunkFetchFailure,
    RpcRequest.ID: RpcRequest,
    RpcResponse.ID: RpcResponse,
    RpcFailure.ID: RpcFailure,
    StreamRequest.ID: StreamRequest,
    StreamResponse.ID: StreamResponse,
    StreamFailure.ID: StreamFailure,
    OneWayMessage.ID: OneWayMessage,
    UploadStream.ID: UploadStream,
    MergedBlockMetaRequest.ID: MergedBlockMetaRequest,
    MergedBlockMetaSuccess.ID: MergedBlockMetaSuccess,
}


def decode(data: bytes) -> Message:
    """Decodes the frame at the start of `data`, or raises `DecodeError`."""
    r = Reader(data).frame()
    type_id = r.take(1)[0]
    if type_id not in TYPES:
        raise DecodeError("unknown_type", str(type_id))
    return TYPES[type_id]._read(r)
