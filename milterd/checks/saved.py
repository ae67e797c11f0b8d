"""Check mail from a file, for code that runs no event loop. With no envelope, only DKIM can be verified."""

import dataclasses
from functools import cached_property
from typing import TYPE_CHECKING

from milterd.checks.envelope import Envelope
from milterd.checks.results import NO_RESULTS, Result, Results
from milterd.config import Config
from milterd.message.read import Message

if TYPE_CHECKING:
    from milterd.checks.checker import Checker


class SavedMailChecker:
    """The libraries load only for signed mail, since that takes longer than the rest of a command."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def check(self, message: Message, raw: bytes) -> Results:
        if not self._config.dkim.verify:
            return NO_RESULTS
        if not message.header("dkim-signature"):
            return Results(dkim=Result("none"))
        import asyncio

        return asyncio.run(self._checker.check(self._checker.prepare(Envelope(), message, raw)))

    @cached_property
    def _checker(self) -> "Checker":
        from milterd.checks.checker import Checker

        return Checker(dataclasses.replace(self._config, blocklist=()))
