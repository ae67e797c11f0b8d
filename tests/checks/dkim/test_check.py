import asyncio
import base64
import dataclasses
import random

import dkim
import pytest
from dkim.asn1 import INTEGER, SEQUENCE

from milterd.checks.checker import Checker
from milterd.checks.dkim.signed import MOST_SIGNATURES
from milterd.checks.results import Result
from milterd.config import Config
from milterd.config.dkim import DkimSettings
from milterd.config.schema import build
from milterd.errors import ConfigError
from tests.rigs.dns import DnsStub, Signer, run_checks, without_suspending

MAIL = (
    b"From: Ann <ann@news.example.org>\r\nTo: bob@example.net\r\nSubject: Lunch\r\n  on Friday\r\n\r\n"
    b"Shall  we meet \r\nat noon?\r\n\r\n"
)
AUTHOR = Signer("example.org")
CARRIER = Signer("carrier.example")
ALIGNED = Result("pass", "example.org", aligned=True)


@pytest.fixture
def dns():
    with DnsStub() as stub:
        stub.publish(AUTHOR)
        stub.publish(CARRIER)
        yield stub


class Verifier:
    def __init__(self, settings):
        self._checker = Checker(Config(dkim=settings))

    async def verify(self, raw):
        return (await run_checks(self._checker, raw))["dkim"]


def result_of(dns, raw, timeout=5):
    return dns.check(raw, timeout=timeout)["dkim"].word


@pytest.mark.parametrize("algorithm", ["rsa-sha256", "ed25519-sha256"])
@pytest.mark.parametrize("forms", ["simple/simple", "simple/relaxed", "relaxed/simple", "relaxed/relaxed"])
def test_signed_mail_passes_as_sent_and_as_saved(dns, algorithm, forms):
    raw = dns.publish(Signer("example.org", algorithm=algorithm)).sign(MAIL, forms)
    assert dns.check(raw)["dkim"] == ALIGNED
    saved = b"From ann@example.org Sat Jan  2 10:00:00 2027\n" + raw.replace(b"\r\n", b"\n")
    assert dns.check(saved)["dkim"] == ALIGNED


@pytest.mark.parametrize(
    ("old", "new"), [(b"noon", b"nine"), (b"Lunch", b"Money"), (b"?\r\n", b"?\r\nPay.\r\n")]
)
def test_altered_mail_fails(dns, old, new):
    assert dns.check(AUTHOR.sign(MAIL).replace(old, new))["dkim"] == Result("fail")


def test_text_after_the_signed_length_never_passes(dns):
    raw = AUTHOR.sign(MAIL, length=True)
    assert result_of(dns, raw) == "pass"
    assert result_of(dns, raw + b"Pay here.\r\n") == "policy"


def test_rsa_sha1_never_passes_and_costs_no_look_up(dns):
    assert result_of(dns, Signer("example.org", algorithm="rsa-sha1").sign(MAIL)) == "policy"
    assert dns.queries == []


def test_unsigned_mail_is_none_without_suspending(dns):
    for raw in (MAIL, b"", MAIL + b"DKIM-Signature: v=1\r\n", b"Subject: my DKIM-Signature: v=1\r\n\r\n"):
        assert without_suspending(Verifier(dns.settings()).verify(raw)) == Result("none")


def test_with_verification_off_there_is_no_evidence(dns):
    settings = dataclasses.replace(dns.settings(), verify=False)
    assert without_suspending(Verifier(settings).verify(AUTHOR.sign(MAIL))).word == ""
    assert dns.queries == []


@pytest.mark.parametrize("fault", ["silent", "failing"])
def test_a_dns_failure_is_temperror_and_is_not_remembered(dns, fault):
    verifier = Verifier(dns.settings(1))
    getattr(dns, fault).add(AUTHOR.name)
    assert asyncio.run(verifier.verify(AUTHOR.sign(MAIL))) == Result("temperror", aligned=True)
    getattr(dns, fault).clear()
    assert asyncio.run(verifier.verify(AUTHOR.sign(MAIL))) == ALIGNED


def rsa_record(modulus, exponent):
    def der(tag, content):
        return bytes([tag, 0x82]) + len(content).to_bytes(2) + content

    return b"p=" + base64.b64encode(der(SEQUENCE, der(INTEGER, modulus) + der(INTEGER, exponent)))


