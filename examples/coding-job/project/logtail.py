"""Reads a log file while another process writes it."""

import time
from collections.abc import Iterator
from pathlib import Path


def follow(path: Path, quiet_seconds: float) -> Iterator[str]:
    """Yields each whole line, until the file has not grown for `quiet_seconds`."""
    pending = b""
    deadline = time.monotonic() + quiet_seconds
    with path.open("rb") as log:
        while True:
            chunk = log.read()
            if chunk:
                deadline = time.monotonic() + quiet_seconds
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    yield line.decode()
            elif time.monotonic() >= deadline:
                return
            else:
                time.sleep(0.05)
