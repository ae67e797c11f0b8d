"""Read many messages on several cores. Reading costs far more than learning, and needs no order."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from typing import TypeVar

from milterd.errors import MilterdError
from milterd.filter.verdict import Reading
from milterd.message.memo import collect_garbage_rarely

Tag = TypeVar("Tag")

_BYTES_READ_HERE = 1 << 20  # a short run is not worth a process
_MOST_PROCESSES = 4  # the one that learns cannot keep up with more
_CHUNK_MESSAGES = 32
_CHUNK_BYTES = 4 << 20

_read: Callable[[bytes], Reading]  # in a reading process


def read_ahead(
    read: Callable[[bytes], Reading], mail: Iterable[tuple[Tag, bytes]], *, may_fork: bool = True
) -> Iterator[tuple[Tag, Reading]]:
    """Each tag with its reading, in order. A reading can be scored and learned, but not explained."""
    waiting, processes = iter(mail), min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    # After a fork, a lock that another thread held would stay locked.
    may_fork = may_fork and processes > 1 and threading.active_count() == 1
    size = 0
    for tag, raw in waiting:
        yield tag, read(raw)
        if may_fork and (size := size + len(raw)) > _BYTES_READ_HERE:
            break
    else:
        return
    try:
        yield from _read_in_processes(read, waiting, processes)
    except BrokenProcessPool:
        raise MilterdError("a process that was reading the mail died; is memory short?") from None


def _read_in_processes(
    read: Callable[[bytes], Reading], mail: Iterator[tuple[Tag, bytes]], processes: int
) -> Iterator[tuple[Tag, Reading]]:
    pending: deque[tuple[list[Tag], Future[list[Reading]]]] = deque()
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _begin, (read,)) as pool:
        while (chunk := _next_chunk(mail)) or pending:
            if chunk:
                raws = [raw for _, raw in chunk]
                pending.append(([tag for tag, _ in chunk], pool.submit(_read_chunk, raws)))
            if not chunk or len(pending) > 2 * processes:
                tags, readings = pending.popleft()
                yield from zip(tags, readings.result(), strict=True)


def _next_chunk(mail: Iterator[tuple[Tag, bytes]]) -> list[tuple[Tag, bytes]]:
    chunk, size = [], 0
    for tag, raw in mail:
        chunk.append((tag, raw))
        if (size := size + len(raw)) > _CHUNK_BYTES or len(chunk) == _CHUNK_MESSAGES:
            break
    return chunk


def _begin(read: Callable[[bytes], Reading]) -> None:
    global _read
    _read = read
    collect_garbage_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _read_chunk(chunk: list[bytes]) -> list[Reading]:
    """The text stays behind: its features stand for it."""
    readings = map(_read, chunk)
    return [replace(one, message=replace(one.message, raw=b"", text="", links=[])) for one in readings]
