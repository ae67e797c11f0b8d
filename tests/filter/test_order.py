import time
from dataclasses import replace

from milterd.config.scoring import StoreSettings
from milterd.filter import Filter, Label, Lesson, Origin
from milterd.filter.order import DAY, interleaved, surviving
from tests.rigs.mail import stream

SETTINGS = StoreSettings(keep_days=100, max_lessons=80)


def lessons(count, days_old, origin=Origin.SETTLED):
    return [Lesson("a", b"%d" % n, Label(n % 2), origin, -days_old * DAY, n) for n in range(count)]


def test_interleaving_spreads_each_group_and_keeps_its_order():
    assert interleaved("ssshhhhhh") == [3, 0, 4, 5, 1, 6, 7, 2, 8]


def test_old_lessons_expire_and_corrections_last_longer():
    young, corrections = lessons(10, 5), lessons(5, 250, Origin.CORRECTION)
    everything = lessons(5, 400, Origin.CORRECTION) + corrections + lessons(10, 120) + young
    assert surviving(everything, SETTINGS, 0) == corrections + young


def test_a_full_store_drops_its_oldest_and_keeps_corrections():
    corrections, newest = lessons(20, 200, Origin.CORRECTION), lessons(60, 1)
    assert surviving(corrections + lessons(30, 9) + newest, SETTINGS, 0) == corrections + newest


def test_a_store_that_nobody_teaches_is_never_emptied():
    old = lessons(30, 1000)
    assert surviving(old, SETTINGS, 0) == old[-4:]


def test_expiry_shrinks_the_store_and_it_still_filters(trained):
    trained.store.tallies.add({("2001-01-01", "", "passed"): 1, (time.strftime("%Y-12-31"), "", "passed"): 1})
    assert trained.expire() == 0
    assert len(trained.store.tallies.since("")) == 1
    with Filter.open(
        replace(trained.config, store=replace(trained.config.store, max_lessons=120))
    ) as bounded:
        assert bounded.expire() == 120
        assert bounded.store.database.value("SELECT count(*) FROM features") == 120
        assert sum((bounded.score(raw).probability > 0.5) == label for label, raw in stream(60, seed=4)) >= 56
