"""Assertions that hold under `python -O` too, and waiting for other processes."""

import time
from collections.abc import Callable


def check(held: object, otherwise: str) -> None:
    if not held:
        raise AssertionError(otherwise)


def wait(condition: Callable[[], object], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        check(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(0.1)
