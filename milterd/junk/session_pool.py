"""Log in seldom. Each login fills the server's log, and a refused one slows the next from this address."""

import threading
import time
from collections import Counter
from typing import NamedTuple

from milterd.config.imap import ImapSettings
from milterd.junk.accounts import Accounts
from milterd.junk.connection import LoginError, MailboxError
from milterd.junk.imap import ImapSession
from milterd.junk.schedule import back_off

_SESSION_LASTS = 30  # intervals: a password that was withdrawn must not go on working
_REFUSALS_IN_A_ROW = 3  # of different users: then the master password is wrong, and not their accounts

NOT_TRIED = "login failed: the server refused the master user for other mailboxes, so this one waits"


class _Idle(NamedTuple):
    session: ImapSession
    last_active: float


class SessionPool:
    """Keeps sessions open between looks, first those of the users who were active last. For any thread."""

    def __init__(self, settings: ImapSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._idle: dict[str, _Idle] = {}
        self._refusals: Counter[str] = Counter()  # since each one's last login
        self._in_a_row = 0
        self._next_try = 0.0

    def take(self, accounts: Accounts, login: str) -> ImapSession:
        """The open session if it still works, or else a new one."""
        with self._lock:
            idle = self._idle.pop(login, None)
        if idle:
            if idle.session.age < _SESSION_LASTS * self._settings.interval and idle.session.is_alive():
                return idle.session
            idle.session.log_out()
        self._wait_for_turn(accounts, login)
        try:
            session = ImapSession(accounts, login)
        except LoginError:
            self._note_refusal(login)
            raise
        with self._lock:
            self._in_a_row = 0
            del self._refusals[login]
        return session

    def give_back(self, login: str, session: ImapSession, last_active: float) -> bool:
        """Whether it stays open."""
        try:
            session.leave_folder()  # an open folder costs the server memory
        except MailboxError:
            session.close()
            return False
        with self._lock:
            # The newcomer is first, so that it loses a tie and the others need no new login.
            self._idle = {login: _Idle(session, last_active)} | self._idle
            if len(self._idle) <= self._settings.most_open_sessions:
                return True
            dropped = self._idle.pop(min(self._idle, key=lambda name: self._idle[name].last_active)).session
        dropped.log_out()
        return dropped is not session

    def keep_only(self, logins: set[str]) -> None:
        with self._lock:
            dropped = [self._idle.pop(login) for login in set(self._idle) - logins]
        for idle in dropped:
            idle.session.close()

    def reset(self) -> None:
        """For when the secrets have changed."""
        self.keep_only(set())
        with self._lock:
            self._refusals.clear()
            self._in_a_row = 0

    def _wait_for_turn(self, accounts: Accounts, login: str) -> None:
        """While the master user is refused, one login tries now and then: that which was refused least."""
        with self._lock:
            if self._in_a_row < _REFUSALS_IN_A_ROW or not self._settings.master_user:
                return
            fewest = min(self._refusals[name] for name in accounts.logins)
            if time.monotonic() < self._next_try or self._refusals[login] > fewest:
                raise LoginError(NOT_TRIED)
            self._pause()

    def _note_refusal(self, login: str) -> None:
        with self._lock:
            self._in_a_row += not self._refusals[login]
            self._refusals[login] += 1
            self._pause()

    def _pause(self) -> None:
        wait = back_off(self._settings.interval, max(0, self._in_a_row - _REFUSALS_IN_A_ROW))
        self._next_try = time.monotonic() + wait
