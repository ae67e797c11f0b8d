"""Run a corpus through the filter that serves mail, on a scratch store. The live store is never opened.

No message is learned before its own score is taken.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from milterd.classifier import Label
from milterd.config import Config
from milterd.errors import MilterdError
from milterd.evaluation.as_installed import USER, Installation, SimulatedSite
from milterd.evaluation.corpus import Corpus
from milterd.evaluation.measures import Flags, Numbers
from milterd.filter import Filter, Reason, RuleWorth, Verdict
from milterd.filter.read_ahead import read_ahead
from milterd.filter.replay import Progress, quietly
from milterd.message.sources import Mail, Unreadable

_REASONS = 8


class Round(NamedTuple):
    """The life of one scratch store: the positions that it is trained on, then those that it scores."""

    train: Sequence[int]
    test: Sequence[int]


@dataclass(frozen=True)
class Protocol:
    """TREC's immediate feedback, unless a `hold_out`, `folds` or an `installation` is asked for."""

    hold_out: float | None = None
    folds: int | None = None
    installation: Installation | None = None

    @property
    def feedback(self) -> bool:
        return not (self.hold_out or self.folds or self.installation)

    def __str__(self) -> str:
        if self.installation:
            return str(self.installation)
        if self.hold_out:
            return f"the last {100 * self.hold_out:g}% held out"
        return f"{self.folds}-fold cross-validation" if self.folds else "each scored, then learned"

    def rounds(self, corpus: Corpus) -> Iterator[Round]:
        labels = np.array([example.label for example in corpus.examples])
        everything = range(len(labels))
        if self.installation:
            start = self.installation.start_in(corpus)
            _need_both(labels[start:] == Label.SPAM, f"{corpus.name}: the mail after the first {start:,}")
            yield Round(everything[:start], everything[start:])
        elif self.hold_out:
            split = len(labels) - round(len(labels) * self.hold_out)
            for part, name in ((labels[:split], "trained on"), (labels[split:], "held out")):
                _need_both(part == Label.SPAM, f"{corpus.name}: the part that is {name}")
            yield Round(everything[:split], everything[split:])
        elif self.folds:
            for label in Label:
                if (count := (labels == label).sum()) < self.folds:
                    raise MilterdError(f"{corpus.name}: {count} {label} cannot fill {self.folds} folds")
            # Each class is dealt out in turn, so every fold has the corpus's share of spam.
            folds = np.argsort(np.argsort(labels, kind="stable")) % self.folds
            for fold in range(self.folds):
                yield Round(np.flatnonzero(folds != fold).tolist(), np.flatnonzero(folds == fold).tolist())
        else:
            yield Round((), everything)


@dataclass(frozen=True)
class Mistake:
    label: str
    name: str
    sender: str
    subject: str
    probability: float
    reasons: list[Reason]  # as they stood when it was scored


@dataclass(frozen=True)
class Run:
    """One configuration's verdicts. The arrays hold the scored messages, in the corpus's order."""

    config: Config
    protocol: Protocol
    positions: list[int]
    is_spam: Flags
    log_odds: Numbers
    probabilities: Numbers
    flagged: Flags
    mistakes: list[Mistake]
    rules: list[RuleWorth]  # as the last scratch store counted them

    def score_lines(self) -> Iterator[str]:
        for is_spam, score in zip(self.is_spam.tolist(), self.log_odds.tolist(), strict=True):
            yield f"{Label(is_spam)} {score!r}\n"


class _WorstMistakes:
    """Keeps the surest wrong verdicts of each class, and pays for an explanation only when one is kept."""

    def __init__(self, count: int, user: str | None) -> None:
        self._count, self._user = count, user
        self._heaps: dict[Label, list[tuple[float, int, Mistake]]] = {label: [] for label in Label}

    def consider(self, position: int, label: Label, mail: Mail, verdict: Verdict, filter: Filter) -> None:
        heap = self._heaps[label]
        wrongness = verdict.log_odds if label is Label.HAM else -verdict.log_odds
        if len(heap) == self._count and (not heap or wrongness <= heap[0][0]):
            return
        reading = filter.read(mail.raw)
        message, reasons = reading.message, list(filter.explain(reading, self._user).reasons[:_REASONS])
        subject = message.header("subject")
        mistake = Mistake(str(label), mail.name, message.sender[1], subject, verdict.probability, reasons)
        heapq.heappush(heap, (wrongness, -position, mistake))
        if len(heap) > self._count:
            heapq.heappop(heap)

    def ranked(self) -> list[Mistake]:
        return [mistake for heap in self._heaps.values() for *_, mistake in sorted(heap, reverse=True)]


def replay(
    config: Config,
    corpus: Corpus,
    protocol: Protocol,
    *,
    worst: int,
    skip: Callable[[Unreadable], None],
    progress: Progress = quietly,
) -> Run:
    def readable(positions: Sequence[int], doing: str) -> Iterator[tuple[int, Label, Mail]]:
        for position in progress(positions, doing):
            example = corpus.examples[position]
            if isinstance(mail := example.fetch(), Unreadable):
                skip(mail)
            else:
                yield position, example.label, mail

    scored: dict[int, tuple[bool, float, float, bool]] = {}
    user = USER if protocol.installation else None
    mistakes = _WorstMistakes(worst, user)
    for train, test in protocol.rounds(corpus):
        with Filter.scratch(config) as filter:
            site = protocol.installation and SimulatedSite(filter, corpus, protocol.installation)
            if site:
                site.install(position for position, *_ in readable(train, "sorting"))
            elif train:
                filter.train((label, mail.raw) for _, label, mail in readable(train, "training"))
            tagged = ((found, found[-1].raw) for found in readable(test, "scoring"))
            may_fork = "embeddings" not in config.features.sources  # their library has threads of its own
            for (position, label, mail), reading in read_ahead(filter.read, tagged, may_fork=may_fork):
                verdict = filter.score(reading, user)
                is_spam = label is Label.SPAM
                scored[position] = (is_spam, verdict.log_odds, verdict.probability, verdict.flagged)
                if verdict.flagged != is_spam:
                    mistakes.consider(position, label, mail, verdict, filter)
                if site:
                    site.deliver(position, reading, verdict)
                elif protocol.feedback:
                    filter.learn(reading, label)
            rules = filter.rule_worth()
    positions = sorted(scored)
    spam, log_odds, probabilities, flagged = np.array([scored[p] for p in positions]).reshape(-1, 4).T
    _need_both(spam > 0, f"{corpus.name}: the mail that could be read")
    return Run(
        config, protocol, positions, spam > 0, log_odds, probabilities, flagged > 0, mistakes.ranked(), rules
    )


def _need_both(is_spam: Flags, what: str) -> None:
    for label, present in ((Label.SPAM, is_spam.any()), (Label.HAM, not is_spam.all())):
        if not present:
            raise MilterdError(f"{what} has no {label}; evaluating needs both spam and ham")
