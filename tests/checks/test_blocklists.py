import pytest

from milterd.checks.blocklists import MOST_DOMAINS
from milterd.checks.envelope import Envelope
from milterd.config import Config
from milterd.config.schema import build
from milterd.errors import ConfigError

CLIENTS = {"name": "Clients", "zone": "bl.example", "codes": ["127.0.0.2", "127.0.0.4/30"]}
DOMAINS = {"name": "domains", "zone": "dbl.example.", "kind": "domain"}


def configured(*tables):
    return build(Config, {"blocklist": list(tables)}, "milterd.toml", None).blocklist


def word(dns, table, client="192.0.2.1", text=""):
    raw = f"From: ann@news.example.org\r\n\r\n{text}\r\n".encode()
    results = dns.check(raw, Envelope(client, "mx", "b@bounces.example.net"), blocklist=configured(table))
    return results[f"blocklist-{table['name'].lower()}"].word


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ((), "clear"),
        (("127.0.0.10", "127.0.0.5"), "listed"),
        (("127.0.0.3",), "temperror"),
        (("127.255.255.254",), "temperror"),
    ],
)
def test_only_the_listed_codes_count(dns, answers, expected):
    dns.add("1.2.0.192.bl.example", "A", *answers)
    assert word(dns, CLIENTS) == expected


def test_an_ipv6_client_is_asked_about_and_a_private_one_is_not(dns):
    dns.add("1." + "0." * 23 + "8.b.d.0.1.0.0.2.bl.example", "A", "127.0.0.2")
    assert word(dns, CLIENTS, "2001:db8::1") == "listed"
    assert word(dns, CLIENTS, "10.0.0.1") == ""


@pytest.mark.parametrize("domain", ["example.org", "example.net", "pills.co.uk"])
def test_the_domains_of_senders_and_links_are_asked_about(dns, domain):
    text = "http://192.0.2.7/ https://www.pills.co.uk/buy"
    dns.add(f"{domain}.dbl.example", "A", "127.0.0.2")
    assert word(dns, DOMAINS, text=text) == "listed"


def test_a_heap_of_links_costs_few_look_ups(dns):
    assert word(dns, DOMAINS, text=" ".join(f"http://shop{n}.com/" for n in range(99))) == "clear"
    assert sum(name.endswith(".dbl.example.") for name in dns.queries) == MOST_DOMAINS


@pytest.mark.parametrize(
    ("tables", "cause"),
    [([CLIENTS, CLIENTS], "same name"), ([CLIENTS | {"name": "a b"}], "letters"), ([{"name": "a"}], "zone")],
)
def test_a_slip_in_the_settings_is_named(tables, cause):
    with pytest.raises(ConfigError, match=cause):
        configured(*tables)
