"""Many patterns searched for in one linear pass, by an RE2 Set."""

import re

import re2

from milterd.errors import MilterdError

# For one Set's program and its cache of DFA states, which grows only as mail needs it.
_MEMORY = 64 << 20
# A pattern ignores letter case, and each line is one value: a link's host, say.
_FLAGS = "(?im)"
_ANCHORS = {r"\A": "^", r"\z": "$"}  # so these too must hold for each line, not for the first or last
_ESCAPE = re.compile(r"\\Q.*?(?:\\E|$)|\[\^?]?(?>\\.|[^]])*+]|\\.")  # they are none in a quote or a class

_NOT_LINEAR = (
    (r"invalid escape sequence: \\[1-9gk]|invalid perl operator: \(\?P", "a backreference"),
    (r"(invalid perl operator|invalid named capture group): \(\?<?[=!]", "a look-ahead or look-behind"),
    (r"invalid perl operator: \(\?[(R0-9&]", "a conditional or recursive group"),
    (r"invalid perl operator: \(\?>|bad repetition operator: .+\+$", "an atomic group or possessive repeat"),
)


class PatternSet:
    """Each pattern stands for some bits; a search gives the bits of all that match."""

    def __init__(self) -> None:
        self._options = re2.Options()
        self._options.max_mem = _MEMORY
        self._options.never_nl = True
        self._options.never_capture = True
        self._options.log_errors = False
        self._set = re2.Set.SearchSet(self._options)
        # A Set that runs out of memory reports no match. This one always matches, so that we can tell.
        self._set.Add(r"\z")
        self._bits = [0]

    def add_written(self, pattern: str, bits: int) -> None:
        """Add a pattern that a person wrote. ValueError says what is wrong with it."""
        if not pattern:
            raise ValueError("a pattern is empty")
        if re.search(r"^\||(?<!\\)\|$", pattern):
            raise ValueError(f"'{pattern}' has nothing on one side of a |, so it matches any text")
        if "\b" in pattern:
            raise ValueError("between double quotes \\b is a backspace; put the pattern in 'single quotes'")
        try:
            self.add(_FLAGS + _ESCAPE.sub(lambda found: _ANCHORS.get(found[0], found[0]), pattern), bits)
        except re2.error:
            raise ValueError(f"'{pattern}' {self._fault(pattern)}") from None

    def add(self, pattern: str, bits: int) -> None:
        self._set.Add(pattern)
        self._bits.append(bits)

    def compile(self) -> None:
        try:
            self._set.Compile()
        except re2.error:
            raise ValueError(f"together the patterns need over {_MEMORY >> 20} MB") from None

    def search(self, text: str) -> int:
        matches = self._set.Match(text.encode(errors="replace"))
        if not matches:
            raise MilterdError("the rules' patterns ran out of memory; use fewer or simpler ones")
        found = 0
        for index in matches:
            found |= self._bits[index]
        return found

    def _fault(self, pattern: str) -> str:
        try:
            re2.compile(pattern, self._options)
            cause = "RE2 refuses it"
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
        for sign, construct in _NOT_LINEAR:
            if re.match(sign, cause):
                return f"has {construct}, which cannot be matched in linear time"
        return f"is not a valid pattern: {cause}"
