"""From a message and the results of its checks, to what becomes of each copy. It only computes."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from milterd.checks import Results
from milterd.filter import Filter, Reading, Verdict
from milterd.filter.recorder import Note, Recorder
from milterd.filter.self_test import is_self_test
from milterd.message.headers import Header
from milterd.message.read import Message
from milterd.metrics import Outcome

_MILDEST_FIRST = ("passed", "flagged", "rejected")


class Decision(NamedTuple):
    """What becomes of one copy of a message."""

    outcome: Outcome
    #: Those in whose history and figures it belongs.
    mailboxes: Collection[str] = ()
    verdict: Verdict | None = None
    #: Whose model scored it. None: the site's.
    user: str | None = None
    is_own: bool = False
    headers: Sequence[Header] = ()
    note: Note | None = None


class _Ruling(NamedTuple):
    outcome: Outcome
    verdict: Verdict
    user: str | None

    def severity(self) -> tuple[int, bool]:
        return _MILDEST_FIRST.index(self.outcome), self.verdict.flagged and self.verdict.is_filed


@dataclass(slots=True)
class Decider:
    """For one message."""

    filter: Filter
    recorder: Recorder
    #: The mailboxes that each copy goes to.
    copies: Sequence[Collection[str]]
    #: Users whose models could not be loaded.
    unloaded: Collection[str]
    reject_above: float | None

    def decide(self, message: Message, results: Results) -> list[Decision]:
        reading = self.filter.read(message, results)
        if is_self_test(self.filter.store.secret, message):
            verdict = dataclasses.replace(self.filter.score(reading), flagged=True)
            headers = self.filter.headers(reading, verdict)
            return [Decision("flagged", verdict=verdict, headers=headers) for _ in self.copies]
        return [self._for_copy(reading, mailboxes) for mailboxes in self.copies]

    def _for_copy(self, reading: Reading, mailboxes: Collection[str]) -> Decision:
        is_shared = len(mailboxes) != 1
        outcome, verdict, user = (
            self._mildest(reading, mailboxes) if is_shared else self._rule(reading, *mailboxes)
        )
        headers = self.filter.headers(reading, verdict)
        is_borrowed = is_shared and user is not None
        note = self.recorder.make_note(self.filter, reading, verdict, headers, is_borrowed=is_borrowed)
        return Decision(outcome, mailboxes, verdict, user, reading.results.is_own, headers, note)

    def _rule(self, reading: Reading, user: str | None) -> _Ruling:
        user = None if user in self.unloaded else user
        verdict = self.filter.score(reading, user)
        if self.reject_above is not None and verdict.may_reject and verdict.probability > self.reject_above:
            return _Ruling("rejected", verdict, user)
        return _Ruling("flagged" if verdict.flagged else "passed", verdict, user)

    def _mildest(self, reading: Reading, mailboxes: Collection[str]) -> _Ruling:
        """A copy that several share is flagged, filed or rejected only if it would be for each of them.

        Where the site's model agrees, its verdict stands, so that the header tells nothing of any one user.
        """
        rulings = []
        for user in sorted(mailboxes):
            rulings.append(self._rule(reading, user))
            if rulings[-1].outcome == "passed":
                break
        site = self._rule(reading, None)
        mildest = min(rulings or [site], key=_Ruling.severity)
        return site if site.severity() == mildest.severity() else mildest
