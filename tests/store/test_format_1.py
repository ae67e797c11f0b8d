"""What users' stores depend on. The values here came from 0.1.0: never change one to make a test pass."""

from dataclasses import replace

import numpy as np
import pytest

from milterd.features.tokens import name_hash
from milterd.filter import Filter
from milterd.message.read import read_message
from tests.rigs.format1 import OldSite

AWKWARD = (
    b"From: =?utf-8?q?Ren=C3=A9e?= <renee@example.net>\r\nTo: a@example.org,\r\n b@example.org\r\n"
    b"Cc: c@example.org\r\nReply-To: r@example.net\r\nDate: Mon, 1 Jan 2024 10:00:00 +0000\r\n"
    b"Subject: =?iso-8859-1?b?R3L832U=?= caf\xc3\xa9 \xff\r\nSubject: a second one\r\n"
    b"Message-ID: <1@example.net>\r\nContent-Type: text/plain;\r\n\tcharset=utf-8\r\n"
    b"\r\n>From here\0 on\t\x80 \xe4\xb8\xad\r\n"
)
WORDY = (
    "Subject: Cheap pills\nContent-Type: text/plain; charset=utf-8\n\nIncomprehensibilities, привет 中文!\n"
)
ITS_KEYS = (
    "06b8d12202293c23e3169e24a7868b27a80936283ac6192ac01ff22c573a2a2e75ae8630fd015a453bf49d476f583f4b"
    "ee7c0850ae029e51fe562259de2ff162f1ddd07b31da137d7e6c587d22dccc7da9dcc97f"
)


@pytest.fixture
def old(tmp_path):
    return OldSite(tmp_path)


def test_the_token_hash_is_unchanged(sqlite_config):
    with Filter.scratch(sqlite_config) as spam_filter:
        keys = spam_filter.read(WORDY.encode()).features.keys
    assert set(np.frombuffer(bytes.fromhex(ITS_KEYS), "<u4")) <= set(keys)
    assert name_hash("words") == 2634308739668933376


def test_the_identity_is_unchanged(old):
    assert read_message(AWKWARD).identity.hex() == "217707c43c2991a47c5e340a2d1f4c0b"
    assert read_message(b"\nNo headers.").identity.hex() == "313d1823c48c606ad0fa5ae8231f933d"
    assert {name: read_message(raw).identity for name, raw in old.mail.items()} == old.identities


def test_old_stamps_are_still_believed(old, sqlite_config):
    with Filter.open(replace(sqlite_config, store=old.store)) as spam_filter:
        assert spam_filter.stamp(spam_filter.read(old.mail["in Junk"])).flagged
        assert not spam_filter.stamp(spam_filter.read(old.mail["in the inbox"])).flagged
        assert not spam_filter.stamp(spam_filter.read(old.mail["in Junk"] + b"more"))


def test_the_upgraded_store_gives_the_same_verdicts_and_its_corrections_stick(old, sqlite_config):
    with Filter.open(replace(sqlite_config, store=old.store)) as spam_filter:
        verdicts = [spam_filter.score(raw, user).flagged for raw, user, _ in old.scores]
    assert verdicts == [probability > 0.9 for *_, probability in old.scores]
    assert verdicts == [False, True] * 5 + [True, True, False]
