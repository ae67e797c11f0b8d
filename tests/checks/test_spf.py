import asyncio
import random

import pytest

from milterd.checks.checker import Checker
from milterd.checks.envelope import Envelope
from milterd.checks.results import Result
from milterd.checks.spf.check import MOST_LOOKUPS
from milterd.checks.spf.macros import expand
from milterd.config import Config
from milterd.config.checks import SpfSettings
from milterd.config.dkim import DkimSettings
from tests.rigs.dns import run_checks

MAIL = b"From: ann@example.org\r\n\r\nHello\r\n"
V4, V6 = "192.0.2.10", "2001:db8::a"


def spf(dns, client=V4, sender="ann@example.org", helo="mx.example.org"):
    return dns.check(MAIL, Envelope(client, helo, sender))["spf"].word


@pytest.fixture
def zone(dns):
    dns.add("example.org", "A", "192.0.2.77")
    dns.add("example.org", "MX", "10 gone.example.org.", "20 mx.example.org.")
    dns.add("mx.example.org", "A", V4)
    dns.add("mx.example.org", "AAAA", V6)
    dns.add("10.2.0.192.in-addr.arpa", "PTR", "mx.example.org.", "liar.example.net.")
    dns.add("yes.example.net", "TXT", "v=spf1 +all")
    dns.add("no.example.net", "TXT", "v=spf1 -all")
    dns.add("ann.10.2.0.192.ok.example.net", "A", "127.0.0.2")
    dns.failing.add("broken.example.net.")
    return dns


@pytest.mark.parametrize(
    ("terms", "client", "word"),
    [
        ("ip4:192.0.2.0/28 -all", V4, "pass"),
        ("ip4:192.0.2.0/29 -all", V4, "fail"),
        ("IP4:192.0.2.10  ~ALL ", f"::ffff:{V4}", "pass"),
        ("ip4:0.0.0.0/0 ~all", V6, "softfail"),
        ("ip6:2001:db8::/32 -all", V6, "pass"),
        ("a ?all", V4, "neutral"),
        ("a/24 -all", V4, "pass"),
        ("a:mx.example.org/32//64 -all", "2001:db8::ffff", "pass"),
        ("mx -all", V4, "pass"),
        ("mx -all", V6, "pass"),
        ("ptr -all", V4, "pass"),
        ("ptr:example.net -all", V4, "fail"),
        ("exists:%{l}.%{ir}.ok.example.net -all", V4, "pass"),
        ("a:%{p} -all", V4, "pass"),
        ("include:no.example.net", V4, "neutral"),
        ("~include:yes.example.net -all", V4, "softfail"),
        ("include:missing.example.net +all", V4, "permerror"),
        ("include:broken.example.net -all", V4, "temperror"),
        ("redirect=no.example.net unknown=%{d}", V4, "fail"),
        ("redirect=no.example.net ?all", V4, "neutral"),
        ("redirect=example.org", V4, "permerror"),
        ("a " * 10 + "+all", V4, "pass"),
        ("a " * 11 + "+all", V4, "permerror"),
        ("a:1.example.net a:2.example.net +all", V4, "pass"),
        ("a:1.example.net a:2.example.net a:3.example.net +all", V4, "permerror"),
        *(
            (f"+all {slip}", V4, "permerror")
            for slip in (
                *("ip4:192.0.2", "ip4:192.0.2.1/33", "a/024", "a:org", "a:example.123", "include", "all:x"),
                *("exists:%{x}.org", "exists:%{d0}", "mx:é.org", "exp=a.org exp=b.org", "x=%", "moo"),
            )
        ),
    ],
)
def test_a_record_has_its_say(zone, terms, client, word):
    zone.add("example.org", "TXT", "a site's verification", f"v=spf1 {terms}")
    assert spf(zone, client) == word


@pytest.mark.parametrize(
    ("records", "word"), [((), "none"), (("v=spf10 +all",), "none"), (("v=spf1", "v=spf1 a"), "permerror")]
)
def test_there_must_be_one_record(dns, records, word):
    dns.add("example.org", "TXT", *records)
    assert spf(dns) == word


def test_a_bounce_is_judged_by_its_helo(dns):
    dns.add("mx.example.org", "TXT", f"v=spf1 ip4:{V4} -all")
    assert dns.check(MAIL, Envelope(V4, "MX.example.org.", ""))["spf"] == Result(
        "pass", "mx.example.org", True
    )
    assert spf(dns, sender="", helo=f"[{V4}]") == "none"


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("%{d2}.%{dr}", "b.org.org.b.a"),
        ("%{l1r-}.%{L}.org", "x.x-y%2bz.org"),
        ("%%%_%-.org.", "% %20.org"),
        ("%{d}." * 40 + "org", "org." + "a.b.org." * 30 + "org"),
    ],
)
def test_macros(spec, name):
    assert expand(spec, {"d": "a.b.org", "l": "x-y+z"}).endswith(name)
    assert len(expand(spec, {"d": "a.b.org", "l": "x-y+z"})) <= 253


def test_a_costly_record_is_given_up(dns):
    dns.add("example.org", "TXT", "v=spf1 " + " ".join(f"mx:{n}.example.org" for n in range(10)))
    for n in range(10):
        dns.add(f"{n}.example.org", "MX", *(f"1 {m}.{n}.example.org." for m in range(10)))
    assert spf(dns) == "permerror"
    assert sum(not name.startswith("_dmarc") for name in dns.queries) == MOST_LOOKUPS


def test_verify_false_asks_nothing_unless_spf_is_turned_on_by_name(dns):
    off, envelope = DkimSettings(False, dns.settings().resolver), Envelope(V4, "mx", "ann@example.org")
    assert asyncio.run(run_checks(Checker(Config(dkim=off)), MAIL, envelope)) == {}
    assert dns.queries == []
    on = Checker(Config(dkim=off, spf=SpfSettings(verify=True)))
    assert asyncio.run(run_checks(on, MAIL, envelope))["spf"].word == "none"


def test_mangled_records_always_give_a_result(zone):
    chance = random.Random(7208)
    record = "v=spf1 ip4:10.0.0.0/8 ip6:::1/64 a/30//64 exists:%{Ir-}.%{h} ?ptr redirect=no.example.net"
    words = set()
    for _ in range(120):
        at = chance.randrange(6, len(record))
        new = chance.choice([*"%{}/:.= -09\0é", "", "%{s}", "9" * 30])
        zone.add("example.org", "TXT", record[:at] + new + record[at + chance.randrange(3) :])
        words.add(spf(zone, helo=chance.choice(["", "a..b", "\udcff.org", "x" * 300])))
    assert {"permerror", "neutral"} <= words <= {"permerror", "neutral", "fail", "pass", "none"}
