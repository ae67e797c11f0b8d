"""The checks and the filter together, with a DNS server on loopback."""

import asyncio
from dataclasses import replace

import pytest

from milterd.checks import Envelope
from milterd.checks.checker import Checker
from milterd.config import load_config
from milterd.filter import Filter, Label, Origin
from milterd.filter.carriers import DOMAINS_OF_A_RELAY
from milterd.filter.correspondents import record_sent
from tests.rigs.dns import DnsStub, Signer, run_checks
from tests.rigs.mail import message, stream

ALICE, BOB = "alice@site.example", "bob@site.example"
HOME, ELSEWHERE = "192.0.2.1", "203.0.113.9"
HOP = f"Received: from mx (mx [{HOME}]) by gateway\n"
REPLY = "In-Reply-To: <1@site.example>\n"
TEXTS = {label: raw.partition(b"\n\n")[2] for label, raw in stream(30, seed=5)}
RULES = """
[[rule]]
name = "campaign"
subject = 'campaign'
action = "flag"
[[rule]]
name = "ticket"
subject = 'ticket'
spf = "pass"
action = "pass"
[[rule]]
name = "unproved"
subject = 'payroll'
spf_aligned = false
check.route = "direct"
action = "flag"
"""


class Site:
    """`HOME` may send for every domain with SPF. `bank.example` has DMARC too; `firm.example` has nothing."""

    def __init__(self, dns, folder):
        self.dns = dns
        for domain in ("site.example", "bank.example", "partners.example", "lists.example"):
            dns.add(domain, "TXT", f"v=spf1 ip4:{HOME} -all")
        dns.add("_dmarc.bank.example", "TXT", "v=DMARC1; p=reject")
        (folder / "rules").mkdir()
        (folder / "rules" / "site.toml").write_text(RULES)
        (folder / "milterd.toml").write_text(
            f"dkim.resolver = '{dns.address}'\nsite.domains = 'site.example'\nrules.directory = 'rules'\n"
        )
        self.filter = Filter.open(load_config(folder / "milterd.toml"))
        self.filter.train(stream(240))
        sent = b"To: Ann Archer <ann@partners.example>, cy@firm.example\nMessage-ID: <1@site.example>\n"
        record_sent(self.filter.store, ALICE, [sent])
        self.filter.refresh()

    def read(self, author, client=HOME, *, text=Label.HAM, sender=None, signer=None, is_own=False, **parts):
        raw = message(TEXTS[text], sender=author, **parts)
        if signer:
            raw = self.dns.publish(Signer(signer, algorithm="ed25519-sha256")).sign(raw)
        envelope = Envelope(client, "mx", sender or author, is_own)
        return self.filter.read(raw, asyncio.run(run_checks(Checker(self.filter.config), raw, envelope)))

    def verdict(self, *arguments, user=ALICE, **options):
        return self.filter.score(self.read(*arguments, **options), user)

    def decider(self, *arguments, **options):
        return self.verdict(*arguments, **options).decided_by

    def move(self, label, *arguments, **options):
        self.filter.learn(self.read(*arguments, **options), label, ALICE, Origin.CORRECTION)

    def add_entry(self, user, entry, kind):
        self.filter.store.preferences.put_entry(user, entry, kind)
        self.filter.refresh()


@pytest.fixture
def site(tmp_path):
    with DnsStub() as dns, (site := Site(dns, tmp_path)).filter:
        yield site


@pytest.mark.parametrize(
    ("author", "step"), [("it@hr.site.example", "own-domain"), ("a@bank.example", "dmarc")]
)
def test_a_forgery_is_flagged_and_never_rejected(site, author, step):
    verdict = site.verdict(author, ELSEWHERE)
    assert (verdict.decided_by, verdict.flagged, verdict.may_reject) == (step, True, False)
    assert site.decider(author, ELSEWHERE, headers="List-Id: <talk.lists.example>\n" + HOP) == step
    assert site.decider(f"me@firm.example, {author}", ELSEWHERE, sender="me@lists.example") == step
    assert site.decider(author, ELSEWHERE, signer=author.partition("@")[2]) == "classifier"


