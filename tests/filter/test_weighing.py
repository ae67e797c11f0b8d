"""A correction sticks, does not spill, and gives one user only a bounded say."""

from dataclasses import replace

import pytest

from milterd.filter import Behaviour, Filter, Label, Origin, Outcome
from tests.rigs.mail import campaign, message, stream

A, B, C, D = (f"{name}@example.org" for name in "abcd")
HAM = [raw for label, raw in stream(450, seed=7) if label is Label.HAM]


def flagged(spam_filter, mail, user):
    return sum(spam_filter.score(raw, user).flagged for raw in mail)


def test_one_move_flags_a_near_copy_for_that_user_alone(trained):
    trained.learn(campaign("promo"), Label.SPAM, A, Origin.CORRECTION)
    assert trained.score(campaign("promo", 1), A).probability >= 0.9
    assert not trained.score(campaign("promo", 1), B).flagged


def test_one_rescue_clears_a_near_copy_that_the_site_is_sure_of(trained):
    for copy in range(20):
        trained.learn(campaign("promo", copy), Label.SPAM)
    trained.learn(campaign("promo", 30), Label.HAM, A, Origin.CORRECTION)
    assert trained.score(campaign("promo", 31), A).probability < 0.5
    assert trained.score(campaign("promo", 31), B).flagged


def test_a_correction_of_a_very_long_message_sticks(trained):
    trained.train([(Label.SPAM, raw) for raw in HAM], A, Origin.CORRECTION)  # uses up their say in the site
    long = campaign("promo") + " ".join(f"word{number}" for number in range(9000)).encode()
    trained.learn(long, Label.SPAM, A, Origin.CORRECTION)
    assert trained.score(long + b" more", A).flagged


def test_a_correction_survives_a_replay(trained):
    trained.learn(HAM[0], Label.SPAM, A, Origin.CORRECTION)
    trained.replay()
    assert trained.score(HAM[0] + b"more", A).flagged


def test_twenty_moves_do_not_spill_onto_good_mail(trained):
    for number, raw in enumerate(HAM[:20]):
        trained.learn(campaign(f"c{number}x") + raw[-100:], Label.SPAM, A, Origin.CORRECTION)
    assert flagged(trained, HAM[20:], A) == 0


def young(config, spam, ham):
    spam_filter = Filter.scratch(config)
    mail = stream(90, seed=5)
    spam_filter.train([one for one in mail if one[0]][:spam] + [one for one in mail if not one[0]][:ham])
    return spam_filter


YOUNG = pytest.mark.parametrize(("spam", "ham"), [(0, 0), (5, 0), (0, 1), (1, 1), (3, 3), (0, 60)])


@YOUNG
def test_on_a_young_store_twenty_moves_stick_and_do_not_spill(sqlite_config, spam, ham):
    with young(sqlite_config, spam, ham) as spam_filter:
        before = flagged(spam_filter, HAM, A)
        for raw in [message("bakobe", ""), *(raw for label, raw in stream(57, seed=6) if label)]:
            spam_filter.learn(raw, Label.SPAM, A, Origin.CORRECTION)
            assert spam_filter.score(raw + b"more", A).flagged
        assert flagged(spam_filter, HAM, A) <= before
        assert flagged(spam_filter, HAM, B) <= before


def test_on_a_new_store_long_mail_is_no_near_copy_of_a_short_spam_that_it_contains(sqlite_config):
    with Filter.scratch(sqlite_config) as spam_filter:
        spam_filter.learn(message("see you soon"), Label.SPAM, A, Origin.CORRECTION)
        assert spam_filter.score(message(HAM[0][-200:] + b"see you soon"), A).probability == 0.5


@YOUNG
@pytest.mark.parametrize("label", Label)
def test_on_a_young_store_a_correction_is_explained_and_can_be_forgotten(sqlite_config, spam, ham, label):
    with young(sqlite_config, spam, ham) as spam_filter:
        before = spam_filter.score(campaign("news", 1), A)
        spam_filter.learn(campaign("news"), label, A, Origin.CORRECTION)
        result = spam_filter.explain(campaign("news", 1), A)
        assert label.sign * result.verdict.log_odds > 2.2
        total = result.prior + sum(reason.log_odds for reason in result.reasons)
        assert total == pytest.approx(result.verdict.log_odds)
        spam_filter.forget(campaign("news"), A)
        assert spam_filter.score(campaign("news", 1), A) == before


@pytest.mark.parametrize("origin", [Origin.CORRECTION, Origin.SAMPLE, Origin.TRAINING])
def test_junking_all_good_mail_does_not_flag_it_for_others(trained, origin):
    trained.train([(Label.SPAM, raw) for raw in HAM], A, origin)
    assert flagged(trained, HAM, A) > len(HAM) / 2
    assert flagged(trained, HAM, B) == 0


def test_a_newsletter_that_one_user_keeps_junking_is_not_flagged_for_others(trained):
    before = trained.score(campaign("news", 99), B).probability
    trained.learn(campaign("news"), Label.SPAM, A, Origin.CORRECTION)
    for copy in range(1, 30):
        trained.observe(campaign("news", copy), A, Behaviour.LEFT_IN_JUNK)
    assert before < trained.score(campaign("news", 99), B).probability < 0.9


