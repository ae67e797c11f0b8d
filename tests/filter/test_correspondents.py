import time
from email.utils import formatdate

import pytest

from milterd.checks.results import NO_RESULTS
from milterd.filter.correspondents import Acquaintance, Correspondents, record_sent
from milterd.message.read import read_message
from milterd.store import Store

USER = "bob@site.example"
SENT = b'To: "Archer, Ann" <Ann@Partners.com>, cy@gmail.com\r\nMessage-ID: <1@site.example>\r\n'
ANN = "From: ann@partners.com"


@pytest.fixture
def store(either_config):
    with Store.open(either_config.store) as opened:
        record_sent(opened, USER, [SENT, b"Bcc: dee@other.example\r\nMessage-ID: <2@site.example>\r\n"])
        yield opened


def known(store, headers, user=USER, memory=None):
    memory = memory or Correspondents(store)
    memory.refresh()
    memory.load(user)
    return memory.of(user, read_message(f"{headers}\n\n".encode()), NO_RESULTS)


def test_what_the_sent_folder_says_of_a_sender(store):
    cases = {
        ANN: {"is_correspondent"},
        "From: dee@other.example": {"is_correspondent"},
        f"{ANN}\nIn-Reply-To: <1@site.example>": {"is_correspondent", "is_reply", "quotes_user"},
        f"{ANN}\nReferences: <1@site.example> <9@x>": {"is_correspondent", "is_reply", "quotes_user"},
        f"{ANN}\nIn-Reply-To: <2@site.example>": {"is_correspondent", "quotes_user"},
        f"{ANN}\nIn-Reply-To: <invented@site.example>": {"is_correspondent"},
        "From: eve@gmail.com\nIn-Reply-To: <1@site.example>": {"quotes_user"},
        "From: Ann Archer <ann@partners.com>": {"is_correspondent"},
        "From: ANN ÀRCHER <eve@gmail.com>": {"borrows_name"},
        "From: Ann <eve@gmail.com>": set(),
        "From: eve@news.partners.com": set(),
        "From: eve@ymail.com": set(),
        "From: eve@partners.de": set(),
        "Subject: no sender": set(),
    }
    look_alikes = "partner.com patrners.com partners.co pаrtners.com xn--prtners-2fg.com grnail.com gmai1.com"
    for domain in (*look_alikes.split(), "partners-com.net", "partners.com.shop.net"):
        cases[f"From: ann@{domain}"] = {"borrows_domain"}
    for headers, facts in cases.items():
        assert known(store, headers) == Acquaintance(**dict.fromkeys(facts, True)), headers


def test_one_users_correspondents_are_not_anothers(store):
    assert known(store, ANN, "eve@site.example") is None
    record_sent(store, "eve@site.example", [b"To: zed@other.test\r\n"])
    assert known(store, ANN, "eve@site.example") == Acquaintance()


def test_an_automatic_reply_earns_nothing(store):
    automatic = ["Auto-Submitted: auto-replied", "Precedence: bulk", "Content-Type: multipart/report; x=y"]
    record_sent(store, USER, [f"To: eve@spam.example\r\n{header}\r\n".encode() for header in automatic])
    assert known(store, "From: eve@spam.example") == Acquaintance()
    record_sent(store, USER, [b"To: eve@spam.example\r\nAuto-Submitted: No\r\n"])
    assert known(store, "From: eve@spam.example").is_correspondent


def test_a_move_to_junk_holds_until_a_rescue_or_a_later_letter(store, monkeypatch):
    memory, message = Correspondents(store), read_message(f"{ANN}\n\n".encode())
    assert known(store, ANN, memory=memory).is_correspondent
    memory.disown(USER, message)
    record_sent(store, USER, [SENT + f"Date: {formatdate(time.time() + s)}".encode() for s in (-60, 10**6)])
    assert not known(store, ANN, memory=memory).is_correspondent
    memory.forgive(USER, message)
    assert known(store, ANN, memory=memory).is_correspondent
    memory.disown(USER, message)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 60)
    record_sent(store, USER, [SENT + f"Date: {formatdate(time.time())}".encode()])
    assert known(store, ANN, memory=memory).is_correspondent


def test_an_erased_user_is_forgotten_by_a_running_worker(store):
    memory = Correspondents(store)
    assert known(store, ANN, memory=memory)
    with store.database.transaction():
        store.erase(USER)
    assert known(store, ANN, memory=memory) is None


def test_broken_headers_are_passed_over(store):
    dates = (b"Date: 1 Jan 99999999999999 1:1 +0\r\n", b"Date: ,\r\n", b"Date: 31 Feb 0 99:99\r\n")
    record_sent(store, USER, [b"", b"\xff\0", b"To: " + b"(" * 9000, b"To: @, a@xn--\xff, <@>", *dates])
    assert known(store, "From: @") == known(store, "From:") == Acquaintance()


def test_the_store_holds_no_address(sqlite_config):
    with Store.open(sqlite_config.store) as store:
        record_sent(store, USER, [SENT])
    kept = b"".join(path.read_bytes() for path in sqlite_config.store.path.parent.iterdir())
    assert USER.encode() in kept
    assert b"partners" not in kept.lower()