@pytest.mark.parametrize(
    ("records", "result"),
    [
        ([], "permerror"),
        ([b"v=DKIM1; p="], "permerror"),
        ([b"k=ed25519"], "permerror"),
        ([b"p=not base64"], "permerror"),
        ([Signer("example.org", algorithm="ed25519-sha256").record], "permerror"),
        ([AUTHOR.record + b"; h=sha1"], "permerror"),
        ([AUTHOR.record + b"; s=tlsrpt"], "permerror"),
        ([AUTHOR.record + b"; s=web:tlsrpt"], "permerror"),
        ([AUTHOR.record + b"; s=email:web"], "pass"),
        ([AUTHOR.record + b"; s=web : *"], "pass"),
        ([AUTHOR.record + b"; h=sha1 : sha256; s=email; t=s"], "pass"),
        ([AUTHOR.record + b"; t=y"], "none"),
        ([b"v=spf1 -all", AUTHOR.record], "pass"),
        ([AUTHOR.record + b"; n=" + b"too long for UDP " * 30], "pass"),
        ([Signer("example.org", bits=1024).record], "fail"),
        ([rsa_record(b"\x7f" * 64, b"\1\0\1")], "policy"),
        ([rsa_record(b"\x7f" * 2000, b"\1\0\1")], "policy"),
        ([rsa_record(b"\x7f" * 1000, b"\x7f" * 1000)], "policy"),
        ([rsa_record(b"\x7f" * 20_000, b"\x7f" * 20_000)], "policy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "record",
)
def test_the_key_record_has_its_say(dns, records, result):
    dns.records[AUTHOR.name] = records
    assert result_of(dns, AUTHOR.sign(MAIL)) == result


@pytest.mark.parametrize(
    ("methods", "result"), [(b"dns/txt:http/well-known", "pass"), (b"x : dns/txt", "pass"), (b"x", "neutral")]
)
def test_a_signature_may_list_several_ways_to_its_key(dns, monkeypatch, methods, result):
    generate = dkim.DKIM.gen_header

    def with_methods(self, fields, *rest, **options):
        return generate(self, [(tag, methods if tag == b"q" else v) for tag, v in fields], *rest, **options)

    monkeypatch.setattr(dkim.DKIM, "gen_header", with_methods)
    raw = AUTHOR.sign(MAIL)
    assert methods in b" ".join(raw.split())
    assert result_of(dns, raw) == result


def test_a_strangers_signature_does_not_stand_in_for_the_authors_whose_key_is_out_of_reach(dns):
    dns.failing.add(AUTHOR.name)
    assert dns.check(CARRIER.sign(AUTHOR.sign(MAIL)))["dkim"] == Result("temperror", aligned=True)


def test_a_strict_key_does_not_sign_for_subdomains(dns):
    raw = AUTHOR.sign(MAIL, identity=b"@news.example.org")
    assert result_of(dns, raw) == "pass"
    dns.records[AUTHOR.name] = [AUTHOR.record + b"; t=s"]
    assert result_of(dns, raw) == "permerror"


def test_a_stranger_passes_but_is_not_aligned(dns):
    assert dns.check(CARRIER.sign(MAIL))["dkim"] == Result("pass", "carrier.example")


def test_sharing_a_public_suffix_is_no_alignment(dns):
    raw = dns.publish(Signer("thief.co.uk")).sign(MAIL.replace(b"news.example.org", b"bank.co.uk"))
    assert dns.check(raw)["dkim"] == Result("pass", "thief.co.uk")


def test_the_aligned_signature_wins_wherever_it_stands(dns):
    assert dns.check(CARRIER.sign(AUTHOR.sign(MAIL)))["dkim"] == ALIGNED


def test_a_good_signature_outweighs_a_broken_one(dns):
    raw = CARRIER.sign(AUTHOR.sign(MAIL) + b"A list's footer\r\n")
    assert dns.check(raw)["dkim"] == Result("pass", "carrier.example")


@pytest.mark.parametrize(
    ("header", "result"), [(b"SUBJECT", "policy"), (b"To", "policy"), (b"Received", "pass")]
)
def test_a_header_put_on_top_of_a_signed_one_that_readers_see_never_passes(dns, header, result):
    assert result_of(dns, header + b": pills\r\n" + AUTHOR.sign(MAIL)) == result


def test_a_second_from_is_never_vouched_for(dns):
    second = b"From: boss@example.org\r\n"
    assert result_of(dns, second + AUTHOR.sign(MAIL)) == "fail"
    assert result_of(dns, b"From : boss@example.org\r\n" + AUTHOR.sign(MAIL)) == "neutral"
    assert dns.check(AUTHOR.sign(second + MAIL))["dkim"] == Result("pass", "example.org")


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        (b"v=1", b"v=2", "neutral"),
        (b"v=1;", b"v=1; l=;", "neutral"),
        (b"v=1;", b"v=1; x=1;", "neutral"),
        (b"i=@example.org", b"i=example.org", "neutral"),
        (b"c=relaxed/", b"c=loose/", "neutral"),
        (b"s=mail", b"s=" + b"m" * 64, "permerror"),
        (b"s=mail", b"s=unknown", "permerror"),
        (b"from", b"date", "permerror"),
        (b"h=from", b"h=" + b"x:" * 3000 + b"from", "policy"),
        (b" b=", b" b=A" + b"\r\n " * 2000 + b"!", "policy"),
        (b"v=1;", b"v=1;" + b" " * 40_000, "policy"),
    ],
    ids=lambda value: value[:12],
)
def test_a_malformed_or_costly_signature_is_refused(dns, old, new, result):
    signature = AUTHOR.sign(MAIL).removesuffix(MAIL)
    assert old in signature
    assert result_of(dns, signature.replace(old, new) + MAIL) == result


