import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import re2

from milterd.checks import NO_RESULTS, Result, Results
from milterd.config.rules import RuleSettings
from milterd.errors import MilterdError
from milterd.features.rules import load_rules
from milterd.message.read import read_message

UNSIGNED = Results(dkim=Result("none"))


@pytest.fixture
def load(tmp_path):
    def load(**conditions):
        tables = (f'[[rule]]\nname = "{name}"\n{keys}\n' for name, keys in conditions.items())
        (tmp_path / "site.toml").write_text("".join(tables))
        return load_rules(RuleSettings(tmp_path, bundled=False))

    return load


def fired(rules, text="", headers="Subject: -", dkim=UNSIGNED):
    return {rule.name for rule in rules.match(read_message(f"{headers}\n\n{text}".encode()), dkim)}


def fired_by_html(rules, html):
    return fired(rules, html, "Content-Type: text/html")


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("Nigerian Prince", "NIGERIAN\n   prince"),
        ("Nigerian Prince", "I am a (Nigerian-Prince)."),
        ("Nigerian Prince", "«Nigerian» — Prince…"),
        ("Nigerian Prince", "🎉Nigerian 👑 Prince🎉"),
        ("Nigerian Prince", "Ｎｉｇｅｒｉａｎ Рrin\u200bce"),
        ("Congratulations!", "congratulations, Ann"),
        ("you've won", "You’ve won"),
        ("you’ve won", "youve won"),
        ("e-mail list", "email list"),
        ("100% free", "100 % FREE"),
        ("$$$", "earn$$$now"),
        ("c++", "in C++."),
        ("!!!", "wow!!!"),
        ("Größter Gewinn", "GRÖSSTER GEWINN"),
        ("вы выиграли", "Ура, ВЫ ВЫИГРАЛИ!"),
        ("κερδίσατε δώρος", "ΚΕΡΔΊΣΑΤΕ ΔΏΡΟΣ"),
        ("لقد ربحت", "مبروك،لقد ربحت؟"),
        ("आप जीते", "बधाई आप जीते।"),
        ("恭喜中奖", "您好恭喜\n中奖了"),
        ("当選おめでとう", "ご当選おめでとうございます"),
        ("당첨을 축하", "당첨을 축하합니다"),
        ("รางวัล", "คุณได้รับรางวัลใหญ่"),
        ("viagra", "免费viagra试用"),
    ],
)
def test_a_phrase_is_found_in_the_text_and_in_the_subject(load, phrase, text):
    rules = load(r=f"phrases = {json.dumps([phrase], ensure_ascii=False)}")
    assert fired(rules, text) == {"r"}
    assert fired(rules, headers="Subject: " + text.replace("\n", "\n ")) == {"r"}


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("Nigerian Prince", "Nigerian Princess"),
        ("Nigerian Prince", "Nigerian or Prince"),
        ("no one", "noone"),
        ("ber", "über"),
        ("caf", "café"),
        ("приз", "сюрприз призы"),
        ("जीत", "जीते"),
        ("100% free", "100 free"),
        ("c++", "c"),
        ("a.b", "axb"),
    ],
)
def test_a_phrase_is_not_found_in_other_words(load, phrase, text):
    assert fired(load(r=f'phrases = "{phrase}"'), text) == set()


def test_a_phrase_does_not_run_from_the_subject_into_the_text(load):
    assert fired(load(r='phrases = "free money"'), "money", "Subject: free") == set()


def test_any_phrase_finds_itself(load):
    chance = random.Random(5)
    alphabet = [chr(code) for code in range(0x21, 0x7F)] + list("    éßЖς中あก«—€×·¿🎉؟।")
    phrases = ["".join(chance.choices(alphabet, k=chance.randint(1, 8))) for _ in range(500)]
    phrases = [phrase for phrase in phrases if phrase.strip()]
    rules = load(**{f"r{n}": f"phrases = {json.dumps(p, ensure_ascii=False)}" for n, p in enumerate(phrases)})
    for number, phrase in enumerate(phrases):
        assert f"r{number}" in fired(rules, phrase), phrase
        assert f"r{number}" in fired(rules, f"x {phrase} y"), phrase


def test_each_pattern_looks_only_where_it_is_told(load):
    rules = load(text="text = '^Win'", subject="subject = '^win'", header="header.X-Mailer = '^win'")
    assert fired(rules, "WIN") == {"text"}
    assert fired(rules, headers="Subject: WIN") == {"subject"}
    assert fired(rules, headers="x-mailer: mutt\nX-MAILER: WIN") == {"header"}


def test_every_key_must_hold_and_any_item_of_a_list(load):
    rules = load(r="phrases = ['a', 'b']\nheader.From = 'ann'\nheader.To = 'bob'")
    assert fired(rules, "b", "From: ann\nTo: bob") == {"r"}
    assert fired(rules, "b", "From: ann\nTo: eve") == set()
    assert fired(rules, "c", "From: ann\nTo: bob") == set()


def test_headers_present_and_absent(load):
    rules = load(there="header_present = ['To', 'Cc:']", missing="header_absent = ['To', 'Cc']")
    assert fired(rules, headers="CC:") == {"there"}
    assert fired(rules, headers="From: ann") == {"missing"}


@pytest.mark.parametrize(
    ("domain", "host", "expected"),
    [
        ("Example.co.uk", "www.example.co.uk", True),
        ("example.co.uk", "example.co.uk.thief.example", False),
        ("example.co.uk", "notexample.co.uk", False),
        ("example.co.uk", "co.uk", False),
        ("bücher.example", "xn--bcher-kva.example", True),
        ("xn--bcher-kva.example", "www.bücher.example", True),
    ],
)
def test_a_domain_covers_its_subdomains_in_either_spelling(load, domain, host, expected):
    assert bool(fired(load(r=f"link_domain = '{domain}'"), f"http://{host}/")) == expected


