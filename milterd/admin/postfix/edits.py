"""The difference between two setups: as lines for a person, and as postconf commands."""

import shlex
from dataclasses import dataclass
from typing import Self

from milterd.admin.postfix.setup import PostfixSetup, Service


@dataclass(frozen=True)
class Edits:
    """None stands for a setting or service that goes."""

    settings: dict[str, str | None]
    services: dict[str, Service | None]

    @classmethod
    def leading_to(cls, new: PostfixSetup, *olds: PostfixSetup) -> Self:
        """From any of `olds`."""
        names = (k for old in olds for k in {**new.main, **old.main} if old.main.get(k) != new.main.get(k))
        keys = (
            key
            for old in olds
            for key in {**old.services, **new.services}
            if old.services.get(key) != new.services.get(key)
        )
        return cls({name: new.main.get(name) for name in names}, {key: new.services.get(key) for key in keys})

    def __bool__(self) -> bool:
        return bool(self.settings or self.services)

    def main_cf(self) -> list[str]:
        return [
            f"# remove {name}" if value is None else f"{name} = {value}".strip()
            for name, value in self.settings.items()
        ]

    def master_cf(self) -> list[str]:
        return [
            line
            for key, service in self.services.items()
            for line in (service.lines() if service else [f"# remove the service {key.replace('/', ' ')}"])
        ]

    def commands(self) -> str:
        """Few of them, because postconf waits a second or two for a file that has just been edited."""
        arguments = {
            "-M": [f"{key}={_NEXT_LINE.join(one.lines())}" for key, one in self.services.items() if one],
            "-MX": [key for key, service in self.services.items() if not service],
            "-e": [f"{name} = {value}".strip() for name, value in self.settings.items() if value is not None],
            "-X": [name for name, value in self.settings.items() if value is None],
        }
        return "".join(
            " \\\n    ".join([f"postconf {flag}", *map(_quoted, words)]) + "\n"
            for flag, words in arguments.items()
            if words
        )

    def queries(self) -> str:
        """Commands that print all that the edits would replace."""
        wanted = (("-n", self.settings), ("-M", self.services))
        return "; ".join(shlex.join(["postconf", flag, *keys]) for flag, keys in wanted if keys)


_NEXT_LINE = "\n"


def _quoted(argument: str) -> str:
    """postconf takes no line end, so a long entry is one word of the shell's, on several lines."""
    return "\\\n".join(map(shlex.quote, argument.split(_NEXT_LINE)))
