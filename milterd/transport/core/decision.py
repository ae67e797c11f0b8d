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

    def decide(self, message: Message, results: Results, is_own: bool) -> list[Decision]:
        filter = self.filter
        reading = filter.read(message, results)
        if is_self_test(message):
            verdict = dataclasses.replace(filter.score(reading), flagged=True)
            return [Decision("flagged", verdict=verdict, headers=filter.headers(reading, verdict))] * len(
                self.copies
            )
        decisions = []
        for mailboxes in self.copies:
            if len(mailboxes) == 1:
                outcome, verdict, user = self._for_user(reading, is_own, *mailboxes)
            else:
                outcome, verdict, user = self._for_all(reading, is_own, mailboxes)
            headers = filter.headers(reading, verdict)
            # One recipient's reasons are not for the others to read.
            note = self.recorder.note(
                filter, reading, verdict, user if len(mailboxes) == 1 else None, headers
            )
            decisions.append(Decision(outcome, mailboxes, verdict, user, is_own, headers, note))
        return decisions

    def _for_user(
        self, reading: Reading, is_own: bool, user: str | None
    ) -> tuple[Outcome, Verdict, str | None]:
        user = None if user in self.unloaded else user
        verdict = self.filter.score(reading, user)
        if is_own:
            return "passed", dataclasses.replace(verdict, flagged=False), user
        return _outcome(verdict, self.reject_above), verdict, user

    def _for_all(
        self, reading: Reading, is_own: bool, mailboxes: Collection[str]
    ) -> tuple[Outcome, Verdict, str | None]:
        """A copy that several share is flagged or rejected only if it would be for each of them.

        Where the site's model agrees, its verdict stands, so that the header tells nothing of any one user.
        """
        rulings = []
        for user in sorted(mailboxes):
            rulings.append(self._for_user(reading, is_own, user))
            if rulings[-1][0] == "passed":
                break
        site = self._for_user(reading, is_own, None)
        mildest = min(rulings or [site], key=_severity)
        return site if _severity(site) == _severity(mildest) else mildest


def _severity(ruling: tuple[Outcome, Verdict, str | None]) -> tuple[int, bool]:
    return _MILDEST_FIRST.index(ruling[0]), ruling[1].flagged and ruling[1].is_filed


def _outcome(verdict: Verdict, reject_above: float | None) -> Outcome:
    if reject_above is not None and verdict.may_reject and verdict.probability > reject_above:
        return "rejected"
    return "flagged" if verdict.flagged else "passed"