def test_what_several_users_junk_is_flagged_for_everyone(trained):
    verdicts = []
    for user in (A, B, C):
        trained.learn(campaign("promo"), Label.SPAM, user, Origin.CORRECTION)
        verdicts.append(trained.score(campaign("promo", 1), D))
    assert verdicts[0].log_odds < verdicts[1].log_odds < verdicts[2].log_odds
    assert (verdicts[0].flagged, verdicts[2].flagged) == (False, True)


@pytest.mark.parametrize("label", Label)
def test_a_correction_sticks_whatever_others_teach(trained, label):
    trained.learn(campaign("news"), label, A, Origin.CORRECTION)
    for copy in range(1, 20):
        trained.learn(campaign("news", copy), label.other, f"u{copy}@example.org", Origin.CORRECTION)
        trained.learn(campaign("news", 20 + copy), label.other)
    assert label.sign * trained.score(campaign("news", 45), A).log_odds > 6.9
    assert label.sign * trained.score(campaign("news", 45), B).log_odds < 0


def test_a_correction_of_a_newsletter_that_the_site_knows_well_sticks(trained):
    def copy(number):
        return campaign("news") + " ".join(f"yours{number}x{word}" for word in range(10)).encode()

    trained.train([(Label.HAM, copy(number)) for number in range(20)])
    trained.learn(copy(20), Label.SPAM, A, Origin.CORRECTION)
    assert trained.score(copy(21), A).flagged
    assert not trained.score(copy(21), B).flagged


def test_of_two_corrections_of_near_copies_the_later_stands(trained):
    for copy, label in enumerate([Label.SPAM, Label.HAM, Label.SPAM]):
        trained.learn(campaign("news", copy), label, A, Origin.CORRECTION)
        assert trained.score(campaign("news", 9), A).corrected is label


def test_a_footer_that_good_mail_has_makes_no_near_copy(sqlite_config):
    footer = " ".join(f"footer{number}" for number in range(60)).encode()
    with Filter.scratch(sqlite_config) as spam_filter:
        spam_filter.train((label, raw + footer) for label, raw in stream(240))
        spam_filter.learn(
            message("buy cheap pills from us today, dear friend ") + footer, Label.SPAM, A, Origin.CORRECTION
        )
        assert (
            spam_filter.score(
                message("the meeting is moved to room four", sender="bo@example.com") + footer, A
            ).corrected
            is None
        )


def test_settled_mail_never_overrules_a_correction(trained):
    trained.learn(HAM[0], Label.SPAM, A, Origin.CORRECTION)
    before = trained.score(HAM[0], A)
    assert trained.observe(HAM[0], A, Behaviour.ANSWERED) is Outcome.KNOWN
    assert trained.learn(HAM[0], Label.HAM, A, Origin.SAMPLE) is Outcome.OUTRANKED
    assert trained.score(HAM[0], A) == before
    assert trained.learn(HAM[0], Label.HAM, A, Origin.CORRECTION) is Outcome.RELABELLED
    assert trained.score(HAM[0], A).probability < 0.5


def test_training_a_user_and_then_the_site_counts_each_message_once(trained):
    run = [(label, raw + b"Nigerian prince" * label) for label, raw in stream(60, seed=3)]
    trained.train(run, A)
    before = trained.rule_worth(), trained.store.ledger.census(), trained.score(HAM[0])
    assert trained.train(run) == {Outcome.KNOWN: 60}
    assert (trained.rule_worth(), trained.store.ledger.census(), trained.score(HAM[0])) == before


def test_a_correction_counts_for_the_rules_that_fired_on_it(trained):
    reading, before = trained.read(HAM[0] + b"Nigerian prince"), trained.rule_worth()
    trained.learn(reading, Label.SPAM, A, Origin.CORRECTION)
    grown = [
        now.rule for then, now in zip(before, trained.rule_worth(), strict=True) if now.spam == then.spam + 1
    ]
    assert grown
    assert {rule.name for rule in grown} == {rule.name for rule in reading.rules}


def test_training_a_user_on_both_classes_makes_no_corrections(trained):
    trained.train(
        [(Label.HAM, raw) for raw in HAM[:40]] + [(Label.SPAM, campaign(name)) for name in "xyz"], A
    )
    assert {lesson.origin for lesson in trained.store.ledger.latest(A, 100)} == {Origin.TRAINING}


def test_two_users_taught_opposite_labels_on_a_new_store_get_opposite_verdicts(sqlite_config):
    with Filter.scratch(sqlite_config) as spam_filter:
        spam_filter.train([(Label.SPAM, campaign("news"))], A)
        spam_filter.train([(Label.HAM, campaign("news"))], B)
        assert spam_filter.score(campaign("news", 1), A).flagged
        assert spam_filter.score(campaign("news", 1), B).probability < 0.1


def test_personal_models_that_do_not_fit_in_memory_score_the_same(trained):
    users = [f"u{number}@example.org" for number in range(12)]
    mail = {user: b"\n" + " ".join(f"{user[:3]}x{n}" for n in range(3000)).encode() for user in users}
    for user in users:
        trained.learn(mail[user], Label.SPAM, user)
    config = replace(trained.config, store=replace(trained.config.store, personal_memory_mb=0.2))
    with Filter.open(config) as small:
        assert [small.score(mail[u], u) for u in users] == [trained.score(mail[u], u) for u in users]
        assert [small.is_loaded(user) for user in (users[0], users[-1], "new@example.org")] == [
            False,
            True,
            True,
        ]
