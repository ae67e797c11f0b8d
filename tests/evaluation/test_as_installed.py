"""`evaluate --as-installed`: the filter hears only what the learner finds in a simulated mailbox."""

import json
from collections import Counter

import pytest

from benchmarks.generate import generate, write_corpus
from milterd.classifier import Label
from milterd.config import Config
from milterd.evaluation.as_installed import MESSAGES_A_DAY, Installation
from milterd.evaluation.corpus import indexed
from milterd.evaluation.replay import Protocol, replay
from milterd.filter import Filter, Origin

START, DAYS = 100, 6


@pytest.fixture
def corpus(tmp_path):
    write_corpus(tmp_path / "corpus", generate("small", START + DAYS * MESSAGES_A_DAY))
    return indexed(tmp_path / "corpus")


@pytest.fixture
def told(monkeypatch):
    """How many labels the filter was given, by origin and label; and observations, by origin."""
    counts, learn, observe = Counter(), Filter.learn, Filter.observe

    def learning(filter, mail, label, user=None, origin=Origin.TRAINING):
        counts[origin, label] += 1
        return learn(filter, mail, label, user, origin)

    def observing(filter, mail, user, behaviour, origin):
        counts[origin] += 1
        return observe(filter, mail, user, behaviour, origin)

    monkeypatch.setattr(Filter, "learn", learning)
    monkeypatch.setattr(Filter, "observe", observing)
    return counts


def run(corpus, habits="typical", *, empty_junk=False):
    protocol = Protocol(installation=Installation(habits, START, empty_junk))
    return replay(Config(), corpus, protocol, worst=1, skip=pytest.fail)


def test_the_start_is_a_sample_and_later_mail_is_observed_after_two_days(corpus, told):
    result = run(corpus)
    spam = sum(example.label is Label.SPAM for example in corpus.examples[:START])
    assert result.positions == list(range(START, len(corpus.examples)))
    assert (told[Origin.SAMPLE, Label.SPAM], told[Origin.SAMPLE]) == (spam, START - spam)
    assert (DAYS - 3) * MESSAGES_A_DAY < told[Origin.SETTLED] <= (DAYS - 2) * MESSAGES_A_DAY
    assert not any(told[Origin.TRAINING, label] for label in Label)


def test_with_an_empty_junk_folder_a_diligent_users_moves_are_the_only_spam_labels(corpus, told):
    result = run(corpus, "diligent", empty_junk=True)
    missed = (result.is_spam & ~result.flagged)[:-MESSAGES_A_DAY].sum()
    assert told[Origin.SAMPLE, Label.SPAM] == 0
    assert 0 < missed <= told[Origin.CORRECTION, Label.SPAM] <= missed + 2  # and a slip or two


def test_the_same_run_gives_the_same_scores(corpus):
    assert run(corpus).log_odds.tolist() == pytest.approx(run(corpus).log_odds.tolist())


def test_the_command_says_which_kind_of_run_it_shows(corpus, command):
    result = json.loads(command("evaluate", "corpus", "--as-installed", "--habits", "lazy", "--json").stdout)
    assert result["as_installed"]
    assert "lazy" in result["protocol"]
    assert result["spam_missed"] == pytest.approx(1 - result["recall"])
    assert "told every label" in command("evaluate", "corpus").stdout