@pytest.mark.parametrize(
    ("count", "result", "queries"), [(100, "temperror", MOST_SIGNATURES), (1000, "policy", 0)]
)
def test_a_heap_of_signatures_costs_few_look_ups(dns, count, result, queries):
    signature = AUTHOR.sign(MAIL).removesuffix(MAIL)
    dns.silent.update(Signer("example.org", f"s{n}").name for n in range(count))
    raw = b"".join(signature.replace(b"s=mail", b"s=s%d" % n) for n in range(count)) + MAIL
    assert result_of(dns, raw, timeout=1) == result
    assert len(set(dns.queries)) == queries


def test_all_of_a_messages_keys_are_asked_for_at_once(dns):
    async def both_asked_while_the_first_is_silent():
        verifying = asyncio.create_task(Verifier(dns.settings(60)).verify(CARRIER.sign(AUTHOR.sign(MAIL))))
        while CARRIER.name not in dns.queries:
            await asyncio.sleep(0.005)
        return not verifying.done()

    dns.silent.add(AUTHOR.name)
    assert asyncio.run(both_asked_while_the_first_is_silent())


def test_a_key_is_fetched_once_and_then_serves_without_suspending(dns):
    verifier, raw = Verifier(dns.settings()), AUTHOR.sign(MAIL)

    async def twenty_at_once_and_one_hangs_up():
        first, *others = [asyncio.create_task(verifier.verify(raw)) for _ in range(20)]
        await asyncio.sleep(0)
        first.cancel()
        return set(await asyncio.gather(*others))

    assert asyncio.run(twenty_at_once_and_one_hangs_up()) == {ALIGNED}
    assert without_suspending(verifier.verify(raw)) == ALIGNED
    assert dns.queries == [AUTHOR.name]


def test_a_big_body_is_verified_whole(dns):
    raw = AUTHOR.sign(MAIL + b"A  line of text. \r\n" * 30_000)
    assert result_of(dns, raw) == "pass"
    assert result_of(dns, raw[:-5] + b"!\r\n") == "fail"


@pytest.mark.parametrize("forms", ["simple/simple", "relaxed/relaxed"])
@pytest.mark.parametrize("algorithm", ["rsa-sha256", "ed25519-sha256"])
def test_mangled_mail_passes_exactly_when_dkimpy_passes_it(dns, algorithm, forms):
    signer = dns.publish(Signer("example.org", algorithm=algorithm, bits=1024))
    signed, chance = signer.sign(b"To: eve@example.net\r\n" + MAIL, forms), random.Random(6376)
    verifier = Verifier(dns.settings())

    def dkimpy_passes(raw):
        try:
            return dkim.verify(raw, dnsfunc=lambda name, timeout: dns.records[name.decode().lower()][0])
        except Exception:
            return False

    async def compare():
        outcomes = []
        for _ in range(400):
            at = chance.randrange(1, len(signed))
            new = chance.choice(
                [b"", b" ", b"\t", b"\r\n", b"\r\n ", b"\n", b"\r", b";", b"=", b":", b"\xff", b"X"]
            )
            raw = signed[:at] + new + signed[at + chance.randrange(2) :]
            result = await verifier.verify(raw)
            assert result.word
            assert (result.word == "pass") == dkimpy_passes(raw), raw
            outcomes.append(result.word)
        return outcomes

    assert {"pass", "fail", "neutral"} <= set(asyncio.run(compare()))


@pytest.mark.parametrize("resolver", ["dns.example.org:53", "/run/dns.sock"])
def test_a_resolver_must_be_an_ip_address(tmp_path, resolver):
    with pytest.raises(ConfigError, match="not an IP address"):
        build(DkimSettings, {"resolver": resolver}, "milterd.toml", tmp_path)
