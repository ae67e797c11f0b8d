"""What a user did with a message, and what the model thinks of it, decide its label together."""

import random
from dataclasses import replace

import pytest

from milterd.classifier.lesson import UNIT
from milterd.config.scoring import BayesSettings
from milterd.filter import Behaviour, Filter, Label, Origin
from tests.rigs.mail import campaign, message, stream

A, B = "a@example.org", "b@example.org"
MAIL = stream(900, seed=11)

LOTTERY = message(
    "Dear friend, you have won 2.5 million dollars in our lottery. To claim the funds, kindly send your "
    "full name, address and bank account details to my private email. God bless you.",
    "Congratulations, you are a winner",
)
RECEIPT = message(
    "Hi Sam, thanks for your order. We have received your payment and will let you know when it ships. "
    "View your receipt in your account. If you have any questions, just reply to this email.",
    "Your order is confirmed",
)


def observed(spam_filter, raw, behaviour, user=A):
    spam_filter.observe(raw, user, behaviour)
    return spam_filter.lesson(spam_filter.read(raw).identity, user)


def scored_near(spam_filter, log_odds):
    return min((raw for _, raw in MAIL), key=lambda raw: abs(spam_filter.score(raw, A).log_odds - log_odds))


def test_an_answer_makes_doubtful_mail_good(trained):
    doubtful = scored_near(trained, 1)
    assert observed(trained, doubtful, Behaviour.ANSWERED).label is Label.HAM
    assert trained.score(doubtful, A).probability < 0.1


def test_sure_spam_that_was_only_read_does_not_become_good(trained):
    spam = scored_near(trained, 8)
    lesson = observed(trained, spam, Behaviour.READ)
    assert (lesson.label, lesson.site_weight, lesson.personal_weight) == (Label.SPAM, 0, 0)


def test_mail_that_was_deleted_unread_is_no_evidence_of_good_mail(trained):
    lesson = observed(trained, scored_near(trained, -2), Behaviour.DELETED_UNREAD)
    assert (lesson.site_weight, lesson.personal_weight) == (0, 0)


def test_a_diligent_users_silence_says_more_than_a_lazy_ones(trained):
    for label, raw in stream(150, seed=12):
        if label:
            trained.learn(raw, label, A, Origin.CORRECTION)
            trained.observe(raw, B, Behaviour.READ)
    diligent, lazy = (observed(trained, campaign(user[0]), Behaviour.READ, user) for user in (A, B))
    of_ham = [
        lesson.belief if lesson.label is Label.HAM else UNIT - lesson.belief for lesson in (diligent, lazy)
    ]
    assert of_ham[0] > of_ham[1] + UNIT / 5


def live(spam_filter, users):
    """Each user rescues good mail and moves half of the missed spam. A hostile one only junks good mail."""
    chance, wrong = random.Random(0), []
    for label, raw in MAIL:
        for user in users:
            flagged = spam_filter.score(raw, user).flagged
            if user == A:
                wrong.append((label, flagged != label))
            if flagged and not label and user != "hostile":
                spam_filter.learn(raw, Label.HAM, user, Origin.CORRECTION)
            elif flagged:
                spam_filter.observe(raw, user, Behaviour.LEFT_IN_JUNK)
            elif not label if user == "hostile" else label and chance.random() < 0.5:
                spam_filter.learn(raw, Label.SPAM, user, Origin.CORRECTION)
            else:
                spam_filter.observe(raw, user, Behaviour.UNREAD if label else Behaviour.READ)
    return [sum(is_wrong for kind, is_wrong in wrong[-300:] if kind is label) for label in Label]


def first_day(config, ham=100):
    spam_filter = Filter.scratch(config)
    for raw in [raw for label, raw in stream(150) if not label][:ham]:
        spam_filter.observe(raw, A, Behaviour.READ, Origin.SAMPLE)
    return spam_filter


def test_a_site_with_no_junk_learns_from_one_user_and_a_hostile_one_changes_little(sqlite_config):
    with first_day(sqlite_config) as alone, first_day(sqlite_config) as beside:
        (ham_flagged, spam_missed), with_hostile = live(alone, [A]), live(beside, [A, "hostile"])
    assert ham_flagged == with_hostile[0] == 0
    assert spam_missed <= 20  # of the last 100; the two classes overlap
    assert with_hostile[1] <= spam_missed + 3


def test_on_the_first_day_the_starter_catches_spam_and_passes_a_receipt(sqlite_config):
    with first_day(sqlite_config) as spam_filter:
        assert spam_filter.needs() is None
        assert spam_filter.score(LOTTERY, A).flagged
        assert spam_filter.score(RECEIPT, A).probability < 0.1


@pytest.mark.parametrize(("text", "subject"), [("Hello, are you there?", "Hello"), ("hi", "hi")])
def test_on_the_first_day_a_short_greeting_passes(sqlite_config, text, subject):
    with first_day(sqlite_config) as spam_filter:
        assert not spam_filter.score(message(text, subject), A).flagged


@pytest.mark.parametrize("ham", [0, 2])
def test_the_starter_flags_nothing_until_the_site_has_some_good_mail(sqlite_config, ham):
    with first_day(sqlite_config, ham) as spam_filter:
        assert spam_filter.score(LOTTERY, A).probability < 0.6


def test_without_the_starter_a_site_needs_spam_of_its_own(sqlite_config):
    with first_day(replace(sqlite_config, bayes=BayesSettings(starter=False))) as spam_filter:
        assert "no spam yet" in spam_filter.needs()
        assert spam_filter.score(LOTTERY, A).probability == 0.5
