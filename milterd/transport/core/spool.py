"""One arriving message: in memory while it is small, and in a nameless temporary file after that.

So a connection costs little memory whatever it sends. This is no queue: nothing here has been answered 250.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

from milterd.message.headers import Header, replace_headers

LARGE = 256 * 1024

_LAST_FIELD = re.compile(rb"(?:.*\n)?([!-9;-~]+)", re.DOTALL)


class Spool:
    def __init__(self, keep: int | None = None) -> None:
        """Bytes past `keep` are counted, and dropped."""
        self.size = 0
        #: Why the message could not be kept, if it could not.
        self.failure: OSError | None = None
        self._keep = keep
        self._pieces: list[bytes] = []
        self._file: IO[bytes] | None = None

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
        """The message in pieces of bounded size, with its headers replaced. A piece may be empty."""
        if not self._file:
            yield b"".join(replace_headers(self.start(LARGE), remove, add))
            return
        # A forged header can stand at the end of a block too huge to edit at once. So each piece is edited
        # behind a stub of the field that the last one ended in, which its first lines may continue.
        offset, stub, skip = 0, b"", 0
        while offset < self.size:
            piece = os.pread(self._file.fileno(), LARGE, offset)
            piece = piece[: piece.rfind(b"\n") + 1] or piece
            offset += len(piece)
            head, body = replace_headers(stub + piece, remove, () if stub else add)
            yield head[skip:] + body
            if body or not (last := _LAST_FIELD.match(stub + piece)):
                break
            stub = last[1] + (b":\n" if piece.endswith(b"\n") else b":")
            skip = 0 if last[1].decode().lower() in remove else len(stub)
        for start in range(offset, self.size, LARGE):
            yield os.pread(self._file.fileno(), LARGE, start)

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
