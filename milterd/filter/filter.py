"""The filter: it joins the reader, the features, the classifier and the store."""

from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any, Self

from milterd.checks import NO_RESULTS, Results
from milterd.checks.saved import SavedMailChecker
from milterd.classifier import Features, Label
from milterd.classifier.interface import Score
from milterd.classifier.lesson import Behaviour, Lesson, Origin
from milterd.config import Config
from milterd.config.scoring import StoreSettings
from milterd.features.extractor import Extractor, load_embedder
from milterd.features.rules import RuleSet, load_rules, rule_files_state
from milterd.filter.explanation import Explanation, RuleWorth, explanation, worth
from milterd.filter.housekeeping import Housekeeping
from milterd.filter.live_models import LiveModels
from milterd.filter.method import choose_classifier
from milterd.filter.read_ahead import read_ahead
from milterd.filter.reasons import PlainReason, plain_reasons
from milterd.filter.replay import Progress, quietly
from milterd.filter.senders import Senders
from milterd.filter.stamp import STAMP_HEADER, Stamp, read_stamp, write_stamp
from milterd.filter.teacher import Outcome, Teacher, TrainingExample
from milterd.filter.verdict import Reading, Verdict
from milterd.message.read import Message, read_message
from milterd.store import Store

PROBABILITY_HEADER = "X-Spam-Probability"
FLAG_HEADER = "X-Spam-Flag"
#: In place of the flag, for a user who wants spam marked and left in the inbox.
MARK_HEADER = "X-Milterd-Spam"

_MODELS_LOADED_A_REFRESH = 100


def own_headers(config: Config) -> frozenset[str]:
    """The lower-case names to remove from arriving mail. Beside another filter, the flag is that filter's."""
    names = (PROBABILITY_HEADER, STAMP_HEADER, MARK_HEADER, *([FLAG_HEADER] if config.bayes.flag else []))
    return frozenset(name.lower() for name in names)


