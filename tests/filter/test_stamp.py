import hashlib
import random

import pytest

from milterd.checks import NO_RESULTS, Result, Results
from milterd.filter import Filter, Verdict
from tests.rigs.mail import message

EVERY_KIND = Results(
    {
        "dkim": Result("pass", "example.net", aligned=True),
        "spf": Result("softfail", "example.org"),
        "dmarc": Result("fail", detail="reject"),
        "route": Result("direct", "2001:db8::/64", detail="hops"),
        "blocklist-2": Result("listed"),
        "helo": Result("not-fqdn", detail="rfc5321"),
    }
)


def stamp_line(spam_filter, raw, results=EVERY_KIND, flagged=True):
    name, value = spam_filter.headers(spam_filter.read(raw, results), Verdict(0.95, 3, flagged))[-1]
    return f"{name}: {value}\n".encode()


@pytest.mark.parametrize("results", [EVERY_KIND, NO_RESULTS, Results(route=Result("own"))])
@pytest.mark.parametrize("flagged", [True, False])
def test_a_stamp_carries_the_verdict_and_the_results_to_the_mailbox(trained, results, flagged):
    line = stamp_line(trained, message(), results, flagged).replace(b" s=", b"\n\ts=")
    reading = trained.read(b"Return-Path: <>\n" + line + message())
    assert (trained.stamp(reading).flagged, reading.results) == (flagged, results)


@pytest.mark.parametrize(
    ("words", "results"),
    [("unchecked", {}), ("pass d=example.net aligned", {"dkim": Result("pass", "example.net", True)})],
)
def test_a_stamp_of_format_1_still_holds(trained, words, results):
    text = f"v=1 id=0123456789abcdef verdict=flagged dkim={words}".encode()
    signed = hashlib.blake2b(
        trained.read(message()).identity + text, key=trained.store.secret, digest_size=12
    )
    stamp = trained.stamp(
        trained.read(b"X-Milterd-Stamp: %s s=%s\n" % (text, signed.hexdigest().encode()) + message())
    )
    assert (stamp.flagged, stamp.results) == (True, results)


def test_a_stamp_outlasts_the_headers_that_postfix_adds(trained):
    head, added = b"From: ann@example.org\n", b"Message-Id: <1@site>\nDate: Sat, 2 Jan 2027 10:00:00 +0000\n"
    assert trained.stamp(trained.read(stamp_line(trained, head + b"\nHi") + head + added + b"\nHi"))


def test_a_stamp_holds_for_one_message_and_one_store(trained):
    line = stamp_line(trained, message())
    assert trained.stamp(trained.read(line + message("Another body."))) is None
    with Filter.scratch(trained.config) as other:
        assert other.stamp(other.read(line + message())) is None


def test_no_altered_stamp_is_believed(trained):
    chance, line = random.Random(0), stamp_line(trained, message())
    for _ in range(500):
        altered = bytearray(line)
        at = chance.randrange(len("X-Milterd-Stamp: "), len(line) - 1)
        altered[at] = chance.choice([byte for byte in b"0af=.\xff\0" if byte != line[at]])
        assert trained.stamp(trained.read(bytes(altered) + message())) is None


def test_a_signing_domain_cannot_write_into_the_header(trained):
    line = stamp_line(trained, message(), Results(dkim=Result("pass", "a.example\r\nBcc: x")))
    assert b"Bcc" not in line
