"""The last rules that loaded. The supervisor keeps them, so a new child can start while a file is broken."""

from collections.abc import Callable
from contextlib import suppress

import structlog

from milterd.config.rules import RuleSettings
from milterd.daemon.chores import Chore
from milterd.errors import ConfigError
from milterd.features.rules import load_rules, rule_files_state
from milterd.filter import Filter

log = structlog.get_logger()


class LastGoodRules:
    def __init__(self, settings: RuleSettings) -> None:
        """Raises ConfigError."""
        self._settings = settings
        self._files = self._tried = rule_files_state(settings)
        self.rules = load_rules(settings)

    def refresh(self) -> None:
        """In the supervisor. It says nothing of a broken file, because the workers do."""
        before, self._tried = self._tried, rule_files_state(self._settings)
        if self._tried != before:
            with suppress(ConfigError):
                self.rules, self._files = load_rules(self._settings), self._tried

    def chore(self, current_filter: Callable[[], Filter | None]) -> Chore:
        """In a child. Until a file changes, it shares the supervisor's rules, and their memory."""

        def follow() -> None:
            filter = current_filter()
            if filter and rule_files_state(self._settings) != self._files and filter.reload_rules():
                self.rules = filter.rules
                log.info("read the changed rules", rules=len(self.rules.rules))

        return Chore("update the rules; the old ones stay", follow, seconds=1, fault=None)
