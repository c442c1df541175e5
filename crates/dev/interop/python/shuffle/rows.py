"""The data that is shuffled. Executors import this module."""

import hashlib
import os
import random
import tempfile
from collections.abc import Iterable, Iterator

MAPS, REDUCES, ROWS_PER_MAP = 4, 6, 1500

Row = tuple[int, bytes]


def rows_of(map_index: int) -> Iterator[Row]:
    """Incompressible rows, so that a block (about 250 KiB) spans many network reads."""
    rng = random.Random(map_index)
    for row in range(ROWS_PER_MAP):
        yield map_index * ROWS_PER_MAP + row, rng.randbytes(rng.randrange(2048))


def compute(marks: str, map_index: int, _: Iterable[int]) -> Iterator[Row]:
    """A map task. Each run leaves one file in the folder `marks`."""
    os.close(tempfile.mkstemp(dir=marks)[0])
    return rows_of(map_index)


def digest(rows: Iterable[Row]) -> list[str]:
    """A one-item partition that identifies the rows, whatever order they came in."""
    sha = hashlib.sha256()
    for key, value in sorted(rows):
        sha.update(b"%d:%d:%b" % (key, len(value), value))
    return [sha.hexdigest()]
