# Generated from protocol.json by `cargo xtask codegen`. Do not edit.
"""Splitting one direction of a connection into messages and the bodies that follow them."""

from collections.abc import Iterator
from dataclasses import dataclass

from . import transport
from ._wire import LENGTH_SIZE, MAX_FRAME_LENGTH, DecodeError, Reader


@dataclass(frozen=True, slots=True)
class BodyPiece:
    """The next bytes of the download or upload that the last message announced."""

    data: bytes
    remaining: int
    """How many are still to come: 0 in the last piece. An empty body has no piece."""


class FrameDecoder:
    """An incremental decoder: `feed` it bytes cut anywhere, then call `next` or iterate.

    It holds only bytes that it was fed, whatever length a peer announces. A frame that is longer
    than `max_frame_length` is refused as soon as its length is there.
    """

    def __init__(self, max_frame_length: int = MAX_FRAME_LENGTH) -> None:
        self._max_frame_length = max_frame_length
        self._input = bytearray()
        self._body_remaining = 0

    @property
    def body_remaining(self) -> int:
        """How many bytes of a download or an upload are still to come."""
        return self._body_remaining

    def feed(self, data: bytes | bytearray | memoryview) -> None:
        self._input += data

    def next(self) -> transport.Message | BodyPiece | None:
        """The next item, or `None` if it has not all arrived yet.

        Raises `DecodeError` if the input is corrupt, and from then on: close the connection.
        """
        if self._body_remaining:
            data = bytes(self._input[: self._body_remaining])
            del self._input[: len(data)]
            self._body_remaining -= len(data)
            return BodyPiece(data, self._body_remaining) if data else None

        length = self._check_header()
        if length is None or len(self._input) < length:
            return None
        message = transport.decode(bytes(self._input[:length]))
        del self._input[:length]
        self._body_remaining = message.bytes_after_frame()
        return message

    def __iter__(self) -> Iterator[transport.Message | BodyPiece]:
        """Every item that has arrived."""
        while (item := self.next()) is not None:
            yield item

    def finish(self) -> None:
        """Call it when the input ends and `next` gives `None`. Raises if that was inside an item."""
        if self._input or self._body_remaining:
            raise DecodeError("truncated", "the input ends inside a frame or a body")

    def _check_header(self) -> int | None:
        """Checks as much of the header as is there, and returns the length once that is."""
        if len(self._input) < LENGTH_SIZE:
            return None
        length = Reader(bytes(self._input[:LENGTH_SIZE])).frame_length()
        if length > self._max_frame_length:
            detail = f"{length} bytes, and the limit is {self._max_frame_length}"
            raise DecodeError("frame_too_large", detail)
        if len(self._input) > LENGTH_SIZE and self._input[LENGTH_SIZE] not in transport.TYPES:
            raise DecodeError("unknown_type", str(self._input[LENGTH_SIZE]))
        return length
