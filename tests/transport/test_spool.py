import random
import tempfile
from contextlib import closing

from milterd.message.headers import replace_headers
from milterd.transport.core import spool as spool_module
from milterd.transport.core.spool import LARGE, Spool

OURS = frozenset({"x-spam-flag"})


def test_a_forged_header_at_the_end_of_a_huge_block_is_removed():
    filler, body = b"X-Filler: abc\r\n" * (LARGE // 3), b"\r\nX-Spam-Flag: in the body\r\n" * LARGE
    with closing(Spool()) as spool:
        for piece in (filler, b"X-Spam-Flag: NO\r\n", body):
            spool.write(piece)
        assert b"".join(spool.edited(OURS, [("Ours", "1")])) == b"Ours: 1\r\n" + filler + body


def test_a_forged_header_is_removed_wherever_the_first_piece_ends():
    forged = b"X-Spam-Flag: NO\r\n folded\r\n"
    for overlap in range(len(forged) + 3):
        filler = b"A: " + b"a" * (LARGE - overlap - 5) + b"\r\n"
        with closing(Spool()) as spool:
            spool.write(filler + forged + b"\r\nThe body\r\n")
            assert b"".join(spool.edited(OURS, [])) == filler + b"\r\nThe body\r\n"


def test_editing_in_small_pieces_gives_what_editing_at_once_does(monkeypatch):
    monkeypatch.setattr(spool_module, "LARGE", 32)
    rng, add = random.Random(1), [("Ours", "1")]
    starts = [b"A:", b"From:", b"X-Spam-Flag:", b"x-spam-flag :", b"X-Spam-Flags:", b" ", b"\t"] * 4 + [b""]
    for _ in range(3000):
        lines = [rng.choice(starts) + b"v" * rng.choice([0, 1, rng.randrange(90)]) for _ in range(12)]
        raw = b"\r\n".join([*lines, b""])
        with closing(Spool()) as spool:
            spool.write(raw)
            pieces = list(spool.edited(OURS, add))
        assert b"".join(pieces) == b"".join(replace_headers(raw, OURS, add))
        assert max(map(len, pieces)) < 64


def test_bytes_past_the_limit_are_counted_and_dropped():
    spool = Spool(keep=4)
    spool.write(b"1234")
    spool.write(b"5678")
    assert (spool.size, spool.start(100)) == (8, b"1234")


def test_a_full_disk_is_noted_and_reading_goes_on(monkeypatch):
    with open("/dev/full", "wb", buffering=0) as full:
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: full)
        spool = Spool()
        for _ in range(3):
            spool.write(bytes(LARGE))
    assert "No space" in str(spool.failure)
    assert spool.size == 3 * LARGE
