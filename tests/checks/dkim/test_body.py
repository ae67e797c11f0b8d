import hashlib
import random

import dkim
import pytest
from dkim.canonicalization import Relaxed, Simple

from milterd.checks.dkim import body


@pytest.mark.parametrize("piece", [1, 2, 3, 7, 4096])
@pytest.mark.parametrize("form", [Simple, Relaxed])
def test_any_body_cut_anywhere_hashes_as_in_dkimpy(monkeypatch, piece, form):
    monkeypatch.setattr(body, "_PIECE", piece)
    chance = random.Random(piece)
    for _ in range(1500):
        parts = chance.choices(
            [b"a", b" ", b"\t", b"\r\n", b"\r\n", b"\n", b"\r", b"\f"], k=chance.randrange(12)
        )
        raw = b"A: b\r\n\r\n" + b"".join(parts)
        canonical = form.canonicalize_body(dkim.rfc822_parse(raw)[1])
        expected = hashlib.sha256(canonical).digest(), len(canonical)
        assert body.hash_body(raw, 8, relaxed=form is Relaxed) == expected, raw


def test_megabytes_of_blanks_and_blank_lines_come_to_almost_nothing():
    raw = b"a" + b" \t" * 2_000_000 + b"b" + b" \r\n" * 1_000_000
    assert body.hash_body(raw, 0, relaxed=True) == (hashlib.sha256(b"a b\r\n").digest(), 5)
