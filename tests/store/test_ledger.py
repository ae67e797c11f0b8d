"""The ledger through the filter, in both databases."""

import random
import threading
from collections import Counter

import pytest

from milterd.filter import Filter, Label, Origin, Outcome, teacher
from tests.rigs.mail import campaign, stream

USERS = (None, "a@example.org", "b@example.org")
PROBES = [raw for _, raw in stream(4, seed=99)] + [campaign("promo", 9)]


def scores(spam_filter):
    return [spam_filter.score(raw, user).log_odds for raw in PROBES for user in USERS]


def fresh_scores(config):
    with Filter.open(config) as spam_filter:
        return scores(spam_filter)


@pytest.fixture
def trained(either_config):
    with Filter.open(either_config) as spam_filter:
        spam_filter.train(stream(60))
        yield spam_filter


def test_after_any_history_writer_follower_and_newcomer_agree(trained, either_config):
    chance = random.Random(0)
    mail = [raw for _, raw in stream(12, seed=1)] + [campaign("promo", n) for n in range(4)]
    meant = {}
    with Filter.open(either_config) as follower:
        for step in range(400):
            raw, user = chance.choice(mail), chance.choice(USERS)
            if step % 150 == 140:
                trained.replay()
            elif chance.random() < 0.3:
                assert trained.forget(raw, user) == (meant.pop((raw, user), None) is not None)
            else:
                meant[raw, user] = Label(chance.randrange(2))
                trained.learn(
                    raw, meant[raw, user], user, chance.choice([Origin.TRAINING, Origin.CORRECTION])
                )
            if step % 40 == 39:
                follower.refresh()
                assert scores(follower) == scores(trained) == fresh_scores(either_config)
    for (raw, user), label in meant.items():
        assert trained.lesson(trained.read(raw).identity, user).label is label
    assert len(trained.store.ledger.all_live()) == 60 + len(meant)


def test_learning_twice_changes_nothing(trained):
    before, position = scores(trained), trained.store.ledger.position()
    assert trained.train(stream(60)) == {Outcome.KNOWN: 60}
    assert (scores(trained), trained.store.ledger.position()) == (before, position)


def test_training_a_user_on_part_of_an_earlier_run_changes_nothing(trained):
    run = stream(60, seed=2)
    trained.train(run, USERS[1])
    before = scores(trained)
    assert trained.train(run[::3], USERS[1]) == {Outcome.KNOWN: 20}
    assert scores(trained) == before


def test_a_long_run_says_what_it_is_doing(trained):
    steps = Counter()

    def progress(items, doing):
        for item in items:
            steps[doing] += 1
            yield item

    trained.train(stream(6, seed=1), progress=progress)
    trained.train(stream(150, seed=2)[::3], progress=progress)
    assert steps == {"learning": 56, "replaying": 116}


def test_another_writer_gets_a_turn_during_a_long_run(trained, either_config, monkeypatch):
    monkeypatch.setattr(teacher, "_ROWS_A_TRANSACTION", 2)
    monkeypatch.setattr(teacher, "_SECONDS_BETWEEN_PAUSES", 0)
    with Filter.open(either_config) as other:
        writer = threading.Thread(target=other.learn, args=[campaign("promo"), Label.SPAM, USERS[1]])

        def with_a_waiting_writer(items, doing):
            writer.start()
            yield from items

        trained.train(stream(20, seed=1), progress=with_a_waiting_writer)
        writer.join()
    assert [lesson.mailbox for lesson in trained.store.ledger.all_live()].index(USERS[1]) < 80


@pytest.mark.parametrize("user", USERS[:2])
@pytest.mark.parametrize(
    "run",
    [
        [(Label.SPAM, campaign("promo"))],
        stream(90, seed=2),
        [one for one in stream(180, seed=2) if one[0] is Label.SPAM],
    ],
    ids=["one message", "both classes", "one class, so a replay"],
)
def test_forgetting_restores_every_score_exactly(trained, either_config, run, user):
    trained.learn(campaign("earlier"), Label.HAM)
    before = scores(trained)
    trained.train(run, user)
    assert scores(trained) != before
    assert trained.forget_all([raw for _, raw in run], user) == len(run)
    assert scores(trained) == fresh_scores(either_config) == before