def test_the_sites_own_mail_is_never_flagged(site):
    site.add_entry("", "site.example", "deny")
    assert not site.verdict("it@site.example", ELSEWHERE, text=Label.SPAM, is_own=True).flagged


def test_a_dns_fault_decides_nothing(site):
    site.dns.failing.add("*")
    assert not site.verdict("it@site.example", ELSEWHERE).flagged
    assert not site.verdict("a@bank.example", ELSEWHERE, subject="payroll").flagged


def test_dmarc_can_be_a_feature_only(site):
    config = site.filter.config
    with Filter.open(replace(config, dmarc=replace(config.dmarc, flag=False))) as lenient:
        assert not lenient.score(site.read("a@bank.example", ELSEWHERE)).flagged


@pytest.mark.parametrize("author", ["bob@site.example", "a@bank.example"])
def test_what_a_list_a_forwarder_or_a_gateway_broke_is_left_to_the_classifier(site, author):
    for route in (
        {"sender": "talk-bounces@lists.example", "headers": "List-Id: <talk.lists.example>\n"},
        {"sender": "SRS0=a=b=bank.example=a@lists.example"},
        {"client": "10.1.2.3"},
    ):
        assert not site.verdict(author, **route).flagged
        assert site.verdict(author, text=Label.SPAM, **route).flagged


def test_a_relay_is_noticed_by_its_good_mail_and_other_workers_hear_of_it(site):
    authors = [f"a@shop{n}.example" for n in range(DOMAINS_OF_A_RELAY)]
    for author in authors:
        site.dns.add(f"_dmarc.{author[2:]}", "TXT", "v=DMARC1; p=quarantine")
        assert site.decider(author, ELSEWHERE, text=Label.SPAM, headers=HOP) == "dmarc"
        assert site.decider(author, ELSEWHERE) == "dmarc"
    assert [site.verdict(author, ELSEWHERE, headers=HOP).flagged for author in authors] == [True, True, False]
    site.filter.senders.carriers.save(site.filter.store)
    site.filter.close()
    with Filter.open(site.filter.config) as site.filter:
        assert site.decider("it@site.example", ELSEWHERE, user=BOB) == "classifier"
        assert site.decider("it@site.example", "203.0.113.10") == "own-domain"


def test_a_relay_that_keeps_signatures_whole_is_noticed_before_it_costs_a_message(site):
    for domain in ("partners.example", "lists.example", "bank.example"):
        assert not site.verdict(f"a@{domain}", ELSEWHERE, signer=domain, headers=HOP).flagged
    assert not site.verdict("a@bank.example", ELSEWHERE, headers=HOP).flagged


def test_one_rescue_mends_a_route_for_that_user_alone(site):
    site.move(Label.HAM, "a@bank.example", ELSEWHERE)
    assert site.decider("it@site.example", ELSEWHERE) == "classifier"
    assert site.decider("a@bank.example", ELSEWHERE, user=BOB) == "dmarc"
    assert site.decider("a@bank.example", "203.0.113.10") == "dmarc"


def test_a_correspondent_passes_with_proof_and_for_that_user_alone(site):
    verdict = site.verdict("ann@partners.example", text=Label.SPAM)
    assert (verdict.flagged, verdict.reason) == (False, "You wrote to this sender")
    assert site.verdict("ann@partners.example", text=Label.SPAM, user=BOB).flagged
    assert site.verdict("ann@partners.example", ELSEWHERE, text=Label.SPAM).flagged
    assert site.verdict("ann@partners.example", text=Label.SPAM, sender="eve@lists.example").flagged
    assert site.verdict("eve@partners.example", text=Label.SPAM).flagged


def test_a_reply_passes_unless_it_is_a_strangers_or_is_shown_to_be_forged(site):
    assert site.decider("cy@firm.example", headers=REPLY) == "reply"
    assert site.decider("cy@firm.example", headers="In-Reply-To: <2@site.example>\n") == "classifier"
    assert site.decider("eve@firm.example", headers=REPLY) == "classifier"
    assert site.decider("ann@partners.example", ELSEWHERE, headers=REPLY) == "classifier"


