"""Everything that writes lessons: learn, relabel, forget, bulk training and replay."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from milterd.classifier import Features, Label
from milterd.classifier.interface import Classifier
from milterd.classifier.lesson import Behaviour, Entry, Lesson, Origin
from milterd.errors import StoreError
from milterd.filter.live_models import LiveModels
from milterd.filter.order import interleaved, replay_order
from milterd.filter.replay import Progress, Replay, quietly
from milterd.store import Store
from milterd.store.ledger import Position
from milterd.store.tallies import MISSED, RESCUED, day_of

# From this many lessons on, a run counts as bulk training; on a new store, from a handful on.
_BULK, _HANDFUL = 50, 5
_MOST_KEYS = 8_000
_ROWS_A_TRANSACTION = 250
# SQLite has no queue of writers. One that waits looks every 0.1 s, and gets a turn only in a pause.
_SECONDS_BETWEEN_PAUSES, _PAUSE_SECONDS = 0.75, 0.12
# A larger model takes longer to save, so it is saved less often.
_ROWS_BETWEEN_SNAPSHOTS, _SHARE_BETWEEN_SNAPSHOTS = 300, 0.02


class TrainingExample(NamedTuple):
    identity: bytes
    features: Features
    #: Its label, or else what the user did, from which the classifier infers one.
    known: Label | Behaviour


class Outcome(Enum):
    LEARNED = "learned"
    RELABELLED = "relabelled"
    UPDATED = "counted for new rules"
    KNOWN = "already known"
    OUTRANKED = "already taught otherwise"


class Teacher:
    def __init__(self, store: Store, memory: LiveModels, classifier: Classifier, *, snapshots: bool) -> None:
        self._store, self._ledger = store, store.ledger
        self._memory = memory
        self._classifier = classifier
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
        self, example: TrainingExample, mailbox: str, origin: Origin, look_up: Callable[[], Any] | None = None
    ) -> Outcome:
        """`look_up` gives the classifier's, if the caller may have it already."""
        identity, features, known = example
        if len(features.keys) > _MOST_KEYS:
            features, look_up = _trimmed(features), None
        draft = _draft(mailbox, identity, known, origin)
        with self.transaction():
            earlier = self._ledger.live(mailbox, identity)
            if earlier and not _replaces(draft, earlier):
                agrees = draft.is_observation or earlier.label is draft.label
                return self._fill_in(earlier, features) if agrees else Outcome.OUTRANKED
            if earlier:
                self._reverse(earlier)
            own, site = self._memory.load(mailbox) if mailbox else None, self._memory.models.site
            found = look_up() if look_up else self._classifier.look_up(site, features)
            lesson = self._classifier.judge(site, own, draft, features, found)
            if first := self._ledger.first(identity, lesson.label):
                lesson = self._classifier.weigh(site, own, lesson.after(first), features, found)
            self._append(lesson._replace(features_id=self._ledger.add_features(features)), features)
            if origin is Origin.CORRECTION:
                self._store.tallies.add(
                    {(day_of(draft.time), mailbox, MISSED if draft.label else RESCUED): 1}
                )
            if earlier and earlier.label is not lesson.label:
                return Outcome.RELABELLED
            return self._fill_in(first, features) if first and not mailbox else Outcome.LEARNED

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
        self, run: Sequence[TrainingExample], mailbox: str, origin: Origin, progress: Progress
    ) -> Counter[Outcome]:
        """Learn a run of labelled messages, interleaved."""
        # The last word on a message stands, so that a run with both labels for it is stable when repeated.
        distinct = list({example.identity: example for example in run}.values())
        outcomes = Counter({Outcome.KNOWN: len(run) - len(distinct)})
        labels = [example.known for example in distinct]
        ordered = [distinct[at] for at in interleaved(labels)]
        scarcer = min(Label, key=labels.count)
        with self.transaction(snapshot=False):
            lessons = list(self._memory.models.site.lessons)
            is_lopsided = origin is Origin.TRAINING and 10 * labels.count(scarcer) < len(labels)
            # A few messages of one class, for one user, are meant to stick.
            few = _BULK if all(lessons) else _HANDFUL
            if is_lopsided and mailbox and scarcer not in labels and len(labels) < few:
                return outcomes + Counter(self._correct(example, mailbox) for example in ordered)
        # Many are mixed in with the rest by a replay. A few are a block too, when the store is small.
        block = min(_BULK, max(sum(lessons) // 2, _HANDFUL))
        may_replay = (
            is_lopsided and lessons[scarcer] and self._classifier.weighs_errors and len(labels) >= block
        )
        before = self._ledger.all_live() if may_replay else []
        for examples in self._in_turns(progress(ordered, "learning")):
            with self.transaction(snapshot=False):
                outcomes.update(self.learn(example, mailbox, origin) for example in examples)
                if may_replay and outcomes[Outcome.LEARNED] + outcomes[Outcome.RELABELLED] >= block:
                    self._ledger.owe_replay()
        if may_replay and self._ledger.is_replay_owed():
            self.replay(progress=progress, before=before)
        with self.transaction():
            return +outcomes

    def _correct(self, example: TrainingExample, mailbox: str) -> Outcome:
        """Training on a message twice changes nothing, whatever the size of either run."""
        earlier = self._ledger.live(mailbox, example.identity)
        trained = earlier and earlier.label is example.known and earlier.origin is Origin.TRAINING
        return self.learn(example, mailbox, Origin.TRAINING if trained else Origin.CORRECTION)

    def replay(
        self,
        keep: Callable[[Sequence[Lesson]], Sequence[Lesson] | None] = lambda lessons: lessons,
        progress: Progress = quietly,
        *,
        before: Sequence[Lesson] = (),
    ) -> tuple[int, int]:
        """Replay the live lessons that `keep` returns, unless that is None. Returns how many stay and go."""
        while True:
            with self._store.database.transaction(write=False):
                start, lessons = self._ledger.position(), self._ledger.all_live()
                kept = keep(lessons)
            if kept is None:
                return len(lessons), 0
            if self._replayed(kept, start, progress, before):
                self.drop_unused_features()
                return len(kept), len(lessons) - len(kept)

    def _replayed(
        self, lessons: Sequence[Lesson], start: Position, progress: Progress, before: Sequence[Lesson]
    ) -> bool:
        """False if another replay got there first."""
        replay, (generation, seq) = Replay(self._classifier), start
        try:
            replay.add(progress(self._ledger.with_features(replay_order(lessons)), "replaying"))
            while (now := self._ledger.position()).generation == generation and now.seq - seq > _BULK:
                replay.add(self._ledger.between(seq, now.seq))
                seq = now.seq
        except StoreError:  # the other replay may have dropped features
            if self._ledger.position().generation == generation:
                raise
        self._memory.catch_up()
        with self.transaction():
            if self._memory.position.generation != generation:
                return False
            replay.add(self._ledger.between(seq, self._memory.position.seq))
            self._memory.replace(replay.site, self._ledger.start_generation(replay.lessons, before=before))
        return True

    def drop_unused_features(self) -> None:
        with self._store.database.transaction(write=False):
            generation, unused = self._ledger.position().generation, self._ledger.unused_features()
        for numbers in self._in_turns(unused):
            with self._store.database.transaction():
                if self._ledger.position().generation != generation:
                    return
                self._ledger.drop_features(numbers)
        while self._store.database.shrink():
            time.sleep(_PAUSE_SECONDS)

    def _in_turns(self, rows: Iterable[Any]) -> Iterator[list[Any]]:
        """Enough for one transaction at a time, with pauses in which other writers get the lock."""
        waiting, began = iter(rows), time.monotonic()
        while some := list(islice(waiting, _ROWS_A_TRANSACTION)):
            if time.monotonic() - began > _SECONDS_BETWEEN_PAUSES:
                time.sleep(_PAUSE_SECONDS)
                began = time.monotonic()
            yield some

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
        core = np.concatenate([old.core, features.core])[first]
        merged = Features(
            keys, repeats, core, (*kept_marks, *features.marks), old.checks | features.checks, features.sender
        )
        if len(keys) > _MOST_KEYS:
            merged = old._replace(marks=merged.marks, checks=merged.checks)
        focus = lesson.focus and np.packbits(np.isin(merged.keys, lesson.focus_keys(old))).tobytes()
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
        method, seq = self._classifier.name, self._memory.position.seq
        site = self._memory.models.site
        due = max(_ROWS_BETWEEN_SNAPSHOTS, _SHARE_BETWEEN_SNAPSHOTS * sum(site.lessons))
        if self._snapshots and seq - self._store.snapshots.seq(method) >= due:
            self._store.snapshots.save(method, seq, site)


def _draft(mailbox: str, identity: bytes, known: Label | Behaviour, origin: Origin) -> Lesson:
    draft = Lesson(mailbox, identity, Label.HAM, origin, int(time.time()), 0)
    if origin is Origin.SETTLED and isinstance(known, Label):  # that it stayed is all that is known
        known = Behaviour.LEFT_IN_JUNK if known else Behaviour.READ
    if isinstance(known, Behaviour):
        return draft._replace(behaviour=known)
    move = Behaviour.JUNKED if known else Behaviour.RESCUED
    return draft._replace(label=known, behaviour=move if origin is Origin.CORRECTION else None)


def _replaces(new: Lesson, earlier: Lesson) -> bool:
    """What a person says outranks what was found or inferred."""
    if new.origin in (Origin.SETTLED, Origin.SAMPLE):
        return False
    is_upgrade = new.origin is Origin.CORRECTION and earlier.origin is not Origin.CORRECTION
    return new.label is not earlier.label or is_upgrade or earlier.is_observation


def _trimmed(features: Features) -> Features:
    """A huge message teaches its core and an even sample of the rest, so that no lesson is large."""
    rank = features.keys << 3 >> 1 | (~features.core).astype(np.uint32) << 31  # without the field
    return features.only(rank < np.partition(rank, _MOST_KEYS)[_MOST_KEYS])