class Filter:
    def __init__(
        self,
        config: Config,
        store: StoreSettings,
        *,
        create: bool,
        download: bool,
        rules: RuleSet | None = None,
    ) -> None:
        """Use `open` or `scratch`."""
        self.config = config
        self._rule_files = None if rules else rule_files_state(config.rules)
        embedder = load_embedder(config.features, download=download)
        self._extractor = Extractor(config.features.sources, rules or load_rules(config.rules), embedder)
        self._saved_mail = SavedMailChecker(config)
        self._classifier = choose_classifier(config)
        self.store = Store.open(store, create=create)
        try:
            self._memory = LiveModels(self.store, self._classifier, config.store.personal_memory_mb * 2**20)
            self.senders = Senders(config, self.store)
        except BaseException:
            self.store.close()
            raise
        self._teacher = Teacher(
            self.store, self._memory, self._classifier, snapshots=bool(store.path or store.url)
        )
        self._housekeeping = Housekeeping(self.store, self._teacher, config.store)

    @classmethod
    def open(
        cls, config: Config, *, create: bool = True, download: bool = True, rules: RuleSet | None = None
    ) -> Self:
        """Without `create` a missing store reads as empty. `download` is for the embedding model.

        `rules` serve until `reload_rules` has read the files.
        """
        return cls(config, config.store, create=create, download=download, rules=rules)

    @classmethod
    def scratch(cls, config: Config) -> Self:
        """The same filter on an empty store in memory."""
        return cls(config, StoreSettings(), create=True, download=True)

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def rules(self) -> RuleSet:
        return self._extractor.rules

    # Scoring

    def read(self, mail: bytes | Message, results: Results | None = None) -> Reading:
        """With no `results` of the checks, those in a valid stamp count, or else none do."""
        message = mail if isinstance(mail, Message) else read_message(mail)
        if results is None:
            results = self._stamped_results(message) or NO_RESULTS
        results = self.senders.carriers.annotated(results)
        return Reading(message, results, *self._extractor.extract(message, results))

    def read_and_verify(self, raw: bytes) -> Reading:
        """Like `read`, but mail with no stamp has its signatures verified, which may ask the DNS."""
        message = read_message(raw)
        results = self._stamped_results(message)
        return self.read(message, self._saved_mail.check(message, raw) if results is None else results)

    def score(self, mail: bytes | Reading, user: str | None = None) -> Verdict:
        """From memory alone, if `is_loaded(user)`."""
        reading = self._reading(mail)
        sender = self.senders.acquaintance(reading, user)
        score = self._classify(reading, self.senders.features(reading, sender), user)
        return self.senders.verdict(reading, user, sender, score)

    def reasons(self, reading: Reading, verdict: Verdict) -> list[PlainReason]:
        """The few strongest, for people."""
        return plain_reasons(reading, verdict)

    def headers(self, reading: Reading, verdict: Verdict) -> list[tuple[str, str]]:
        flagged = verdict.flagged and self.config.bayes.flag
        is_filed = flagged and verdict.is_filed
        return [
            (PROBABILITY_HEADER, f"{verdict.probability:.4f}"),
            *([(FLAG_HEADER if is_filed else MARK_HEADER, "YES")] if flagged else []),
            (STAMP_HEADER, write_stamp(self.store.secret, reading.identity, is_filed, reading.results)),
        ]

    def stamp(self, reading: Reading) -> Stamp | None:
        """The stamp that this store put on this very message, if there is one."""
        return read_stamp(self.store.secret, reading.message)

    def explain(self, mail: bytes | Reading, user: str | None = None) -> Explanation:
        reading = self._reading(mail)
        verdict = self.score(reading, user)
        features = self._features(reading, user)
        score, sites = (self._classify(reading, features, model) for model in (user, None))
        return explanation(self._extractor, reading, verdict, score, sites)

    def rule_worth(self) -> list[RuleWorth]:
        with self._memory.lock:
            return [worth(self._classifier, self._memory.models.site, rule) for rule in self.rules.rules]

    def needs(self) -> str | None:
        """What the store must be taught before it flags anything."""
        missing = list(map(str, self._classifier.lacks(self._memory.models.site)))
        if not missing:
            return None
        options = " ".join(f"--{label} PATH" for label in missing)
        lacks = " and no ".join(missing)
        return f"the store has no {lacks} yet, so nothing is flagged; run: milterd train {options}"

    # Keeping up

    def is_loaded(self, user: str | None) -> bool:
        return not user or (
            self._memory.models.is_loaded(user) and self.senders.correspondents.is_loaded(user)
        )

    def load(self, user: str) -> None:
        self._memory.load(user)
        self.senders.correspondents.load(user)

    def refresh(self) -> None:
        """Catch up with what other processes have learned. If this fails, the old counts go on serving."""
        self._memory.catch_up()
        self.senders.refresh()
        self._memory.load_some(_MODELS_LOADED_A_REFRESH)

    def reload_rules(self) -> bool:
        """Take up changed rule files. Broken ones raise once, and the old set stays."""
        before, self._rule_files = self._rule_files, rule_files_state(self.config.rules)
        if before == self._rule_files:
            return False
        rules = load_rules(self.config.rules)
        self._extractor = Extractor(self.config.features.sources, rules, self._extractor.embedder)
        return True

    # Learning

    def learn(
        self, mail: bytes | Reading, label: Label, user: str | None = None, origin: Origin = Origin.TRAINING
    ) -> Outcome:
        reading = self._reading(mail)
        outcome = self._learn(reading, Label(label), user or "", origin)
        if user and origin is Origin.CORRECTION:
            self.senders.note_move(reading, user, Label(label))
        return outcome

    def observe(
        self, mail: bytes | Reading, user: str, behaviour: Behaviour, origin: Origin = Origin.SETTLED
    ) -> Outcome:
        """Learn from what a user did with a message that they did not move."""
        return self._learn(self._reading(mail), behaviour, user, origin)

    def train(
        self,
        mail: Iterable[tuple[Label, bytes]],
        user: str | None = None,
        origin: Origin = Origin.TRAINING,
        progress: Progress = quietly,
    ) -> Counter[Outcome]:
        """Learn many messages, in an order that suits the classifier. Only their features are held."""
        readings = read_ahead(self.read, mail, may_fork=not self._extractor.embedder)
        run = [
            TrainingExample(reading.identity, reading.features, Label(label)) for label, reading in readings
        ]
        return self._teacher.train(run, user or "", origin, progress)

    def forget(self, mail: bytes | Reading, user: str | None = None) -> bool:
        return bool(self._teacher.forget([self._reading(mail).identity], user or ""))

    def forget_all(self, mail: Iterable[bytes], user: str | None = None) -> int:
        return self._teacher.forget([read_message(raw).identity for raw in mail], user or "")

    def lesson(self, identity: bytes, user: str | None) -> Lesson | None:
        return self.store.ledger.live(user or "", identity)

    def transaction(self) -> AbstractContextManager[None]:
        """Lessons and `store.imap_state` written inside commit together, or not at all."""
        return self._teacher.transaction()

    # Housekeeping

    def expire(self) -> int:
        """Drop old lessons and tallies, and make a replay that is owed. Returns how many lessons went."""
        self.senders.carriers.expire()
        return self._housekeeping.expire()

    def replay(self, progress: Progress = quietly) -> int:
        """Weigh every lesson again, as after a change of method. Returns how many there are."""
        return self._teacher.replay(progress=progress)[0]

    def erase(self, user: str) -> int:
        """Remove a user and all that they taught. Returns how many lessons went."""
        return self._housekeeping.erase(user)

    def _learn(self, reading: Reading, known: Label | Behaviour, user: str, origin: Origin) -> Outcome:
        example = TrainingExample(reading.identity, self._features(reading, user), known)
        return self._teacher.learn(example, user, origin, lambda: self._look_up(reading))

    def _reading(self, mail: bytes | Reading) -> Reading:
        return mail if isinstance(mail, Reading) else self.read(mail)

    def _stamped_results(self, message: Message) -> Results | None:
        stamp = read_stamp(self.store.secret, message)
        return stamp.results if stamp else None

    def _features(self, reading: Reading, user: str | None) -> Features:
        return self.senders.features(reading, self.senders.acquaintance(reading, user))

    def _classify(self, reading: Reading, features: Features, user: str | None) -> Score:
        own = self._memory.load(user) if user else None
        with self._memory.lock:
            return self._classifier.score(self._memory.models.site, own, features, self._look_up(reading))

    def _look_up(self, reading: Reading) -> Any:
        models = self._memory.models
        if not reading.looked_up or reading.looked_up[0] is not models.version:
            reading.looked_up = models.version, self._classifier.look_up(models.site, reading.features)
        return reading.looked_up[1]
