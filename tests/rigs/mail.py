"""Mail for tests: single messages, and a seeded stream whose two classes overlap."""

import random

from milterd.classifier import Label

_WORDS = [
    f"{a}{b}{c}" for a in ("ba", "ko", "mi", "ru", "te", "lo") for b in "bdfgklmnprst" for c in "aeiouy"
]


def message(body="Hello.", subject="Hello", headers="", sender="sender@example.net"):
    head = f"From: {sender}\nTo: user@example.org\nSubject: {subject}\n{headers}\n"
    return head.encode() + (body if isinstance(body, bytes) else body.encode()) + b"\n"


def html(body):
    return message(body, headers="Content-Type: text/html\n")


def multipart(*parts, boundary="b", subtype="mixed"):
    body = "".join(f"--{boundary}\n{part}\n" for part in parts) + f"--{boundary}--"
    return message(body, headers=f'Content-Type: multipart/{subtype}; boundary="{boundary}"\n')


def wrapped(original, kind="message/rfc822"):
    """As SpamAssassin's `report_safe` hands it on."""
    head = f"Content-Type: {kind}; x-spam-type=original\nContent-Transfer-Encoding: 8bit"
    return multipart("\nSpam detection software has identified this.", f"{head}\n\n{original.decode()}")


def stream(count, seed=0):
    """Labelled messages, one in three spam. Most words are common to both classes."""
    chance = random.Random(seed)
    mail = []
    for number in range(count):
        label = Label(number % 3 == 0)
        own = _WORDS[:80] if label else _WORDS[-80:]
        words = [chance.choice(own if chance.random() < 0.35 else _WORDS) for _ in range(60)]
        headers = f"Message-ID: <{seed}.{number}@example.net>\n"
        mail.append((label, message(" ".join(words[3:]), " ".join(words[:3]), headers)))
    return mail


def campaign(name, copy=0):
    """Copies of one message that is like nothing else, each with a few words of its own."""
    words = [f"{name}{number}" for number in range(50)]
    words[copy % 50] = f"copy{copy}"
    return message(" ".join(words), f"{name} news", f"Message-ID: <{name}.{copy}@example.net>\n")


def write_folder(folder, messages):
    folder.mkdir(parents=True)
    for number, raw in enumerate(messages):
        (folder / f"{number:05}.eml").write_bytes(raw)
    return folder
