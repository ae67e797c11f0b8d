"""The demo's mail, put together from `sample.toml` in the same way every time."""

import random
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from milterd.config.schema import read_toml
from milterd.filter import Label

LESSONS_OF_EACH = 150


def training_mail() -> Iterator[tuple[Label, bytes]]:
    chance = random.Random(1)
    for _ in range(LESSONS_OF_EACH):
        for label in Label:
            yield label, everyday_mail(chance, label, "staff@example.org")


def everyday_mail(chance: random.Random, label: Label, recipient: str) -> bytes:
    topic = chance.choice(_sample()[str(label)])
    text = "\n".join(chance.sample(topic["lines"], chance.randint(1, 4))) + "\n"
    sender, subject = chance.choice(topic["senders"]), chance.choice(topic["subjects"])
    return _message(f"{chance.getrandbits(40):x}", recipient, sender, subject, text)


def sent_mail(name: str, recipient: str) -> bytes:
    return _message(name, recipient, **_sample()["sent"][name])


def _message(identifier: str, recipient: str, sender: str, subject: str, text: str) -> bytes:
    head = f"From: {sender}\nTo: {recipient}\nSubject: {subject}\nDate: Mon, 6 Jan 2025 09:00:00 +0000\n"
    return f"{head}Message-ID: <{identifier}@mail.example>\n\n{text}".replace("\n", "\r\n").encode()


@cache
def _sample() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("sample.toml"))
