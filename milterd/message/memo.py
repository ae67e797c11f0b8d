"""A cache for what is worked out from short pieces of mail, such as a header's name or a tag."""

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
