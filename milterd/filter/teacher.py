"""Everything that writes lessons: learn, relabel, forget, bulk training and replay."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from itertools import islice
from typing import Any

import numpy as np

from milterd.classifier import Features, Label
from milterd.classifier.lesson import Entry, Lesson, Origin
from milterd.filter.evidence import MOST_KEYS, Method
from milterd.filter.memory import Memory
from milterd.filter.order import interleaved, replay_order
from milterd.filter.weighing import weigh
from milterd.store import Store
from milterd.store.ledger import Position
from milterd.store.tallies import MISSED, RESCUED, day_of

# From this many lessons on, a run counts as bulk training.
_BULK = 50
_LESSONS_A_TRANSACTION = 2_000
# SQLite has no queue of writers. One that waits looks every 0.1 s, and gets a turn only in a pause.
_SECONDS_BETWEEN_PAUSES, _PAUSE_SECONDS = 3, 0.12
_ROWS_BETWEEN_SNAPSHOTS = 300

_Taught = tuple[bytes, Features, Label]
#: Passes long work through, with a word for what is being done to it.
Progress = Callable[[Iterable[Any], str], Iterable[Any]]


def quietly(items: Iterable[Any], doing: str) -> Iterable[Any]:
    return items


class Outcome(Enum):
    LEARNED = "learned"
    RELABELLED = "relabelled"
    UPDATED = "counted for new rules"
    KNOWN = "already known"
    OUTRANKED = "already taught otherwise"


class Teacher:
    def __init__(self, store: Store, memory: Memory, method: Method, *, snapshots: bool) -> None:
        self._store, self._ledger = store, store.ledger
        self._memory = memory
        self._method = method
        self._snapshots = snapshots
        self._uncommitted: list[Entry] | None = None

    @contextmanager
    def transaction(self, *, snapshot: bool = True) -> Iterator[None]:
        """Hold the write lock, with memory up to date. If the block fails, memory is as it was before."""
        with self._store.database.lock:
            if self._uncommitted is not None:
                yield
                return
            self._uncommitted = []
            generation = None
            try:
                with self._store.database.transaction():
                    self._memory.catch_up()
                    generation = self._memory.position.generation
                    yield
                    if snapshot:
                        self._save_snapshot()
            except BaseException:
                if generation == self._memory.position.generation:
                    self._memory.take_back(self._uncommitted)
                elif generation is not None:
                    self._memory.position = Position(0, 0)
                raise
            finally:
                self._uncommitted = None

    def learn(
        self, identity: bytes, features: Features, label: Label, mailbox: str, origin: Origin
    ) -> Outcome:
        features = _trimmed(features)
        with self.transaction():
            earlier = self._ledger.live(mailbox, identity)
            if earlier and earlier.label is not label and origin in (Origin.SETTLED, Origin.SAMPLE):
                return Outcome.OUTRANKED
            if (
                earlier
                and earlier.label is label
                and (origin is not Origin.CORRECTION or earlier.origin is origin)
            ):
                return self._fill_in(earlier, features)
            if earlier:
                self._reverse(earlier)
            draft = Lesson(
                mailbox, identity, label, origin, int(time.time()), self._ledger.add_features(features)
            )
            model = self._memory.load(mailbox) if mailbox else None
            self._append(weigh(self._method, self._memory.models.site, model, draft, features), features)
            if origin is Origin.CORRECTION:
                self._store.tallies.add({(day_of(draft.time), mailbox, MISSED if label else RESCUED): 1})
            return Outcome.RELABELLED if earlier and earlier.label is not label else Outcome.LEARNED

    def forget(self, identities: Iterable[bytes], mailbox: str) -> int:
        with self.transaction():
            forgotten = 0
            for identity in identities:
                if lesson := self._ledger.live(mailbox, identity):
                    self._reverse(lesson)
                    forgotten += 1
            if forgotten:
                self._undo_replay()
            return forgotten

    def train(
        self, run: Sequence[_Taught], mailbox: str, origin: Origin, progress: Progress
    ) -> Counter[Outcome]:
        """Learn a run of messages, interleaved."""
        # The last word on a message stands, so that a run with both labels for it is stable when repeated.
        distinct = list({identity: (identity, features, label) for identity, features, label in run}.values())
        outcomes = Counter({Outcome.KNOWN: len(run) - len(distinct)})
        labels = [label for _, _, label in distinct]
        ordered = [distinct[at] for at in interleaved(labels)]
        if origin is Origin.TRAINING and 10 * min(map(labels.count, Label)) < len(labels):
            return outcomes + self._train_one_class(ordered, mailbox, progress)
        waiting: Iterator[_Taught] = iter(progress(ordered, "learning"))
        began = time.monotonic()
        for left in range(len(ordered), 0, -_LESSONS_A_TRANSACTION):
            if time.monotonic() - began > _SECONDS_BETWEEN_PAUSES:
                time.sleep(_PAUSE_SECONDS)
                began = time.monotonic()
            last = left <= _LESSONS_A_TRANSACTION
            with self.transaction(snapshot=last):
                outcomes.update(
                    self.learn(*one, mailbox, origin) for one in islice(waiting, _LESSONS_A_TRANSACTION)
                )
        return +outcomes

    def _train_one_class(self, run: Sequence[_Taught], mailbox: str, progress: Progress) -> Counter[Outcome]:
        """A few messages for one user are meant to stick. Many are mixed in with the rest by a replay."""
        with self.transaction():
            site = self._memory.models.site
            if mailbox and site.ready and len(run) < _BULK:
                return Counter(self._correct(*one, mailbox) for one in run)
            may_replay = site.lessons[run[len(run) // 2][2].other] and not self._memory.models.plain
            # A few lessons are a block too, when the store is small.
            enough = min(_BULK, max(sum(site.lessons) // 2, 5))
            before = self._ledger.all_live() if may_replay and len(run) >= enough else None
            waiting: Iterable[_Taught] = progress(run, "learning")
            outcomes = Counter(self.learn(*one, mailbox, Origin.TRAINING) for one in waiting)
            if before is not None and outcomes[Outcome.LEARNED] + outcomes[Outcome.RELABELLED] >= enough:
                self.replay(self._ledger.all_live(), progress, before=before)
            return outcomes

    def _correct(self, identity: bytes, features: Features, label: Label, mailbox: str) -> Outcome:
        """Training on a message twice changes nothing, whatever the size of either run."""
        earlier = self._ledger.live(mailbox, identity)
        trained = earlier and earlier.label is label and earlier.origin is Origin.TRAINING
        return self.learn(
            identity, features, label, mailbox, Origin.TRAINING if trained else Origin.CORRECTION
        )

    def replay(
        self, lessons: Sequence[Lesson], progress: Progress = quietly, *, before: Sequence[Lesson] = ()
    ) -> None:
        """Learn `lessons` again from nothing, as the whole of a new generation. Call it in a transaction."""
        models = self._memory.empty_models(math.inf)
        weighed = []
        for draft, features in progress(self._ledger.with_features(replay_order(lessons)), "replaying"):
            model = models.personal(draft.mailbox)
            weighed.append(weigh(self._method, models.site, model, draft, features, draft.standing))
            models.add([(weighed[-1], features)])
        self._memory.replace(models.site, self._ledger.start_generation(weighed, before=before))

    def _undo_replay(self) -> None:
        """When all of the run that caused the last replay is forgotten, the weights before it come back."""
        if not 0 < sum(self._memory.models.site.lessons) == self._ledger.count_before_replay():
            return
        before = self._ledger.all_live("ledger_before_replay")
        if {lesson.taught for lesson in before} == {lesson.taught for lesson in self._ledger.all_live()}:
            self._ledger.start_generation(before)
            self._memory.catch_up()

    def _fill_in(self, lesson: Lesson, features: Features) -> Outcome:
        """Count a known message for rules or sources that came after it, at the weight that it has."""
        _, old = next(self._ledger.with_features([lesson]))
        if features.checks <= old.checks:
            return Outcome.KNOWN
        kept_marks = (mark for mark in old.marks if mark.check not in features.checks)
        keys, first = np.unique(np.concatenate([old.keys, features.keys]), return_index=True)
        repeats = np.concatenate([old.repeats, features.repeats])[first]
        merged = Features(keys, repeats, (*kept_marks, *features.marks), old.checks | features.checks)
        if len(keys) > MOST_KEYS:
            merged = merged._replace(keys=old.keys, repeats=old.repeats)
        focus = (
            np.packbits(np.isin(merged.keys, lesson.personal_keys(old))).tobytes() if lesson.focus else b""
        )
        self._append(lesson.reversed(), old)
        self._append(lesson._replace(features_id=self._ledger.add_features(merged), focus=focus), merged)
        return Outcome.UPDATED

    def _reverse(self, lesson: Lesson) -> None:
        self._append(lesson.reversed(), next(self._ledger.with_features([lesson]))[1])

    def _append(self, lesson: Lesson, features: Features) -> None:
        assert self._uncommitted is not None
        self._ledger.append(self._memory.position.seq, [lesson])
        self._memory.add([(lesson, features)])
        self._uncommitted.append((lesson, features))

    def _save_snapshot(self) -> None:
        method, seq = self._memory.method, self._memory.position.seq
        if self._snapshots and seq - self._store.snapshots.seq(method) >= _ROWS_BETWEEN_SNAPSHOTS:
            self._store.snapshots.save(method, seq, self._memory.models.site)


def _trimmed(features: Features) -> Features:
    """A huge message teaches an even sample of its features, so that no lesson is large."""
    if len(features.keys) <= MOST_KEYS:
        return features
    rank = features.keys << 3  # without the field
    return features.only(rank < np.partition(rank, MOST_KEYS)[MOST_KEYS])
