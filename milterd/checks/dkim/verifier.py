"""Verify DKIM from code that runs no event loop."""

import asyncio

from milterd.checks.checker import Checker
from milterd.checks.dkim.result import DkimResult
from milterd.checks.envelope import Envelope
from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.message.read import read_message


def verify_now(settings: DkimSettings, raw: bytes) -> DkimResult:
    checker = Checker(Config(dkim=settings))
    return asyncio.run(checker.check(checker.prepare(Envelope(), read_message(raw), raw))).dkim
