from dataclasses import replace

import pytest

from milterd.checks import NO_RESULTS, Result, Results
from milterd.config.rules import RuleSettings
from milterd.errors import ConfigError
from milterd.filter import Filter, Label, Outcome
from tests.rigs.mail import stream

MAIL = [(label, raw + b"act now\n" * label) for label, raw in stream(90)]
PROBE = stream(2, seed=5)[1][1] + b"act now\n"


@pytest.fixture
def site(sqlite_config, tmp_path):
    (tmp_path / "rules").mkdir()
    with Filter.open(
        replace(sqlite_config, rules=RuleSettings(tmp_path / "rules", bundled=False))
    ) as spam_filter:
        spam_filter.train(MAIL)
        yield spam_filter


def write_rule(spam_filter, phrases):
    (spam_filter.config.rules.directory / "site.toml").write_text(
        f'[[rule]]\nname = "urgent"\nphrases = {phrases}'
    )
    assert spam_filter.reload_rules()


def counts(spam_filter):
    return spam_filter.rule_worth()[0][1:5]


def test_a_new_rule_starts_neutral_and_is_counted_from_then_on(site):
    before = site.score(PROBE)
    write_rule(site, ["act now"])
    assert site.explain(PROBE).rules == ["urgent"]
    assert site.score(PROBE) == before
    site.learn(PROBE, Label.SPAM)
    assert counts(site) == (1, 0, 1, 0)


def test_training_again_fills_in_a_new_rule_and_doubles_nothing(site):
    without_phrase, with_phrase = site.score(MAIL[1][1]), site.score(PROBE)
    write_rule(site, ["act now"])
    assert site.train(MAIL) == {Outcome.UPDATED: 90}
    assert site.train(MAIL) == {Outcome.KNOWN: 90}
    assert counts(site) == (30, 0, 30, 60)
    assert site.score(MAIL[1][1]) == without_phrase
    assert site.score(PROBE).log_odds > with_phrase.log_odds


def test_an_edited_rule_does_not_inherit_counts(site):
    write_rule(site, ["act now"])
    site.train(MAIL)
    write_rule(site, ["act at once"])
    assert counts(site) == (0, 0, 0, 0)


def test_broken_rules_leave_the_old_set_in_force(site):
    write_rule(site, ["act now"])
    with pytest.raises(ConfigError, match=r"site\.toml"):
        write_rule(site, "[")
    assert not site.reload_rules()
    assert site.explain(PROBE).rules == ["urgent"]


def test_a_dkim_result_seen_only_on_corrections_is_no_evidence(site):
    for _, raw in stream(9, seed=6):
        site.learn(site.read(raw, Results(dkim=Result("none"))), Label.SPAM)
    results = (NO_RESULTS, Results(dkim=Result("none")), Results(dkim=Result("temperror")))
    assert len({site.score(site.read(PROBE, result)).log_odds for result in results}) == 1
