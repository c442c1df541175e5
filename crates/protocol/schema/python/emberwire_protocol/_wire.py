# Generated from protocol.json by `cargo xtask codegen`. Do not edit.
"""The primitive encodings."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

MIN_FRAME_LENGTH = 9
MAX_FRAME_LENGTH = 2147483654
LENGTH_SIZE = 8


class DecodeError(ValueError):
    """The bytes are not this protocol.

    `cause` is `frame_length`, `frame_too_large`, `unknown_type`, `truncated`, `count` or `bitmap`.
    """

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause

    def __str__(self) -> str:
        return ": ".join(self.args)


class Reader:
    """Reads from bytes that are all there. No count is believed beyond them."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._rest = memoryview(data)

    def take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise DecodeError("truncated", f"{size} bytes needed, {len(self._rest)} left")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def rest(self) -> bytes:
        return bytes(self.take(len(self._rest)))

    def flag(self) -> bool:
        return self.i8() != 0

    def i8(self) -> int:
        return int.from_bytes(self.take(1), "big", signed=True)

    def i32(self) -> int:
        return int.from_bytes(self.take(4), "big", signed=True)

    def i64(self) -> int:
        return int.from_bytes(self.take(8), "big", signed=True)

    def blob(self) -> bytes:
        return bytes(self.take(self._count(1)))

    def string(self) -> str:
        return self.blob().decode(errors="replace")

    def array(self, read_item: Callable[[], T], min_size: int) -> list[T]:
        return [read_item() for _ in range(self._count(min_size))]

    def bitmap(self) -> bytes:
        """Measures a Roaring bitmap from its header, and returns it undecoded."""
        start, cookie = self._rest, self._little(4)
        has_runs = cookie & 0xFFFF == 12347
        if not has_runs and cookie != 12346:
            raise DecodeError("bitmap", "not the portable Roaring format")
        count = (cookie >> 16) + 1 if has_runs else self._little(4)
        if count > 65536:
            raise DecodeError("bitmap", f"{count} containers")
        run_flags = self.take((count + 7) // 8 if has_runs else 0)
        descriptions = Reader(self.take(4 * count))
        if not has_runs or count >= 4:
            self.take(4 * count)  # The offsets.
        for i in range(count):
            cardinality = (descriptions._little(4) >> 16) + 1
            is_runs = has_runs and run_flags[i // 8] >> i % 8 & 1
            self.take(4 * self._little(2) if is_runs else min(2 * cardinality, 8192))
        return bytes(start[: len(start) - len(self._rest)])

    def frame_length(self) -> int:
        length = self.i64()
        if not MIN_FRAME_LENGTH <= length <= MAX_FRAME_LENGTH:
            raise DecodeError("frame_length", str(length))
        return length

    def frame(self) -> "Reader":
        """Takes a frame, and returns a reader of what follows its length."""
        return Reader(self.take(self.frame_length() - LENGTH_SIZE))

    def _count(self, min_size: int) -> int:
        count = self.i32()
        if not 0 <= count * min_size <= len(self._rest):
            raise DecodeError("count", f"{count} items in {len(self._rest)} bytes")
        return count

    def _little(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")


class Writer:
    """Builds one message. A value that is too large for its field raises `OverflowError`."""

    def __init__(self, type_id: int) -> None:
        self._parts = [bytes([type_id])]

    def raw(self, value: bytes) -> None:
        self._parts.append(value)

    def flag(self, value: bool) -> None:
        self.i8(1 if value else 0)

    def i8(self, value: int) -> None:
        self.raw(value.to_bytes(1, "big", signed=True))

    def i32(self, value: int) -> None:
        self.raw(value.to_bytes(4, "big", signed=True))

    def i64(self, value: int) -> None:
        self.raw(value.to_bytes(8, "big", signed=True))

    def blob(self, value: bytes) -> None:
        self.i32(len(value))
        self.raw(value)

    def string(self, value: str) -> None:
        self.blob(value.encode())

    def array(self, items: list[T], write_item: Callable[[T], None]) -> None:
        self.i32(len(items))
        for item in items:
            write_item(item)

    def bitmap(self, value: bytes) -> None:
        self.raw(value)

    def message(self) -> bytes:
        return b"".join(self._parts)

    def frame(self) -> bytes:
        length = LENGTH_SIZE + sum(map(len, self._parts))
        if length > MAX_FRAME_LENGTH:
            raise OverflowError(f"a frame of {length} bytes: the limit is {MAX_FRAME_LENGTH}")
        return b"".join([length.to_bytes(LENGTH_SIZE, "big"), *self._parts])
