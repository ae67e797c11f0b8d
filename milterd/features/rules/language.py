"""The keys of a `[[rule]]` table. A rule fires when every key holds; a list holds when any item does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from milterd.config.schema import required, setting

DkimWord = Literal["pass", "fail", "none", "neutral", "policy", "temperror", "permerror"]
SpfWord = Literal["pass", "fail", "softfail", "none", "neutral", "temperror", "permerror"]
DmarcWord = Literal["pass", "fail", "none", "temperror", "permerror"]
Strings = tuple[str, ...]

EXAMPLE_KEYS = ("fires_on", "not_on")
REFERENCE_KEYS = ("all", "any", "none")
#: These have keys of their own. Any check can be asked about as `check.NAME`.
NAMED_CHECKS = ("dkim", "spf", "dmarc")
_NOT_CONDITIONS = ("name", "description", "enabled", "action", *EXAMPLE_KEYS, "where")


@dataclass(frozen=True)
class Example:
    """A message to try a rule on. A plain string in the file stands for `{ text = "..." }`."""

    text: str = setting("", "A plain-text body.")
    html: str = setting("", "An HTML body.")
    subject: str = setting("", "The subject.")
    headers: Strings = setting((), "Header lines.")
    attachment: str = setting("", "An attachment's file name.")
    type: str = setting("application/octet-stream", "That attachment's media type.")
    file: Path | None = setting(None, "A saved message, in place of all the above.")
    dkim: DkimWord = setting("none", "The DKIM result.")
    signed_by: str = setting("", "The domain of a signature that passed.")
    spf: SpfWord = setting("none", "The SPF result, for From's domain.")
    dmarc: DmarcWord = setting("none", "The DMARC result.")
    check: Mapping[str, str] = field(default_factory=dict, metadata={"doc": "Other checks' results."})


@dataclass(frozen=True)
class Definition:
    name: str = required("What `explain` calls it, and other rules too.")
    description: str = setting("", "What it means, in a line.")
    enabled: bool = setting(True, "Whether it is a feature. Other rules can build on it either way.")
    action: Literal["flag", "pass"] | None = setting(None, "Decide the message, in place of the classifier.")

    phrases: Strings = setting((), "Whole words in the subject or the text.")
    text: Strings = setting((), "Patterns in the text.")
    subject: Strings = setting((), "Patterns in the subject.")
    min_characters: int | None = setting(None, "The text has at least so many.", at_least=1)
    max_characters: int | None = setting(None, "The text has at most so many.", at_least=0)

    header: Mapping[str, Strings] = field(default_factory=dict, metadata={"doc": "Patterns by header."})
    header_present: Strings = setting((), "One of these headers is there.")
    header_absent: Strings = setting((), "None of these headers is there.")

    link_domain: Strings = setting((), "A link leads to one of these domains.")
    link_host: Strings = setting((), "Patterns in a link's host.")
    link_path: Strings = setting((), "Patterns in a link's path.")
    link_url: Strings = setting((), "Patterns in a link's whole URL.")
    link_text: Strings = setting((), "Patterns in what a link shows.")
    min_links: int | None = setting(None, "There are at least so many links.", at_least=1)
    max_links: int | None = setting(None, "There are at most so many links.", at_least=0)

    attachment_name: Strings = setting((), "Patterns in an attachment's file name.")
    attachment_type: Strings = setting((), "Patterns in an attachment's media type.")

    traits: Strings = setting((), "The message has one of these traits.")

    dkim: tuple[DkimWord, ...] = setting((), "The DKIM result is one of these.")
    dkim_domain: Strings = setting((), "A signature of one of these domains passed.")
    dkim_aligned: bool | None = setting(None, "Whether a signature vouches for From.")
    spf: tuple[SpfWord, ...] = setting((), "The SPF result is one of these.")
    spf_aligned: bool | None = setting(None, "Whether SPF vouches for From.")
    dmarc: tuple[DmarcWord, ...] = setting((), "The DMARC result is one of these.")
    check: Mapping[str, Strings] = field(default_factory=dict, metadata={"doc": "Results by check."})

    all: Strings = setting((), "All of these rules fire.")
    any: Strings = setting((), "One of these rules fires.")
    none: Strings = setting((), "None of these rules fires.")

    fires_on: tuple[Example, ...] = setting((), "Examples that must fire it.")
    not_on: tuple[Example, ...] = setting((), "Examples that must not.")

    where: str = ""  # the file, line and name that open any error about it

    def __post_init__(self) -> None:
        if not self.name.strip() or not self.name.isprintable():
            raise ValueError("the name must be one line of text")
        _check_bounds("characters", self.min_characters, self.max_characters)
        _check_bounds("links", self.min_links, self.max_links)

    def conditions(self) -> dict[str, Any]:
        """The keys that are set and decide whether it fires."""
        return {
            key: value
            for key, value in vars(self).items()
            if value not in (None, (), {}) and key not in _NOT_CONDITIONS
        }

    def checks_asked(self) -> set[str]:
        """The checks on the sender whose results its own keys ask about."""
        named = {key.partition("_")[0] for key in self.conditions()} & set(NAMED_CHECKS)
        return named | {name.lower() for name in self.check}


def rule_key(name: str) -> str:
    """Names are compared without regard to letter case."""
    return name.strip().casefold()


def _check_bounds(what: str, least: int | None, most: int | None) -> None:
    if least is not None and most is not None and least > most:
        raise ValueError(f"min_{what} is above max_{what}, so it could never fire")