def test_a_failed_transaction_leaves_neither_lessons_nor_places(trained, either_config):
    before = scores(trained)

    def fail():
        with trained.transaction():
            trained.learn(campaign("promo"), Label.SPAM, USERS[1], Origin.CORRECTION)
            trained.store.imap_state.put(USERS[1], "mark", b"1")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert trained.store.imap_state.get(USERS[1], "mark") is None
    assert scores(trained) == fresh_scores(either_config) == before


def test_a_replay_that_fails_to_commit_is_not_mistaken_for_anothers(trained, either_config):
    def fail():
        with trained.transaction():
            trained.learn(campaign("promo"), Label.SPAM)
            trained.replay()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    with Filter.open(either_config) as other:
        other.learn(campaign("promo"), Label.HAM)
        other.replay()
    trained.refresh()
    assert scores(trained) == fresh_scores(either_config)


def test_others_write_during_a_replay_and_lose_nothing(trained, either_config):
    forgotten = stream(60)[0][1]
    with Filter.open(either_config) as other:

        def with_a_writer(items, doing):
            yield from items
            other.learn(campaign("promo"), Label.SPAM, USERS[1], Origin.CORRECTION)
            other.forget(forgotten)

        trained.replay(with_a_writer)
        other.refresh()
        assert scores(trained) == scores(other) == fresh_scores(either_config)
    assert trained.score(campaign("promo", 1), USERS[1]).flagged
    assert trained.lesson(trained.read(forgotten).identity, None) is None
    assert trained.store.database.value("SELECT count(*) FROM features") == 60


def test_a_replay_that_another_overtakes_starts_again(trained, either_config):
    trained.learn(campaign("promo"), Label.SPAM, USERS[1], Origin.CORRECTION)
    with Filter.open(either_config) as other:

        def overtaken(items, doing):
            other.erase(USERS[1])
            yield from items

        assert trained.replay(overtaken) == 60
    assert scores(trained) == fresh_scores(either_config)


def test_a_replay_that_a_kill_prevented_is_made_at_the_next_expiry(trained):
    def killed(items, doing):
        if doing == "replaying":
            raise KeyboardInterrupt
        return items

    with pytest.raises(KeyboardInterrupt):
        trained.train(stream(180, seed=2)[::3], progress=killed)
    assert trained.store.ledger.is_replay_owed()
    assert trained.expire() == 0
    assert not trained.store.ledger.is_replay_owed()


def test_concurrent_writers_lose_no_lesson(trained, either_config):
    def write(seed):
        with Filter.open(either_config) as writer:
            for label, raw in stream(40, seed):
                writer.learn(raw, label)

    writers = [threading.Thread(target=write, args=[seed]) for seed in (1, 2, 3)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        trained.refresh()
    trained.refresh()
    assert len(trained.store.ledger.all_live()) == 180
    assert scores(trained) == fresh_scores(either_config)


def test_a_snapshot_gives_the_ledgers_scores_and_a_damaged_one_is_passed_over(trained, either_config):
    trained.learn(campaign("promo"), Label.SPAM, USERS[1], Origin.CORRECTION)
    trained.train(stream(300, seed=3))
    trained.learn(campaign("later"), Label.HAM)
    assert trained.store.snapshots.load("default")[1] == 361
    assert fresh_scores(either_config) == scores(trained)
    trained.store.database.query("UPDATE counts SET data = ? WHERE part = 'keys'", [b"damage"])
    assert trained.store.snapshots.load("default")[1] == 0
    assert fresh_scores(either_config) == scores(trained)


def test_erasing_a_user_leaves_the_store_as_if_they_had_never_taught(trained):
    trained.replay()
    before = scores(trained)
    trained.learn(campaign("promo"), Label.SPAM, USERS[1], Origin.CORRECTION)
    trained.store.imap_state.put(USERS[1], "mark", b"1")
    assert trained.erase(USERS[1]) == 1
    assert scores(trained) == before
    assert not trained.store.ledger.mentions(USERS[1])
    assert trained.store.imap_state.users() == trained.store.tallies.since("") == []
    assert trained.store.database.value("SELECT count(*) FROM features") == 60


def test_only_one_process_leads(trained, either_config):
    with Filter.open(either_config) as other:
        assert (trained.store.lead(), other.store.lead(), trained.store.lead()) == (True, False, True)
        trained.store.resign()
        assert other.store.lead()
