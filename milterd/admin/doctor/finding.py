"""What a check reports."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    #: Advice is worth acting on, but milterd works as it is.
    level: Literal["ok", "advice", "fault"]
    subject: str
    text: str
    fix: str = ""
