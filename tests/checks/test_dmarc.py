import random

import pytest

from milterd.checks.dmarc import read_record
from milterd.checks.envelope import Envelope
from milterd.checks.results import Result
from tests.rigs.dns import Signer

PASS, NONE, UNSURE = Result("pass"), Result("none"), Result("temperror")


def fail(policy):
    return Result("fail", detail=policy)


def dmarc(dns, author="example.org", *, spf="stranger.example", signers=(), timeout=5, **records):
    """SPF passes for `spf`. A keyword such as example_org gives that domain's DMARC tags."""
    for name, tags in records.items():
        dns.add("_dmarc." + name.replace("_", "."), "TXT", f"v=DMARC1; {tags}")
    dns.add(spf, "TXT", "v=spf1 +all")
    raw = f"From: ann@{author}\r\n\r\nHello\r\n".encode()
    for domain in signers:
        raw = dns.publish(Signer(domain, algorithm="ed25519-sha256")).sign(raw)
    return dns.check(raw, Envelope("192.0.2.1", "mx", f"bounce@{spf}"), timeout)["dmarc"]


@pytest.mark.parametrize(
    ("tags", "result"),
    [
        ("p=reject", fail("reject")),
        (" P = Quarantine ; pct=0; x", fail("quarantine")),
        ("p=none; sp=reject", fail("none")),
        ("p=reject; t=y", fail("quarantine")),
        ("p=quarantine; t=y", fail("none")),
        ("p=reject; sp=bin; rua=mailto:a@example.org", fail("none")),
        ("p=bin", NONE),
    ],
)
def test_a_forgery_falls_under_the_policy(dns, tags, result):
    assert dmarc(dns, example_org=tags) == result


@pytest.mark.parametrize("records", [(), ("v=dmarc1; p=reject",), ("v=DMARC1; p=reject", "v=DMARC1; p=none")])
def test_there_must_be_one_record(dns, records):
    dns.add("_dmarc.example.org", "TXT", *records)
    assert dmarc(dns) == NONE


@pytest.mark.parametrize(
    ("tags", "proof", "result"),
    [
        ("aspf=s", {"spf": "example.org"}, PASS),
        ("", {"spf": "bounces.example.org"}, PASS),
        ("aspf=s", {"spf": "bounces.example.org"}, fail("reject")),
        ("aspf=s", {"signers": ["mail.example.org"]}, PASS),
        ("adkim=s", {"signers": ["mail.example.org"]}, fail("reject")),
        ("adkim=s", {"signers": ["example.org", "mail.example.org"]}, PASS),
        ("", {"spf": "notexample.org", "signers": ["example.org.example"]}, fail("reject")),
        ("", {"spf": "tenant.example.org", "tenant_example_org": "p=none; psd=n"}, fail("reject")),
    ],
)
def test_alignment(dns, tags, proof, result):
    assert dmarc(dns, example_org=f"p=reject; {tags}", **proof) == result


def test_a_subdomain_takes_its_organizations_policy(dns):
    dns.add("news.example.org", "MX", "1 mx.example.org.")
    records = {"example_org": "p=none; sp=quarantine; np=reject"}
    assert dmarc(dns, "news.example.org", **records) == fail("quarantine")
    assert dmarc(dns, "invented.news.example.org", news_example_org="p=none") == fail("reject")
    assert dmarc(dns, "news.example.org") == fail("none")


def test_tenants_of_a_public_suffix_are_strangers_to_each_other(dns):
    assert dmarc(dns, "a.co.test", spf="b.co.test", co_test="p=reject; psd=y") == fail("reject")
    assert dmarc(dns, "x.a.co.test", spf="y.a.co.test") == PASS


def test_a_walk_asks_eight_questions_at_most(dns):
    assert dmarc(dns, "a." * 50 + "example.org", example_org="p=reject") == fail("reject")
    assert sum(name.startswith("_dmarc.") for name in dns.queries) == 8


@pytest.mark.parametrize("name", ["_dmarc.example.org.", "example.org."])
def test_a_fault_in_the_authors_dns_is_no_failure(dns, name):
    dns.failing.add(name)
    assert dmarc(dns, spf="example.org", example_org="p=reject") == UNSURE


def test_a_forger_gains_nothing_by_silencing_his_own_dns(dns):
    dns.silent.update({"stranger.example.", Signer("stranger.example").name})
    assert dmarc(dns, signers=["stranger.example"], timeout=1, example_org="p=reject") == fail("reject")


@pytest.mark.parametrize("joint", [", ", "\r\nFrom: "])
def test_a_second_author_does_not_hide_a_forgery(dns, joint):
    assert dmarc(dns, f"stranger.example{joint}boss@example.org", example_org="p=reject") == fail("reject")
    assert dmarc(dns, f"example.org{joint}me@stranger.example") == fail("reject")


def test_mangled_records_give_a_policy_or_nothing():
    chance, record = random.Random(9989), "v=DMARC1; p=reject; sp=quarantine; t=y; psd=n; rua=mailto:a@b"
    seen = set()
    for _ in range(2000):
        at, new = chance.randrange(len(record)), chance.choice([*";= \t\0é\udcff", ""])
        found = read_record((record[:at] + new + record[at + chance.randrange(3) :],))
        seen.add(found and found.p)
    assert seen == {None, "none", "quarantine", "reject"}
