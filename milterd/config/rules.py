"""Settings for rules and for the allow and deny lists."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from milterd.config.schema import setting


@dataclass(frozen=True)
class RuleSettings:
    directory: Path | None = setting(None, "The site's rule files, read on top of the bundled rules.")
    bundled: bool = setting(True, "Whether the bundled rules are read.")


@dataclass(frozen=True)
class SenderList:
    allow: tuple[str, ...] = setting((), "Addresses or domains never flagged, when DKIM vouches for From.")
    deny: tuple[str, ...] = setting((), "Addresses or domains always flagged.")


@dataclass(frozen=True)
class ListSettings(SenderList):
    users: Mapping[str, SenderList] = field(
        default_factory=dict, metadata={"doc": "Each user's own `allow` and `deny`, by mailbox."}
    )
