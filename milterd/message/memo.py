"""A cache for what is worked out from short pieces of mail, such as a header's name or a tag."""

import gc
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")

_MOST_KEPT = 4_000
_LONGEST_KEY = 600


class Memo(dict[str, Value]):
    """`memo[text]` is `function(text)`. Unlike `lru_cache` it keeps no long text, and a hit is no call."""

    def __init__(self, function: Callable[[str], Value]) -> None:
        self._function = function

    def __missing__(self, key: str) -> Value:
        value = self._function(key)
        if len(key) <= _LONGEST_KEY:
            if len(self) >= _MOST_KEPT:
                self.clear()
            self[key] = value
        return value


def collect_garbage_rarely() -> None:
    """For a process that reads much mail: that makes few cycles, but fills caches that collections walk."""
    gc.freeze()  # what is loaded by now stays
    gc.set_threshold(20_000)
