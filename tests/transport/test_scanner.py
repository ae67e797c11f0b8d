import dataclasses
import socket
from contextlib import ExitStack

import pytest

from milterd.config import Config
from milterd.config.scoring import StoreSettings
from milterd.filter import Filter, Label, Origin
from milterd.store.history import Search
from tests.rigs.dns import DnsStub, Signer
from tests.rigs.doors import (
    ALICE,
    BOB,
    CAROL,
    MILTER_HELLO,
    OFFLINE,
    SENDER,
    ask_milter,
    letter,
    listener_for,
    milter_packets,
    serving,
)
from tests.rigs.ports import wait_for


@pytest.fixture
def cold(tmp_path, disputed):
    """A filter that has not loaded Alice's model yet."""
    config = dataclasses.replace(OFFLINE, store=StoreSettings(tmp_path / "counts.db"))
    with Filter.open(config) as filter:
        filter.learn(letter(), Label.HAM)
        filter.learn(disputed, Label.SPAM, ALICE, Origin.CORRECTION)
    with Filter.open(config) as filter:
        assert not filter.is_loaded(ALICE)
        assert filter.score(disputed).probability < 0.9
        yield filter


def headers_for_alice(filter, raw):
    with serving(listener_for("milter"), filter) as door:
        return ask_milter(door.listener.address.port, milter_packets(raw, [ALICE]))


def test_a_users_first_message_waits_for_their_model(cold, disputed):
    assert headers_for_alice(cold, disputed)["X-Spam-Flag"] == "YES"


def test_the_sites_score_stands_in_for_a_model_that_cannot_be_loaded(cold, disputed):
    cold.store.close()
    added = headers_for_alice(cold, disputed)
    assert added["X-Spam-Probability"] == f"{cold.score(disputed).probability:.4f}"


@pytest.fixture
def site(spam):
    """A filter that takes `spam` for spam."""
    with Filter.scratch(OFFLINE) as filter:
        for n in range(60):
            filter.learn(spam + b"%d" % n, Label.SPAM)
            filter.learn(letter(b"Minutes of meeting %d" % n), Label.HAM)
        yield filter


@pytest.mark.parametrize("reject_above", [None, 0.9])
@pytest.mark.parametrize("wish", ["rescue", "allow entry", "threshold"])
def test_a_shared_copy_is_stopped_only_if_it_would_be_for_everyone(site, spam, reject_above, wish):
    if wish == "rescue":
        site.learn(spam, Label.HAM, BOB, Origin.CORRECTION)
    elif wish == "allow entry":
        site.store.preferences.put_entry(BOB, SENDER, "allow_unverified")
    else:
        site.store.preferences.put_settings(BOB, threshold=1, files_spam=True)
    site.refresh()
    crowd = [f"a{number}@example.org" for number in range(300)]
    with serving(listener_for("milter", reject_above=reject_above), site) as door:
        port = door.listener.address.port
        stopped = ask_milter(port, milter_packets(spam, [*crowd, CAROL]))
        wanted = ask_milter(port, milter_packets(spam, [*crowd, BOB]))
    assert ("reply" if reject_above else "X-Spam-Flag") in stopped
    assert wanted.keys() == {"X-Spam-Probability", "X-Milterd-Stamp"}


def test_a_shared_copy_is_only_marked_if_one_recipient_wants_spam_left_in_the_inbox(site, spam):
    site.store.preferences.put_settings(BOB, threshold=None, files_spam=False)
    site.refresh()
    with serving(listener_for("milter"), site) as door:
        added = ask_milter(door.listener.address.port, milter_packets(spam, [ALICE, BOB]))
    assert added.keys() == {"X-Spam-Probability", "X-Milterd-Spam", "X-Milterd-Stamp"}


def test_the_history_of_a_shared_copy_does_not_tell_who_wanted_it_or_why(site, spam):
    site.learn(spam, Label.HAM, BOB, Origin.CORRECTION)
    with serving(listener_for("milter"), site) as door:
        ask_milter(door.listener.address.port, milter_packets(spam, [ALICE, BOB]))
    door.scanner.recorder.save(site.store)
    copies = site.store.history.search(Search(), 10)
    assert sorted(copy.mailbox for copy in copies) == [ALICE, BOB]
    assert all("several people" in text for copy in copies for _, text in copy.details.reasons)
    assert copies[0].details.reasons


LARGE = letter(b"filler\r\n" * 40_000)


@pytest.fixture
def verifying():
    """A DNS server, and the port of a milter that asks it."""
    with (
        DnsStub() as dns,
        Filter.scratch(config := Config(dkim=dns.settings(timeout=30))) as filter,
        serving(listener_for("milter"), filter, config) as door,
    ):
        yield dns, door.listener.address.port


def test_large_mail_is_verified_whether_or_not_its_key_is_cached(verifying):
    dns, port = verifying
    packets = milter_packets(dns.publish(Signer("example.net")).sign(LARGE))
    for _ in range(2):
        assert "dkim=pass" in ask_milter(port, packets)["X-Milterd-Stamp"]


def test_large_mail_that_waits_for_the_dns_holds_up_no_other(verifying):
    dns, port = verifying
    signers = [Signer(f"silent{number}.example") for number in range(5)]
    dns.silent = {signer.name for signer in signers}
    with ExitStack() as stack:
        for signer in signers:
            waiting = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            waiting.sendall(MILTER_HELLO + milter_packets(signer.sign(LARGE)))
        wait_for(lambda: dns.silent <= set(dns.queries), "every query", timeout=20)
        assert "X-Spam-Probability" in ask_milter(port, milter_packets(LARGE))
