import dataclasses
import re
from pathlib import Path

import pytest

from milterd.checks import NO_RESULTS
from milterd.config.rules import RuleSettings
from milterd.errors import ConfigError
from milterd.features.rules import load_rules, rule_files_state
from milterd.features.rules.disguises import DISGUISES
from milterd.features.rules.language import Definition, Example
from milterd.message.read import TRAITS, read_message

MANUAL = Path(__file__).parents[3] / "docs" / "rules.md"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "site.toml").write_bytes(text.encode())
        return load_rules(RuleSettings(tmp_path))

    return load


def fired(rules, text):
    return {rule.name for rule in rules.match(read_message(f"\n{text}".encode()), NO_RESULTS)}


def fingerprint(rules, name):
    return next(rule.fingerprint for rule in rules.rules if rule.name == name)


def test_at_least_sixty_rules_are_bundled_each_described_and_with_both_kinds_of_example():
    rules = load_rules(RuleSettings()).rules
    assert len({rule.fingerprint for rule in rules}) == len(rules) >= 60
    for rule in rules:
        assert all((rule.description, rule.definition.fires_on, rule.definition.not_on)), rule.name


def test_a_site_rule_replaces_the_bundled_one_also_for_rules_built_on_it(load):
    rules = load('[[rule]]\nname = "millions"\nphrases = ["a fortune"]')
    assert "millions" not in fired(rules, "$9 million")
    assert {"millions", "fortune-on-offer"} <= fired(rules, "a fortune for the next of kin")


def test_a_disabled_rule_is_no_feature_but_others_still_build_on_it(load):
    rules = load('[[rule]]\nname = "Millions"\nenabled = false')
    assert "millions" not in {rule.name for rule in rules.rules}
    assert fired(rules, "$9 million for the next of kin") & {"millions", "fortune-on-offer"} == {
        "fortune-on-offer"
    }


def test_the_fingerprint_follows_the_meaning_and_nothing_else(load):
    def of(keys):
        return fingerprint(load(f'[[rule]]\nname = "r"\n{keys}'), "r")

    first = of('phrases = ["a", "b"]\nmax_links = 0')
    assert first == 6473246003954459748  # stores hold it
    assert of('max_links = 0\nphrases = ["B", "a"]\ndescription = "x"\nfires_on = ["a"]') == first
    assert of('phrases = ["a", "c"]\nmax_links = 0') != first
    assert of('phrases = ["a", "b"]') != first


def test_editing_a_rule_changes_the_fingerprint_of_those_built_on_it(load):
    before, after = load(""), load('[[rule]]\nname = "millions"\nphrases = ["a fortune"]')
    assert fingerprint(before, "fortune-on-offer") != fingerprint(after, "fortune-on-offer")
    assert fingerprint(before, "advance-fee") == fingerprint(after, "advance-fee")


def test_a_file_as_people_save_it_gives_the_same_rules(load):
    clean = load('[[rule]]\nname = "r"\nphrases = ["a b"]\n')
    assert load('\ufeff\r\n[[Rule]]  \r\nName = " r " \r\n\r\nPHRASES = " A  b "\r\n').rules == clean.rules


def test_only_visible_toml_files_are_read(tmp_path):
    for name in (".#site.toml", "site.toml~", "README"):
        (tmp_path / name).write_text("not TOML")
    (tmp_path / "Règles du site.TOML").write_text('[[rule]]\nname = "r"\nphrases = ["a"]')
    assert [rule.name for rule in load_rules(RuleSettings(tmp_path, bundled=False)).rules] == ["r"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('phrase = ["a"]', 'unknown key "phrase"; did you mean "phrases"?'),
        ("score = 5", 'unknown key "score"; a rule has no score'),
        ("regex = 'a'", 'a pattern goes in "text"'),
        ("header.X-Spam-Flag = 'yes'", 'rules never see "X-Spam-Flag"'),
        ("header_absent = 'Return-Path'", 'rules never see "Return-Path"'),
        ("", "it has no condition"),
        ("enabled = false", "no such rule to disable"),
        ("phrases = []\nmin_links = 1", "phrases is empty"),
        ('phrases = [" "]', "a phrase is empty"),
        ("phrases = [1]", "expected a quoted string"),
        ("header.From = []", "a pattern is empty"),
        ("text = '(a'", "'(a' is not a valid pattern: missing )"),
        ("text = 'a|'", "matches any text"),
        (r"text = '(a)\1'", "a backreference, which cannot be matched in linear time"),
        ("subject = 'a(?!b)'", "a look-ahead or look-behind, which cannot be matched in linear time"),
        ("header.From = '(?<=a)b'", "a look-ahead or look-behind"),
        ("text = 'a++'", "possessive"),
        (r'text = "\bwin"', "single quotes"),
        ("text = 'größte'", '"ß" is read as "ss"'),
        ("link_domain = 'http://example.org/'", "is not a domain"),
        ("header_absent = 'Reply To'", "is not the name of a header"),
        ("traits = 'hiden-text'", 'did you mean "hidden-text"?'),
        ("dkim = 'passed'", 'did you mean "pass"?'),
        ("any = ['milions']", 'there is no rule "milions"; did you mean "millions"?'),
        ("none = ['r']", "it depends on itself: r -> r"),
        ("min_links = 3\nmax_links = 2", "could never fire"),
        ("phrases = 'a'\nfires_on = [{ subjet = 'a' }]", 'did you mean "subject"?'),
    ],
)
def test_a_mistake_names_the_file_the_line_the_rule_and_the_cause(load, tmp_path, keys, cause):
    with pytest.raises(ConfigError) as error:
        load(f'# ours\n[[rule]]\nname = "r"\n{keys}')
    assert str(error.value).startswith(f'{tmp_path / "site.toml"}:2: rule "r": ')
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[rule]]\nphrases = "a"', '"name" is missing'),
        ('[rule]\nname = "r"', "starts with the line [[rule]]"),
        ('[[rules]]\nname = "r"', "starts with the line [[rule]]"),
        ('[[rule]]\nname = "r', "Unterminated string"),
        ('[[rule]]\nname = "r"\nphrases = "a"\n' * 2, "the name is taken by"),
    ],
)
def test_a_malformed_file_is_named(load, text, cause):
    with pytest.raises(ConfigError, match=rf"site\.toml.*{re.escape(cause)}"):
        load(text)


def test_a_missing_directory_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="typo: cannot read the rules directory"):
        load_rules(RuleSettings(tmp_path / "typo"))


def test_the_state_changes_with_each_change_to_the_files(tmp_path):
    folder = tmp_path / "rules"
    settings, file = RuleSettings(folder), folder / "site.toml"
    for change in (folder.mkdir, file.touch, lambda: file.write_text("#"), file.unlink, folder.rmdir):
        before = rule_files_state(settings)
        assert rule_files_state(settings) == before
        change()
        assert rule_files_state(settings) != before


def test_the_manual_names_every_key_and_trait():
    keys = [
        field.name for kind in (Definition, Example) for field in dataclasses.fields(kind) if field.metadata
    ]
    manual = MANUAL.read_text()
    assert [word for word in (*keys, *TRAITS, *DISGUISES) if not re.search(f"`{word}[`.]", manual)] == []


def test_the_manuals_rules_load(load):
    blocks = re.findall(r"```toml\n(\[\[rule.*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(blocks) >= 2
    for block in blocks:
        assert load(block).rules != load("").rules
