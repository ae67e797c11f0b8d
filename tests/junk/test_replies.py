import random
from contextlib import suppress

from milterd.junk.replies import Fetched, read_fetch, read_list, read_status, read_vanished

FETCH = b'1 (FLAGS ([todo UID 9 \\Seen) UID 4 INTERNALDATE " 2-Jan-1970 01:00:00 +0100" BODY[HEADER]<0> '


def test_no_keyword_or_text_is_taken_for_an_item():
    replies = [(FETCH + b"{5}", b"UID 7"), b" RFC822.SIZE 30)", FETCH + b'"UID \\"8\\"")']
    flags = frozenset([b"[todo", b"uid", b"9", b"\\seen"])
    assert list(read_fetch(replies)) == [
        Fetched(4, 30, 86_400, flags, {b"HEADER": b"UID 7"}),
        Fetched(4, 0, 86_400, flags, {b"HEADER": b'UID "8"'}),
    ]


def test_a_reply_that_was_cut_short_gives_nothing():
    assert list(read_fetch([(FETCH + b"{500}", b"Subj")])) == []


def test_only_uids_that_were_asked_about_count_as_vanished():
    assert read_vanished([b"(EARLIER) 1:5,9,30:12", b"7"], range(4, 14)) == 5


def test_damaged_replies_raise_nothing_but_value_error():
    chance, read = random.Random(1), 0
    lines = [
        FETCH + b'"x")',
        b'(\\Junk) "/" "a b"',
        b"a (UIDNEXT 1 MESSAGES 0 UIDVALIDITY 1)",
        b"(EARLIER) 1:5",
    ]
    for _ in range(3_000):
        line = bytearray(chance.choice(lines))
        at = chance.randrange(len(line))
        line[at : at + chance.randrange(3)] = bytes(
            chance.choices(b'()[]{}"\\ :,-90\xff', k=chance.randrange(4))
        )
        with suppress(ValueError):
            read += len(
                [found for reader in (read_fetch, read_list, read_status) for found in reader([bytes(line)])]
            )
            read_vanished([bytes(line)], range(9))
    assert read > 2_000
