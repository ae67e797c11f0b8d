"""A site with a real store and a real Dovecot, whose users move mail as their clients would."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from imapclient import DELETED, IMAPClient

from milterd.checks.results import Results
from milterd.classifier import Label
from milterd.config import load_config
from milterd.filter import Filter, Origin, Verdict, own_headers
from milterd.junk.learner import run_learner, sync_once
from milterd.junk.schedule import Report
from milterd.junk.status import Status, read_status
from milterd.message.headers import replace_headers
from tests.rigs.dovecot import Dovecot

SPAM_CORRECTION = (Label.SPAM, Origin.CORRECTION)
HAM_CORRECTION = (Label.HAM, Origin.CORRECTION)


class Writer:
    """Seeded mail. Each topic has words of its own, among words that all mail shares."""

    def __init__(self, seed: int = 1) -> None:
        self._random = random.Random(seed)

    def _word(self, topic: str, size: int) -> str:
        spelling = random.Random(f"{topic} {int(size * self._random.random() ** 2)}")
        return "".join(spelling.choice("bdfgklmnprst") + spelling.choice("aeiou") for _ in range(4))

    def write(self, topic: str = "work", headers: str = "") -> bytes:
        words = [self._word(*kind) for _ in range(25) for kind in ((topic, 300), ("everyday", 200))]
        words += [self._word("rare", 10**9) for _ in range(10)]
        self._random.shuffle(words)
        lines = "\r\n".join(" ".join(words[at : at + 8]) for at in range(0, len(words), 8))
        return (
            f"{headers}From: {self._word(topic, 30)}@{self._word(topic, 10)}.example\r\n"
            f"Subject: {' '.join(words[:4])}\r\nMessage-ID: <{self._random.getrandbits(64)}@mail.example>\r\n"
            f"\r\n{lines}\r\n"
        ).encode()

    def lessons(self, each: int) -> list[tuple[Label, bytes]]:
        topics = ((Label.HAM, "work"), (Label.SPAM, "pills"))
        return [(label, self.write(topic)) for _ in range(each) for label, topic in topics]


def near_copy(raw: bytes) -> bytes:
    head, _, body = raw.partition(b"\r\n\r\n")
    return (
        head.replace(b"Message-ID: <", b"Message-ID: <2.") + b"\r\n\r\nHello again " + body.split(b" ", 2)[2]
    )


class Site:
    """`imap` and `toml` add lines to the `[imap]` table and after it. `user` is the first of `users`."""

    def __init__(
        self, dovecot: Dovecot, folder: Path, users: int = 1, imap: str = "", toml: str = ""
    ) -> None:
        self.dovecot, self.folder, self.writer = dovecot, folder, Writer()
        self.users = [dovecot.add_user() for _ in range(users)]
        self.user = self.users[0]
        self.configure(imap, toml)
        self.filter = Filter.open(self.config)

    def configure(self, imap: str = "", toml: str = "", users: list[str] | None = None) -> None:
        self.toml = self.dovecot.imap_settings(self.folder, users or self.users) + f"{imap}\n{toml}\n"
        (self.folder / "milterd.toml").write_text(self.toml)
        self.config = load_config(self.folder / "milterd.toml")

    def close(self) -> None:
        self.filter.close()

    def scored(
        self, raw: bytes | None = None, *, flagged: bool = False, results: Results | None = None
    ) -> bytes:
        """As a door would hand it on, given that verdict."""
        raw = raw or self.writer.write()
        verdict = Verdict(0.99 if flagged else 0.01, 4.6 if flagged else -4.6, flagged, None)
        headers = self.filter.headers(self.filter.read(raw, results), verdict)
        return b"".join(replace_headers(raw, own_headers(self.config), headers))

    def deliver(self, raw: bytes | None = None, *, flagged: bool = False) -> bytes:
        raw = self.scored(raw, flagged=flagged)
        self.dovecot.deliver(self.user, raw)
        return raw

    @contextmanager
    def client(self, folder: str = "INBOX", user: str | None = None) -> Iterator[IMAPClient]:
        with self.dovecot.client(user or self.user) as client:
            client.select_folder(folder)
            yield client

    def create(self, *folders: str) -> None:
        with self.client() as client:
            for folder in folders:
                client.create_folder(folder)

    def append(self, folder: str, *messages: bytes, flags: tuple[bytes, ...] = (), age: float = 0) -> None:
        """Put there by a client, `age` days ago."""
        date = datetime.fromtimestamp(datetime.now().timestamp() - age * 86_400)
        with self.client() as client:
            client.multiappend(folder, [{"msg": raw, "flags": flags, "date": date} for raw in messages])

    def move(self, source: str, target: str, user: str | None = None) -> None:
        """This and the next three act on everything in the folder."""
        with self.client(source, user) as client:
            client.move(client.search("UNDELETED"), target)

    def copy(self, source: str, target: str) -> None:
        with self.client(source) as client:
            client.copy(client.search("UNDELETED"), target)

    def mark_deleted(self, folder: str) -> None:
        with self.client(folder) as client:
            client.add_flags(client.search(), DELETED)

    def empty(self, folder: str) -> None:
        self.mark_deleted(folder)
        with self.client(folder) as client:
            client.expunge()

    @contextmanager
    def polling(self) -> Iterator[None]:
        """The learner runs meanwhile, as in `serve`."""
        stop = threading.Event()
        with Filter.open(self.config) as filter:
            thread = threading.Thread(target=run_learner, args=(self.config, filter, stop))
            thread.start()
            try:
                yield
            finally:
                stop.set()
                thread.join()

    def reports(self) -> list[Report]:
        return list(sync_once(self.config, self.filter))

    def sync(self) -> int:
        """How many lessons one pass learns."""
        reports = self.reports()
        assert [report.error for report in reports] == [None] * len(reports)
        return sum(report.learned.total() for report in reports)

    def lesson(self, raw: bytes, user: str | None = None) -> tuple[Label, Origin] | None:
        self.filter.refresh()
        lesson = self.filter.lesson(self.filter.read(raw).identity, user or self.user)
        return lesson and (lesson.label, lesson.origin)

    def probability(self, raw: bytes, user: str) -> float:
        self.filter.refresh()
        self.filter.load(user)
        return self.filter.score(raw, user).probability

    def status(self, user: str | None = None) -> Status:
        return read_status(self.filter.store.imap_state, user or self.user)
