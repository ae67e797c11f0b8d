import random

import numpy as np
import pytest
from sklearn.naive_bayes import BernoulliNB

from benchmarks.generate import generate
from milterd.classifier import Label
from milterd.config import Config, load_config
from milterd.errors import MilterdError
from milterd.evaluation.corpus import Corpus, CorpusEntry
from milterd.evaluation.replay import Protocol, replay
from milterd.evaluation.summary import Summary
from milterd.filter import Filter
from milterd.message.sources import Mail

PHRASES = ["nigerian prince", "congratulations", "wire transfer", "agenda", "invoice"]
PROTOCOLS = [Protocol(), Protocol(hold_out=0.5), Protocol(folds=3)]


def corpus_of(mail):
    examples = [CorpusEntry(Label(spam), lambda m=Mail(str(n), raw): m) for n, (spam, raw) in enumerate(mail)]  # noqa: B008
    return Corpus("test", examples)


def run(mail, protocol=PROTOCOLS[0], config=None, worst=3):
    return replay(config or Config(), corpus_of(mail), protocol, worst=worst, skip=pytest.fail)


def test_each_message_is_scored_as_the_filter_would_and_only_then_learned():
    mail, expected = list(generate("small", 60)), []
    with Filter.scratch(Config()) as filter:
        for is_spam, raw in mail:
            expected.append(filter.score(raw).log_odds)
            filter.learn(raw, Label(is_spam))
    assert run(mail).log_odds.tolist() == expected


def test_the_figures_after_the_warm_up_leave_out_the_first_500_messages():
    result = run(list(generate("small", 600)))
    later = Summary.of(result, 0.01).after_warm_up
    is_spam, flagged = result.is_spam[500:], result.flagged[500:]
    assert (later.ham_flagged, later.spam_missed) == (flagged[~is_spam].mean(), (~flagged[is_spam]).mean())


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=str)
def test_true_labels_are_learned_and_random_ones_are_not(protocol):
    mail, chance = list(generate("small", 700)), random.Random(1)
    assert Summary.of(run(mail[:300], protocol), 0.01).one_minus_roca_percent < 5
    shuffled = [(chance.random() < 0.5, raw) for _, raw in mail]
    assert Summary.of(run(shuffled, protocol), 0.01).one_minus_roca_percent == pytest.approx(50, abs=7)


@pytest.fixture
def phrase_mail(tmp_path):
    """A textbook configuration of five rules; which rules each message has; its label; and the mail."""
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/test.toml").write_text(
        "".join(f'[[rule]]\nname = "rule-{n}"\nphrases = ["{phrase}"]\n' for n, phrase in enumerate(PHRASES))
    )
    (tmp_path / "milterd.toml").write_text(
        '[rules]\ndirectory = "rules"\nbundled = false\n[features]\nsources = ["rules"]\n'
        '[bayes]\nmethod = "textbook"\n'
    )
    chance = np.random.default_rng(0)
    is_spam = np.append([True, False], chance.random(118) < 0.3)
    rates = np.where(is_spam[:, None], [0.7, 0.8, 0.4, 0.1, 0.3], [0.05, 0.2, 0.1, 0.6, 0.3])
    present = chance.random(rates.shape) < rates
    mail = [
        (bool(spam), f"Subject: {n}\n\n{', '.join(np.array(PHRASES)[row])}.\n".encode())
        for n, (spam, row) in enumerate(zip(is_spam, present, strict=True))
    ]
    return load_config(tmp_path / "milterd.toml"), present, is_spam, mail


def bernoulli_log_odds(present, is_spam, train, test):
    ham, spam = BernoulliNB(alpha=1).fit(present[train], is_spam[train]).predict_log_proba(present[test]).T
    return spam - ham


def test_textbook_on_rules_is_bernoulli_naive_bayes_at_every_step(phrase_mail):
    config, present, is_spam, mail = phrase_mail
    expected = [bernoulli_log_odds(present, is_spam, range(n), [n])[0] for n in range(2, len(mail))]
    assert run(mail, config=config).log_odds[2:] == pytest.approx(expected)


@pytest.mark.parametrize("protocol", PROTOCOLS[1:], ids=str)
def test_textbook_on_rules_is_bernoulli_naive_bayes_on_mail_held_out(phrase_mail, protocol):
    config, present, is_spam, mail = phrase_mail
    result = run(mail, protocol, config)
    scores = dict(zip(result.positions, result.log_odds, strict=True))
    for train, test in protocol.rounds(corpus_of(mail)):
        assert [scores[n] for n in test] == pytest.approx(bernoulli_log_odds(present, is_spam, train, test))


def test_folds_share_out_each_class_evenly_and_hold_out_takes_the_newest():
    corpus = corpus_of([(n % 4 == 0, b"") for n in range(16)])
    rounds = list(Protocol(folds=4).rounds(corpus))
    assert sorted(n for _, test in rounds for n in test) == list(range(16))
    for train, test in rounds:
        assert sorted([*train, *test]) == list(range(16))
        assert sorted(n % 4 == 0 for n in test) == [False, False, False, True]
    assert list(Protocol(hold_out=0.25).rounds(corpus)) == [(range(12), range(12, 16))]


@pytest.mark.parametrize(
    ("protocol", "cause"),
    [
        (Protocol(hold_out=0.2), "held out has no spam"),
        (Protocol(hold_out=0.9), "trained on has no ham"),
        (Protocol(folds=3), "2 spam cannot fill 3 folds"),
    ],
)
def test_a_split_that_leaves_a_class_out_is_refused(protocol, cause):
    with pytest.raises(MilterdError, match=cause):
        run([(n < 2, b"Subject: x\n\n") for n in range(10)], protocol)


def test_the_worst_mistakes_are_the_surest_with_their_reasons_from_before_learning(phrase_mail):
    config, _, is_spam, mail = phrase_mail
    result = run(mail, config=config)
    missed = sorted(np.flatnonzero(is_spam & ~result.flagged), key=lambda n: result.log_odds[n])
    named = [mistake for mistake in result.mistakes if mistake.label == "spam"]
    assert [mistake.name for mistake in named] == [str(n) for n in missed[:3]]
    with Filter.scratch(config) as filter:
        filter.train((Label(spam), raw) for spam, raw in mail[: missed[0]])
        assert named[0].reasons == filter.explain(mail[missed[0]][1]).reasons
    assert run(mail, config=config, worst=0).mistakes == []
