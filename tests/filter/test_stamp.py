import random

import pytest

from milterd.checks.dkim.result import UNCHECKED, DkimResult
from milterd.filter import Filter, Verdict
from tests.rigs.mail import message

SIGNED = DkimResult("pass", "example.net", aligned=True)


def stamp_line(spam_filter, raw, dkim=SIGNED, flagged=True):
    name, value = spam_filter.headers(spam_filter.read(raw, dkim), Verdict(0.95, 3, flagged))[-1]
    return f"{name}: {value}\n".encode()


@pytest.mark.parametrize("dkim", [SIGNED, UNCHECKED, DkimResult("fail")])
@pytest.mark.parametrize("flagged", [True, False])
def test_a_stamp_carries_the_verdict_and_dkim_to_the_mailbox(trained, dkim, flagged):
    reading = trained.read(b"Return-Path: <>\n" + stamp_line(trained, message(), dkim, flagged) + message())
    assert (trained.stamp(reading).flagged, reading.dkim) == (flagged, dkim)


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
    line = stamp_line(trained, message(), DkimResult("pass", "a.example\r\nBcc: x"))
    assert b"Bcc" not in line