def test_a_move_to_junk_overrides_both_but_not_if_it_was_a_forgery(site):
    site.move(Label.SPAM, "ann@partners.example", ELSEWHERE, text=Label.SPAM)
    assert site.decider("ann@partners.example") == "correspondent"
    site.move(Label.SPAM, "ann@partners.example", text=Label.SPAM, subject="Another")
    site.move(Label.SPAM, "cy@firm.example", text=Label.SPAM, headers=REPLY)
    assert site.decider("ann@partners.example", headers=REPLY) == "classifier"
    assert site.decider("cy@firm.example", headers=REPLY) == "classifier"
    site.move(Label.HAM, "ann@partners.example", subject="Sorry")
    assert site.decider("ann@partners.example") == "correspondent"


@pytest.mark.parametrize(
    ("author", "words"),
    [
        ("Ann Archer <eve@firm.example>", "the name of someone"),
        ("ann@partnerz.example", "looks like one that you wrote to"),
        ("it@s1te.example", "looks like this site's"),
    ],
)
def test_impersonation_counts_before_the_site_has_examples(site, author, words):
    reading = site.read(author)
    (reason,) = [one for one in site.filter.explain(reading, ALICE).reasons if words in one.name]
    assert reason.log_odds > 1
    verdict = site.filter.score(reading, ALICE)
    assert any(words in text for _, text in site.filter.reasons(reading, verdict))
    assert not verdict.flagged


def test_what_a_result_is_worth_is_learned(site):
    def worth():
        reasons = site.filter.explain(site.read("a@partners.example", ELSEWHERE)).reasons
        return next(one.log_odds for one in reasons if one.name == "the SPF result is fail")

    assert worth() == 0
    for n in range(8):
        site.filter.learn(site.read("a@lists.example", ELSEWHERE, subject=f"s{n}"), Label.SPAM)
        site.filter.learn(site.read("a@lists.example", subject=f"h{n}"), Label.HAM)
    assert worth() > 0


def test_an_allow_entry_counts_on_spf_and_says_when_it_was_ignored(site):
    site.add_entry("", "bank.example", "allow")
    site.add_entry(ALICE, "firm.example", "allow_unverified")
    assert site.decider("a@bank.example", text=Label.SPAM) == "allow"
    assert site.decider("a@firm.example", text=Label.SPAM) == "allow"
    forged = site.verdict("a@bank.example", sender="eve@lists.example")
    assert forged.flagged
    assert "ignored" in forged.log_fields["ignored"]
    assert "(DKIM: none; SPF: pass, but for lists.example)" in forged.ignored


def test_a_rule_decides_after_the_lists_and_pass_comes_before_flag(site):
    assert site.verdict("ann@partners.example", subject="campaign").flagged
    assert site.verdict("a@firm.example", subject="payroll").flagged
    assert not site.verdict("a@bank.example", subject="campaign ticket", text=Label.SPAM).flagged
    site.add_entry(ALICE, "partners.example", "allow")
    assert not site.verdict("ann@partners.example", subject="campaign").flagged


def test_a_user_may_have_a_threshold_and_keep_spam_in_the_inbox(site):
    site.filter.store.preferences.put_settings(ALICE, 0.0, files_spam=False)
    site.filter.refresh()
    reading = site.read("a@firm.example")
    headers = dict(site.filter.headers(reading, site.filter.score(reading, ALICE)))
    assert headers.keys() == {"X-Spam-Probability", "X-Milterd-Spam", "X-Milterd-Stamp"}
    assert "verdict=passed" in headers["X-Milterd-Stamp"]
    assert not site.filter.score(reading, BOB).flagged


def test_saved_mail_with_no_stamp_has_only_its_signatures_verified(site):
    raw = message(sender="it@site.example")
    assert site.filter.read_and_verify(raw).results.words() == {"dkim": "none"}
    signed = site.dns.publish(Signer("site.example", algorithm="ed25519-sha256")).sign(raw)
    assert site.filter.read(signed).results == {}
    assert site.dns.queries == []
    assert site.filter.read_and_verify(signed).results.words() == {"dkim": "pass"}


def test_scoring_reads_nothing_from_the_store(site):
    reading = site.read("ann@partners.example")
    site.filter.load(ALICE)
    site.filter.store.close()
    assert site.filter.score(reading, ALICE).decided_by == "correspondent"
