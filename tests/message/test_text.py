import random

import pytest

from milterd.message.text import fold
from milterd.message.transfer import decode_text


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("  Two\r\n\tWORDS ", "two words"),
        ("ＦＲＥＥ\u3000ｇｉｆｔ", "free gift"),
        ("𝐅𝐫𝐞𝐞 ɢɪꜰᴛ", "free gift"),
        ("fr\u200bee \u200c gi\xadft", "free gift"),
        ("f\u0336r\u0336e\u0336e\u0336", "free"),
        ("РауРаl ассоunt", "paypal account"),
        ("🅵🆁🅴🅴\u3164g\x01ıft", "free gift"),
        ("wіппеr", "winner"),
        ("ΒΟΝUS", "bonus"),
        ("выигpыш", "выигрыш"),
        ("Ваша КАРТА, IT-отдел", "ваша карта, it-отдел"),
        ("Gru\u0308ße", "grüsse"),
        ("it’s “free”\xa0— now", 'it\'s "free" - now'),
        ("免费\n领取", "免费领取"),
    ],
)
def test_text_is_folded_to_what_a_reader_takes_it_for(written, seen):
    assert fold(written) == seen


@pytest.mark.parametrize(
    ("text", "traits"),
    [
        ("pаypal", {"look-alikes"}),
        ("pay\u200bpal", {"invisible-characters"}),
        ("Zeilen\xadumbruch, привет 👨\u200d👩", set()),
    ],
)
def test_disguises_are_noted_and_honest_text_is_not(text, traits):
    found = set()
    fold(text, found)
    assert found == traits


def test_a_long_text_folds_as_its_words_do():
    chance = random.Random(0)
    words = ["Plain", "É", "Дом", "a\u200bb", "x’y", "\u200b", "ﬁn", "A\x1cB", "\0"]
    for size in (10, 300, 40_000):
        chosen = chance.choices(words, k=size)
        text = "".join(word + chance.choice([" ", "\n", " \r\n\t", "\xa0 "]) for word in chosen)
        assert fold(text) == " ".join(filter(None, map(fold, chosen)))


@pytest.mark.parametrize(
    ("data", "label", "text"),
    [
        (b"\x80 5", "ISO-8859-1", "€ 5"),
        ("镕".encode("gbk"), "gb2312", "镕"),
        ("é".encode(), "", "é"),
        ("é".encode(), "rot13", "é"),
        ("당첨".encode("iso2022_kr"), "ISO-2022-KR", "당첨"),
        (b"plain", "iso-2022-cn", "plain"),
        ("hi".encode("utf-16"), "utf-16", "hi"),
        (b"a\xffb", "utf-8", "a\ufffdb"),
    ],
)
def test_charset_labels_mean_what_they_do_in_a_browser(data, label, text):
    assert decode_text(data, label) == text
