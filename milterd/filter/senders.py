"""What the filter keeps in memory about senders, and the verdict that follows from it and the classifier."""

from collections.abc import Mapping

from milterd.checks.alignment import domain_of
from milterd.classifier import Features, Label, probability
from milterd.classifier.interface import Score
from milterd.config import Config
from milterd.config.rules import domain_entry
from milterd.features import sender_marks
from milterd.features.impersonation import known_forms, suspect_forms
from milterd.features.lists import SenderLists
from milterd.filter import policy
from milterd.filter.carriers import Carriers
from milterd.filter.correspondents import Acquaintance, Correspondents
from milterd.filter.verdict import DECIDED_LOG_ODDS, Reading, Verdict
from milterd.message.domains import registered_domain
from milterd.store import Store
from milterd.store.preferences import Preferences

_STRANGER = Acquaintance()
_USUAL = Preferences()
_PERSONAL_SIGNS = (sender_marks.QUOTES_USER, sender_marks.BORROWS_NAME, sender_marks.BORROWS_DOMAIN)


class Senders:
    """`features` and `verdict` read memory alone."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store
        self._has_marks = "senders" in config.features.sources
        self._own_domains = {registered_domain(domain_entry(domain)) for domain in config.site.domains}
        self._own_forms = frozenset[str]().union(*map(known_forms, self._own_domains))
        self.correspondents = Correspondents(store)
        self.carriers = Carriers(store)
        self._read_preferences()

    def refresh(self) -> None:
        if self._store.preferences.revision() != self._revision:
            self._read_preferences()
        self.correspondents.refresh()
        self.carriers.refresh()

    def acquaintance(self, reading: Reading, user: str | None) -> Acquaintance | None:
        if user:
            self.correspondents.load(user)
        return self.correspondents.of(user, reading.message, reading.results)

    def features(self, reading: Reading, sender: Acquaintance | None) -> Features:
        """The message's features, with the marks that depend on whom this user and this site know."""
        features = reading.features
        if not (self._has_marks and (sender or self._own_forms)) or reading.results.is_own:
            return features
        signs: dict[sender_marks.SenderMark, bool] = {}
        host = domain_of(reading.message.sender[1])
        is_own = registered_domain(host) in self._own_domains if self._own_domains else False
        if sender:
            found = sender.quotes_user, sender.borrows_name, sender.borrows_domain and not is_own
            signs.update(zip(_PERSONAL_SIGNS, found, strict=True))
        if self._own_forms and reading.results:
            is_known = is_own or bool(sender and sender.is_correspondent)
            is_like = not (is_known or self._own_forms.isdisjoint(suspect_forms(host)))
            signs[sender_marks.BORROWS_OWN_DOMAIN] = is_like
        return features._replace(
            marks=(*features.marks, *(sign.mark for sign, is_there in signs.items() if is_there)),
            checks=features.checks | {sign.mark.check for sign in signs},
        )

    def verdict(
        self, reading: Reading, user: str | None, sender: Acquaintance | None, score: Score
    ) -> Verdict:
        site = self._preferences.get("", _USUAL)
        own = self._preferences.get(user or "", site)
        usual = self._config.bayes.threshold
        threshold = next(one for one in (own.threshold, site.threshold, usual) if one is not None)
        odds, chance = score.log_odds, probability(score.log_odds)
        flagged = chance > threshold
        results, address = reading.results, reading.message.sender[1]
        if chance <= usual:  # what is noticed holds for every user
            self.carriers.watch(results, address)
        case = policy.Case(
            self.carriers.annotated(results),
            self._lists.look_up(address, results.is_authenticated, user),
            {r.action: r.name for r in reversed(reading.rules) if r.action and results.settle(r.needs)},
            sender or _STRANGER,
            is_junked=score.corrected is Label.SPAM,
            flags_dmarc=self._config.dmarc.flag,
        )
        decided_by, reason = "classifier", ""
        if decided := policy.decide(case):
            (decided_by, flagged, _), reason = decided
            if decided_by != "own-mail":  # whose probability shows what its recipients' filters may think
                odds, chance = DECIDED_LOG_ODDS if flagged else -DECIDED_LOG_ODDS, float(flagged)
        return Verdict(
            chance,
            odds,
            flagged,
            listed=case.listing.decision if decided_by in ("allow", "deny") else None,
            score=score,
            decided_by=decided_by,
            reason=reason,
            ignored=policy.why_ignored(case),
            is_filed=own.files_spam,
            results=results,
        )

    def note_move(self, reading: Reading, user: str, label: Label) -> None:
        """Remember what a user's move to or from Junk says of the sender, and of the way that it came."""
        message, results = reading.message, reading.results
        sender = self.acquaintance(reading, user) or _STRANGER
        if label is Label.HAM:
            self.correspondents.forgive(user, message)
            if results.look_forged and results["route"].word == "direct":
                self.correspondents.trust_carrier(user, results["route"].domain)
                self.carriers.note_rescue(results["route"].domain)
        # To junk a forgery says nothing against the person whose address it bears.
        elif results.is_authenticated or (sender.is_reply and not results.speak_against_from):
            self.correspondents.disown(user, message)
        self.correspondents.refresh()

    def _read_preferences(self) -> None:
        revision, stored = self._store.preferences.revision(), self._store.preferences.everyone()
        written = self._config.lists
        self._lists = SenderLists(
            [
                (None, written),
                *((user.strip().lower(), lists) for user, lists in written.users.items()),
                *((user or None, own) for user, own in stored.items()),
            ]
        )
        self._preferences: Mapping[str, Preferences] = stored
        self._revision = revision
