import time
from collections import defaultdict
from dataclasses import replace

import pytest

from milterd.config.durations import DAY
from milterd.config.scoring import StoreSettings
from milterd.filter import Filter, Label, Lesson, Origin
from milterd.filter.expiry import ages_in_days, surviving
from milterd.filter.order import interleaved
from milterd.store.tallies import day_of
from tests.rigs.mail import stream

SETTINGS = StoreSettings(keep_days=100, max_lessons=80)
EVERY_DAY = ages_in_days(range(-1000, 0), 0)


def kept(lessons, settings=SETTINGS, ages=EVERY_DAY):
    return surviving(lessons, defaultdict(lambda: 10_000), ages, settings)


def lessons(count, days_old, origin=Origin.SETTLED):
    return [Lesson("a", b"%d" % n, Label(n % 2), origin, -days_old * DAY, n) for n in range(count)]


def test_interleaving_spreads_each_group_and_keeps_its_order():
    assert interleaved("ssshhhhhh") == [3, 0, 4, 5, 1, 6, 7, 2, 8]


def test_old_lessons_expire_and_corrections_last_longer():
    young, corrections = lessons(10, 5), lessons(5, 250, Origin.CORRECTION)
    everything = lessons(5, 400, Origin.CORRECTION) + corrections + lessons(10, 120) + young
    assert kept(everything) == corrections + young


def test_a_full_store_drops_its_oldest_and_keeps_corrections():
    corrections, newest = lessons(20, 200, Origin.CORRECTION), lessons(60, 1)
    assert kept(corrections + lessons(30, 9) + newest) == corrections + newest


def test_a_store_that_nobody_teaches_is_never_emptied():
    old = lessons(30, 1000)
    assert kept(old) == old[-4:]


def test_when_room_is_short_lessons_without_weight_go_first():
    weighty = [lesson._replace(site_weight=100) for lesson in lessons(50, 20)]
    idle, newest = lessons(100, 3), lessons(50, 1)
    assert kept(weighty + idle + newest, StoreSettings(max_lessons=1000, max_megabytes=1)) == weighty + newest


@pytest.mark.parametrize("written_meanwhile", [0, 30])
def test_a_clock_that_is_over_a_year_ahead_expires_nothing(written_meanwhile):
    everything = [one for day in range(300) for one in lessons(2, day)] + lessons(written_meanwhile, -420)
    for today in (420, 0):
        ages = ages_in_days({lesson.time // DAY for lesson in everything}, today)
        assert kept(everything, StoreSettings(max_lessons=1000), ages) == everything


def test_expiry_shrinks_the_store_and_it_still_filters(trained):
    trained.store.tallies.add({(day_of(time.time() - days * DAY), "", "passed"): 1 for days in range(400)})
    assert trained.expire() == 0
    assert len(trained.store.tallies.since("")) == 366
    with Filter.open(
        replace(trained.config, store=replace(trained.config.store, max_lessons=120))
    ) as bounded:
        assert bounded.expire() == 120
        assert bounded.store.database.value("SELECT count(*) FROM features") == 120
        assert sum((bounded.score(raw).probability > 0.5) == label for label, raw in stream(60, seed=4)) >= 56
