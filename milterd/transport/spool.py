"""One arriving message: in memory while it is small, and in a nameless temporary file after that.

So a connection costs little memory whatever it sends. This is no queue: nothing here has been answered 250.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

from milterd.message.headers import Header, header_end, replace_headers

LARGE = 256 * 1024


class Spool:
    def __init__(self, keep: int | None = None) -> None:
        """Bytes past `keep` are counted, and dropped."""
        self.size = 0
        #: Why the message could not be kept, if it could not.
        self.failure: OSError | None = None
        self._keep = keep
        self._pieces: list[bytes] = []
        self._file: IO[bytes] | None = None

    @property
    def is_large(self) -> bool:
        return self.size > LARGE

    def write(self, data: bytes) -> None:
        """Never raises: the rest of the message still has to be read."""
        start = self.size
        self.size += len(data)
        if self.failure or (self._keep is not None and start >= self._keep):
            return
        self._pieces.append(data)
        if self.size > LARGE:
            try:
                self._spill()
            except OSError as error:
                self.failure = error
                self.close()

    def start(self, size: int) -> bytes:
        """The first `size` bytes, or all that there are."""
        if self._file:
            return os.pread(self._file.fileno(), min(size, self.size), 0)
        self._pieces = [b"".join(self._pieces)]
        return self._pieces[0][:size]

    def edited(self, remove: frozenset[str], add: Sequence[Header]) -> Iterator[bytes]:
        """The message in pieces, with its headers replaced."""
        start = self.start(LARGE)
        while len(start) < self.size and start.find(b"\n", header_end(start)) < 0:
            start = self.start(4 * len(start))  # a forged header can stand at the end of a huge block
        yield b"".join(replace_headers(start, remove, add))
        for offset in range(len(start), self.size, LARGE):
            assert self._file
            yield os.pread(self._file.fileno(), LARGE, offset)

    def close(self) -> None:
        self._pieces = []
        if self._file:
            self._file.close()

    def _spill(self) -> None:
        self._file = self._file or tempfile.TemporaryFile(buffering=0, prefix="milterd-")  # noqa: SIM115
        unwritten = memoryview(b"".join(self._pieces))
        self._pieces.clear()
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
