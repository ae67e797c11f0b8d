"""The models that scoring reads, kept in step with the ledger.

Two locks, always taken in this order: the database's, held across I/O, and `lock`, held only while counts
are read or changed. So a slow or absent database never holds up scoring.
"""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from itertools import islice

from milterd.classifier.interface import Classifier
from milterd.classifier.lesson import Entry
from milterd.classifier.models import PersonalModel, SiteModel
from milterd.store import Store
from milterd.store.ledger import Position

_ENTRIES_AT_ONCE = 50
_FAR_BEHIND = 5_000


class Models:
    """The site's model, and the personal ones that fit in `budget` bytes."""

    def __init__(self, site: SiteModel, classifier: Classifier, budget: float) -> None:
        self.site = site
        self._classifier = classifier
        self._budget = budget
        self._personal: OrderedDict[str, PersonalModel] = OrderedDict()
        self._bytes = 0
        self.version = object()  # a new one for every change

    @property
    def has_room(self) -> bool:
        return self._bytes < 0.9 * self._budget

    def is_loaded(self, user: str) -> bool:
        return user in self._personal or not self.site.personal_lessons[user]

    def personal(self, user: str | None) -> PersonalModel | None:
        if user is None or user not in self._personal:
            return None
        self._personal.move_to_end(user)
        return self._personal[user]

    def keep(self, user: str, model: PersonalModel) -> None:
        self._personal[user] = model
        self._bytes += model.weights.bytes
        while self._bytes > self._budget and len(self._personal) > 1:
            self._bytes -= self._personal.popitem(last=False)[1].weights.bytes

    def add(self, entries: Iterable[Entry]) -> None:
        self.version = object()
        by_user: defaultdict[str, list[Entry]] = defaultdict(list)
        for row, features in entries:
            lesson = self._classifier.as_counted(row)
            if lesson.is_personal and (lesson.mailbox in by_user or self.is_loaded(lesson.mailbox)):
                by_user[lesson.mailbox].append((lesson, features))
            self.site.add(lesson, features)
        changed = {user: self._personal.pop(user, None) for user in by_user}
        self._bytes -= sum(model.weights.bytes for model in changed.values() if model)
        for user, model in changed.items():
            model = model or PersonalModel()
            model.add(by_user[user])
            self.keep(user, model)


class LiveModels:
    def __init__(self, store: Store, classifier: Classifier, budget: int) -> None:
        self._store = store
        self._classifier = classifier
        self._budget = budget
        self.lock = threading.RLock()
        self.position = Position(0, 0)
        self.models = Models(SiteModel(), classifier, budget)
        self._unloaded: list[str] = []
        self._reconnections = store.database.reconnections
        self.catch_up()

    def catch_up(self) -> None:
        """Read the ledger's tail; after a replay, or when far behind, start again from the snapshot."""
        with self._store.database.transaction(write=False):
            if self._reconnections != self._store.database.reconnections:
                self._reconnections, self.position = self._store.database.reconnections, Position(0, 0)
            position = self._store.ledger.position()
            if position == self.position:
                return
            behind = position.seq - self.position.seq
            if position.generation != self.position.generation or not 0 < behind < _FAR_BEHIND:
                self._reload(position)
                return
            tail = self._store.ledger.between(self.position.seq, position.seq)
            while entries := list(islice(tail, _ENTRIES_AT_ONCE)):
                self.add(entries)

    def add(self, entries: list[Entry]) -> None:
        """Count the ledger's next rows."""
        with self.lock:
            generation, seq = self.position
            self.position = Position(0, 0)  # if this is interrupted, the next `catch_up` starts afresh
            self.models.add(entries)
            self.position = Position(generation, seq + len(entries))

    def take_back(self, entries: list[Entry]) -> None:
        """Uncount the last rows, which were never committed."""
        with self.lock:
            generation, seq = self.position
            self.add([(lesson.reversed(), features) for lesson, features in reversed(entries)])
            self.position = Position(generation, seq - len(entries))

    def replace(self, site: SiteModel, position: Position) -> None:
        with self.lock:
            self.models = Models(site, self._classifier, self._budget)
            self.position = position
            self._unloaded = list(site.personal_lessons)

    def load(self, user: str) -> PersonalModel | None:
        """One personal model, from the ledger if it is not in memory."""
        with self.lock:
            if self.models.is_loaded(user):
                return self.models.personal(user)
        with self._store.database.transaction(write=False):
            self.catch_up()
            if self.models.is_loaded(user):
                with self.lock:
                    return self.models.personal(user)
            model, counted = PersonalModel(), self._classifier.as_counted
            rows = self._store.ledger.personal(user, self.position.seq, lambda row: counted(row).is_personal)
            model.add((counted(row), features) for row, features in rows)
            with self.lock:
                self.models.keep(user, model)
            return model

    def load_some(self, most: int) -> None:
        """Fill spare memory ahead of need, so that personal scores outlast a database outage."""
        while most and self._unloaded and self.models.has_room:
            self.load(self._unloaded.pop())
            most -= 1

    def _reload(self, position: Position) -> None:
        site, seq = self._store.snapshots.load(self._classifier.name)
        for row, features in self._store.ledger.between(seq, position.seq):
            site.add(self._classifier.as_counted(row), features)
        self.replace(site, position)
