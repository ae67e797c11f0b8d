"""What verification found out about one message."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DkimResult:
    result: str  # a word of RFC 8601 §2.7.1
    domain: str = ""  # the signing domain, when it passed
    aligned: bool = False  # whether that domain vouches for From
    checked: bool = True


# No verification was made, which is no evidence either way.
UNCHECKED = DkimResult("none", checked=False)
