import dataclasses
import socket
from contextlib import ExitStack

import pytest

from milterd.config import Config
from milterd.config.scoring import StoreSettings
from milterd.filter import Filter, Label, Origin
from tests.rigs.dns import DnsStub, Signer
from tests.rigs.doors import (
    ALICE,
    BOB,
    CAROL,
    MILTER_HELLO,
    OFFLINE,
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


@pytest.mark.parametrize("reject_above", [None, 0.9])
def test_a_shared_copy_is_stopped_only_if_it_would_be_for_everyone(spam, reject_above):
    crowd = [f"a{number}@example.org" for number in range(300)]
    with (
        Filter.scratch(OFFLINE) as filter,
        serving(listener_for("milter", reject_above=reject_above), filter) as door,
    ):
        for n in range(60):
            filter.learn(spam + b"%d" % n, Label.SPAM)
            filter.learn(letter(b"Minutes of meeting %d" % n), Label.HAM)
        filter.learn(spam, Label.HAM, BOB, Origin.CORRECTION)
        port = door.listener.address.port
        stopped = ask_milter(port, milter_packets(spam, [*crowd, CAROL]))
        rescued = ask_milter(port, milter_packets(spam, [*crowd, BOB]))
    assert ("reply" if reject_above else "X-Spam-Flag") in stopped
    assert rescued.keys() == {"X-Spam-Probability", "X-Milterd-Stamp"}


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
