"""Keep the memory of all the daemon's processes small."""

import ctypes
import gc

from milterd.config import Config
from milterd.filter.method import choose_classifier
from milterd.message.domains import registered_domain
from milterd.message.read import read_message

#: Reading it loads what is loaded on first use, for which real mail would otherwise wait.
WARM_UP = (
    b"From: a@example.org\r\nSubject: =?latin1?q?=E9?=\r\nContent-Type: text/html\r\n\r\n"
    b'<a href="https://www.example.org/">Hello</a>\r\n'
)

_LIBC = ctypes.CDLL(None)
# mallopt(3)
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune_allocator() -> None:
    """By default glibc gives each thread its own heap, and keeps the space of an outgrown table."""
    if mallopt := getattr(_LIBC, "mallopt", None):
        mallopt(_ARENA_MAX, 1)
        mallopt(_MMAP_THRESHOLD, 1 << 20)
        mallopt(_TRIM_THRESHOLD, 4 << 20)


def release_free_memory() -> None:
    """glibc keeps what was freed in the middle of its heap, as after a replay, until it is asked."""
    if malloc_trim := getattr(_LIBC, "malloc_trim", None):
        malloc_trim(0)


def share_with_children(config: Config) -> None:
    """Before a fork: what is loaded now is in memory once, however many processes use it."""
    registered_domain("example.org")  # the Public Suffix List
    read_message(WARM_UP)
    choose_classifier(config)  # the starter
    release_free_memory()
    gc.freeze()  # or each child's first collection would copy every page that it shares with us
