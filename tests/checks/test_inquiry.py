import asyncio
import sys

import pytest

from milterd.checks import resolver
from milterd.checks.checker import Checker
from milterd.checks.dmarc import DmarcCheck
from milterd.checks.envelope import Envelope
from milterd.checks.resolver import DnsError, Resolver
from milterd.config import Config
from milterd.message.read import read_message
from tests.rigs.dns import Signer, run_checks, without_suspending

SIGNER = Signer("example.org", algorithm="ed25519-sha256")
MAIL = SIGNER.sign(b"From: ann@example.org\r\n\r\nHello\r\n")
ENVELOPE = Envelope("192.0.2.1", "mx", "ann@example.org")
PASSES = {"dkim": "pass", "spf": "pass", "dmarc": "pass"}


@pytest.fixture
def checker(dns):
    dns.publish(SIGNER)
    dns.add("example.org", "TXT", "v=spf1 +all")
    dns.add("_dmarc.example.org", "TXT", "v=DMARC1; p=reject")
    return Checker(Config(dkim=dns.settings(60)))


def test_a_warm_cache_serves_without_waiting(dns, checker):
    assert asyncio.run(run_checks(checker, MAIL, ENVELOPE)).words() == PASSES
    assert without_suspending(run_checks(checker, MAIL, ENVELOPE)).words() == PASSES
    assert len(dns.queries) == 3


def test_all_checks_ask_at_once_and_other_mail_does_not_wait(dns, checker):
    async def beside_a_silent_domain():
        await run_checks(checker, MAIL, ENVELOPE)
        dns.silent.add("*")
        slow_mail = MAIL.replace(b"example.org", b"slow.example")
        slow = asyncio.create_task(run_checks(checker, slow_mail, ENVELOPE._replace(sender="a@slow.example")))
        while sum("slow" in name for name in dns.queries) < 3:
            await asyncio.sleep(0.005)
        return without_suspending(run_checks(checker, MAIL, ENVELOPE)).words(), slow.done()

    assert asyncio.run(beside_a_silent_domain()) == (PASSES, False)


def test_one_deadline_serves_a_chain_of_questions(dns, monkeypatch):
    async def slowly(self, name, kind):
        asked.append(name)
        await asyncio.sleep(0.2)
        return (f"v=spf1 include:a.{name}",), 60

    asked = []
    monkeypatch.setattr(Resolver, "_query", slowly)
    assert dns.check(b"\r\n", ENVELOPE, timeout=0.5)["spf"].word == "temperror"
    assert len(asked) <= 3


def test_the_message_is_not_held_while_the_dns_is_asked(checker):
    raw = MAIL + b"More\r\n"
    before = sys.getrefcount(raw)
    inquiry = checker.prepare(ENVELOPE, read_message(raw), raw)
    assert sys.getrefcount(raw) == before
    assert asyncio.run(checker.check(inquiry))["dkim"].word == "fail"


def test_a_signed_message_that_was_read_in_part_cannot_fail(checker):
    inquiry = checker.prepare(ENVELOPE._replace(sender="a@example.net"), read_message(MAIL), None)
    assert asyncio.run(checker.check(inquiry))["dmarc"].word == "temperror"


def test_the_sites_own_mail_asks_nothing(checker):
    own = ENVELOPE._replace(is_own=True)
    assert without_suspending(run_checks(checker, MAIL, own)).words() == {"route": "own"}


def test_a_check_that_breaks_leaves_the_others(checker, monkeypatch):
    monkeypatch.setattr(DmarcCheck, "prepare", lambda *_: 1 / 0)
    assert asyncio.run(run_checks(checker, MAIL, ENVELOPE)).words() == {"dkim": "pass", "spf": "pass"}


def test_an_answer_is_asked_for_again_when_its_time_is_up(dns, monkeypatch):
    async def before_and_after():
        asker = Resolver(dns.settings())
        before = await asker.ask("example.org", "TXT")
        dns.add("example.org", "TXT", "new")
        await asyncio.sleep(0.05)
        return before, await asker.ask("example.org", "TXT")

    monkeypatch.setattr(resolver, "_LONGEST_SECONDS", 0.01)
    dns.add("example.org", "TXT", "old")
    assert asyncio.run(before_and_after()) == (("old",), ("new",))


def test_the_cache_is_bounded(dns, monkeypatch):
    monkeypatch.setattr(resolver, "CACHE_BYTES", 300)
    asker = Resolver(dns.settings())
    for name in "aba":
        asyncio.run(asker.ask(name, "A"))
    assert dns.queries == ["a.", "b.", "a."]


@pytest.mark.parametrize(
    ("fault", "text"), [("failing", "failed: SERVFAIL"), ("silent", "no answer in 0.5 s")]
)
def test_a_fault_is_told_without_the_name(dns, fault, text):
    getattr(dns, fault).add("*")
    with pytest.raises(DnsError, match=text) as error:
        asyncio.run(Resolver(dns.settings(0.5)).ask("secret.example", "A"))
    assert "secret" not in str(error.value)
