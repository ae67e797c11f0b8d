"""What a check reports."""

from typing import Literal, NamedTuple

RECONNECT = "run `milterd init --update`, and then the script that it names"


class Finding(NamedTuple):
    #: Advice is worth acting on, but milterd works as it is.
    level: Literal["ok", "advice", "fault"]
    subject: str
    text: str
    fix: str = ""