def test_link_keys_must_hold_for_one_and_the_same_link(load):
    rules = load(r="link_domain = 'a.example'\nlink_path = '^/login$'\nlink_text = 'sign in'")
    other = '<a href="http://b.example/login">Sign in</a>'
    assert fired_by_html(rules, other + '<a href="http://a.example/">Sign in</a>') == set()
    assert fired_by_html(rules, other + '<a href="http://a.example/login?x">Sign in</a>') == {"r"}


def test_a_pattern_does_not_run_from_one_link_into_the_next(load):
    assert fired(load(r="link_host = ['a[^x]+b', 'b[^x]+a']"), "http://a.org http://b.org") == set()


def test_attachment_keys_must_hold_for_one_and_the_same_attachment(load):
    rules = load(r="attachment_name = '[.]pdf$'\nattachment_type = 'octet'")
    head, part = (
        "Content-Type: multipart/mixed; boundary=b",
        "--b\nContent-Type: application/{}; name={}\n\nx\n",
    )
    assert fired(rules, part.format("pdf", "a.pdf") + part.format("octet-stream", "b.bin"), head) == set()
    assert fired(rules, part.format("octet-stream", "a.pdf"), head) == {"r"}


def test_bounds_include_their_ends(load):
    rules = load(
        links="min_links = 2\nmax_links = 3",
        bare="max_links = 0\nmin_characters = 1",
        blank="max_characters = 0",
    )
    assert [fired(rules, "www.a.org " * n) for n in range(5)] == [
        {"blank"},
        set(),
        {"links"},
        {"links"},
        set(),
    ]
    assert fired(rules, "a") == {"bare"}


def test_any_tangle_of_all_any_and_none_agrees_with_plain_logic(load):
    chance = random.Random(3)
    words = ["a", "b", "c", "d", "e"]
    logic = {}
    for number in range(60):
        keys = chance.sample(["all", "any", "none"], chance.randint(1, 2))
        logic[f"r{number}"] = {key: chance.sample([*words, *logic], chance.randint(1, 2)) for key in keys}
    tables = {word: f"phrases = '{word}'" for word in words}
    tables |= {name: "\n".join(f"{k} = {v}" for k, v in keys.items()) for name, keys in logic.items()}
    rules = load(**dict(chance.sample(list(tables.items()), len(tables))))
    for present in range(32):
        expected = {word for bit, word in enumerate(words) if present >> bit & 1}
        text = " ".join(expected)
        for name, keys in logic.items():
            needs_any = "any" not in keys or expected & set(keys["any"])
            if (
                needs_any
                and expected >= set(keys.get("all", ()))
                and not expected & set(keys.get("none", ()))
            ):
                expected.add(name)
        assert fired(rules, text) == expected


def test_dkim_rules_and_those_built_on_them_are_silent_on_unverified_mail(load):
    rules = load(
        unsigned="dkim = 'none'",
        unaligned="dkim_aligned = false",
        bank="dkim_domain = 'bank.example'",
        stranger="none = 'bank'",
    )
    assert all(rule.needs == {"dkim"} for rule in rules.rules)
    assert fired(rules, dkim=NO_RESULTS) == set()
    assert fired(rules, dkim=UNSIGNED) == {"unsigned", "unaligned", "stranger"}
    assert fired(rules, dkim=Results(dkim=Result("pass", "mail.bank.example", aligned=True))) == {"bank"}


def test_a_pattern_that_would_backtrack_for_ever_finishes(load):
    rules = load(r="text = '^(a+)+$'")
    assert fired(rules, "a" * 50_000 + "b") == set()
    assert fired(rules, "a" * 50_000) == {"r"}


def test_a_set_that_gives_up_is_an_error_and_not_a_clean_message(load, monkeypatch):
    rules = load(r="phrases = 'a'")
    monkeypatch.setattr(re2.Set, "Match", lambda *_: None)
    with pytest.raises(MilterdError, match="out of memory"):
        fired(rules, "a")


def test_matching_goes_on_when_the_automaton_outgrows_its_memory(load, monkeypatch):
    monkeypatch.setattr("milterd.features.rules.patterns._MEMORY", 200_000)
    noise = "".join(random.Random(1).choices("ab", k=100_000))
    assert fired(load(costly="text = 'a[ab]{30}c'", last="phrases = 'the end'"), f"{noise} the end") == {
        "last"
    }


def test_threads_share_a_thousand_rules(load):
    rules = load(**{f"r{n}": f"phrases = 'word {n}'" for n in range(1000)})
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: fired(rules, f"word {n}"), range(1000))) == [
            {f"r{n}"} for n in range(1000)
        ]


def test_the_anchors_of_a_whole_text_hold_for_each_link(load):
    rules = load(**{name: rf"link_host = '\A{name}\.example\z'" for name in "abc"}, d=r"text = '\Q\A\E\\z'")
    assert fired(rules, r"http://a.example http://b.example http://xc.example \a\z") == {"a", "b", "d"}


def test_a_link_that_shows_its_own_host_in_the_other_spelling_does_not_mislead(load):
    rules, link = load(r="traits = 'misleading-link'"), '<a href="http://{}.de/">www.bücher.de</a>'
    assert fired_by_html(rules, link.format("xn--bcher-kva")) == set()
    assert fired_by_html(rules, link.format("bucher")) == {"r"}
