# Generated from protocol.json by `cargo xtask codegen`. Do not edit.
"""Block ids, and the names and places of an executor's files."""

import re
import struct
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import PurePosixPath
from typing import ClassVar

_SEPARATOR = "_"
_PART = re.compile("0|[1-9][0-9]*")


@dataclass(frozen=True, slots=True)
class _Named:
    PREFIX: ClassVar[str]

    def __str__(self) -> str:
        return _SEPARATOR.join([self.PREFIX, *map(str, astuple(self))])


def _check(name: str, value: int, least: int, most: int) -> None:
    if not least <= value <= most:
        raise ValueError(f"{name} is {value}, outside {least} to {most}")


@dataclass(frozen=True, slots=True)
class ShuffleBlockId(_Named):
    """One partition of a map task's output."""

    PREFIX: ClassVar[str] = "shuffle"

    shuffle_id: int
    """The shuffle."""
    map_id: int
    """The attempt id of the map task."""
    reduce_id: int
    """The partition."""

    def __post_init__(self) -> None:
        _check("shuffle_id", self.shuffle_id, 0, 2**31 - 1)
        _check("map_id", self.map_id, 0, 2**63 - 1)
        _check("reduce_id", self.reduce_id, 0, 2**31 - 1)


@dataclass(frozen=True, slots=True)
class ShuffleBlockBatchId(_Named):
    """Neighbouring partitions of a map task's output, joined."""

    PREFIX: ClassVar[str] = "shuffle"

    shuffle_id: int
    """The shuffle."""
    map_id: int
    """The attempt id of the map task."""
    start_reduce_id: int
    """The first partition."""
    end_reduce_id: int
    """One past the last partition."""

    def __post_init__(self) -> None:
        _check("shuffle_id", self.shuffle_id, 0, 2**31 - 1)
        _check("map_id", self.map_id, 0, 2**63 - 1)
        _check("start_reduce_id", self.start_reduce_id, 0, 2**31 - 1)
        _check("end_reduce_id", self.end_reduce_id, self.start_reduce_id, 2**31 - 1)


@dataclass(frozen=True, slots=True)
class RDDBlockId(_Named):
    """A partition of an RDD that is cached on disk."""

    PREFIX: ClassVar[str] = "rdd"

    rdd_id: int
    """The RDD."""
    split: int
    """The partition."""

    def __post_init__(self) -> None:
        _check("rdd_id", self.rdd_id, 0, 2**31 - 1)
        _check("split", self.split, 0, 2**31 - 1)


@dataclass(frozen=True, slots=True)
class ShufflePushBlockId(_Named):
    """A block that was pushed to be merged."""

    PREFIX: ClassVar[str] = "shufflePush"

    shuffle_id: int
    """The shuffle."""
    shuffle_merge_id: int
    """The attempt at merging that shuffle."""
    map_index: int
    """The partition number of the map task."""
    reduce_id: int
    """The partition."""

    def __post_init__(self) -> None:
        _check("shuffle_id", self.shuffle_id, 0, 2**31 - 1)
        _check("shuffle_merge_id", self.shuffle_merge_id, 0, 2**31 - 1)
        _check("map_index", self.map_index, 0, 2**31 - 1)
        _check("reduce_id", self.reduce_id, 0, 2**31 - 1)


@dataclass(frozen=True, slots=True)
class ShuffleBlockChunkId(_Named):
    """A piece of a merged partition."""

    PREFIX: ClassVar[str] = "shuffleChunk"

    shuffle_id: int
    """The shuffle."""
    shuffle_merge_id: int
    """The attempt at merging that shuffle."""
    reduce_id: int
    """The partition."""
    chunk_id: int
    """The piece, from 0."""

    def __post_init__(self) -> None:
        _check("shuffle_id", self.shuffle_id, 0, 2**31 - 1)
        _check("shuffle_merge_id", self.shuffle_merge_id, 0, 2**31 - 1)
        _check("reduce_id", self.reduce_id, 0, 2**31 - 1)
        _check("chunk_id", self.chunk_id, 0, 2**31 - 1)


BlockId = (
    ShuffleBlockId | ShuffleBlockBatchId | RDDBlockId | ShufflePushBlockId | ShuffleBlockChunkId
)

_FORMS: list[type[BlockId]] = [
    ShuffleBlockId,
    ShuffleBlockBatchId,
    RDDBlockId,
    ShufflePushBlockId,
    ShuffleBlockChunkId,
]


def parse_block_id(text: str) -> BlockId:
    """The reverse of `str(block_id)`. Any other spelling raises `ValueError`."""
    prefix, *parts = text.split(_SEPARATOR)
    if all(len(part) < 20 and _PART.fullmatch(part) for part in parts):
        for form in _FORMS:
            if (form.PREFIX, len(fields(form))) == (prefix, len(parts)):
                return form(*map(int, parts))
    raise ValueError(f"{text[:100]!r} is not a block id")


def file_path(local_dirs: Sequence[str], name: str, sub_dirs: int = 64) -> PurePosixPath:
    """Where an executor keeps the file of this name. Raises `ValueError` if it has no place."""
    if name in ("", ".", "..") or any(character in name for character in "/\\\0"):
        raise ValueError(f"{name[:100]!r} is not a plain file name")
    if not local_dirs or sub_dirs < 1:
        raise ValueError("the executor has no local directories, or no subdirectories")
    rest, index = divmod(_name_hash(name), len(local_dirs))
    return PurePosixPath(local_dirs[index], f"{rest % sub_dirs:02x}", name)


def _name_hash(name: str) -> int:
    value = 0
    for (unit,) in struct.iter_unpack(">H", name.encode("utf-16-be")):
        value = (value * 31 + unit) % 2**32
    # The magnitude as an i32, which for -2^31 is 0.
    return min(value, 2**32 - value) % 2**31


def data_file(shuffle_id: int, map_id: int) -> str:
    """The name of this file: The partitions of a map task, back to back."""
    return f"shuffle_{shuffle_id}_{map_id}_0.data"


def index_file(shuffle_id: int, map_id: int) -> str:
    """The name of this file: The offset of each partition in the data file, then that file's size."""
    return f"shuffle_{shuffle_id}_{map_id}_0.index"


def checksum_file(shuffle_id: int, map_id: int, algorithm: str) -> str:
    """The name of this file: The unsigned 32-bit checksum of each partition. It may be absent."""
    return f"shuffle_{shuffle_id}_{map_id}_0.checksum.{algorithm}"


def rdd_file(rdd_id: int, split: int) -> str:
    """The name of this file: A cached partition, whole."""
    return f"rdd_{rdd_id}_{split}"
