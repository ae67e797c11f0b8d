import json
import time

import pytest

from milterd.config import load_config
from milterd.filter import Filter, Label, Origin
from milterd.junk.status import Skipped, Status, Taught, write_status
from milterd.store.tallies import day_of
from tests.rigs.command import milterd
from tests.rigs.learning import Writer

ALICE, BOB = "alice@example.org", "bob@example.org"
EARLIER, LONG_AGO = (day_of(time.time() - days * 86_400) for days in (3, 40))


@pytest.fixture
def site(tmp_path):
    (tmp_path / "milterd.toml").touch()
    with Filter.open(load_config(tmp_path / "milterd.toml")) as spam_filter:
        spam_filter.train(Writer().lessons(5))
        spam_filter.learn(Writer(2).write("work"), Label.SPAM, ALICE, Origin.CORRECTION)
        tallies = {
            (EARLIER, ALICE, "passed"): 90,
            (EARLIER, ALICE, "flagged"): 10,
            (EARLIER, ALICE, "rescued"): 1,
            (EARLIER, BOB, "passed"): 100,
            (EARLIER, "\x1b[2J@example.org", "unscored"): 7,
            (LONG_AGO, BOB, "passed"): 800,
        }
        spam_filter.store.tallies.add(tallies)
        lessons = [Taught(86_400, "spam", "correction", "Junk\x1b[2J", 12)]
        status = Status(60, "login failed", 120, lessons, {"too large": Skipped(3, 60)})
        write_status(spam_filter.store.imap_state, ALICE, status)
    return tmp_path


def rows(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_the_tables_give_verdicts_corrections_and_errors_by_day_and_user(site):
    done = milterd(site, "stats")
    assert {
        f"{EARLIER} 190 10 0 7 0 1 0.50%",
        "all 190 10 0 7 1 1 1.00%",
        f"{ALICE} 90 10 0 0 1 1 2.00%",
        f"{BOB} 100 0 0 0 0 0 0.00%",
        r"\x1b[2J@example.org 0 0 0 7 0 0 -",
    } <= set(rows(done.stdout))
    assert done.stdout.startswith("Lessons: 6 spam and 5 ham")
    assert done.stderr == ""


def test_today_is_one_of_the_days(site):
    shown = [EARLIER in milterd(site, "stats", "--days", days).stdout for days in (3, 4)]
    assert shown == [False, True]


def test_json_has_the_same_figures_for_as_many_days_as_are_asked_for(site):
    found = json.loads(milterd(site, "stats", "--json", "--days", 50).stdout)
    assert (found["total"]["error_rate"], found["days"][LONG_AGO]["passed"]) == (0.002, 800)
    assert (found["users"][ALICE]["missed"], found["origins"]) == (1, {"training": 10, "correction": 1})


def test_a_users_view_has_the_last_read_the_last_lessons_and_what_was_skipped(site):
    assert {
        f"Lessons of {ALICE}: 1 spam and 0 ham (correction 1)",
        "all 90 10 0 0 1 1 2.00%",
        "Mailbox last read: 1970-01-01 00:01:00 UTC",
        "The last try failed, 1970-01-01 00:02:00 UTC: login failed",
        r"1970-01-02 00:00:00 UTC spam correction Junk\x1b[2J 12",
        "3 1970-01-01 00:01:00 UTC too large",
    } <= set(rows(milterd(site, "stats", "--user", "Alice+tag@example.org").stdout))


def test_an_untrained_store_says_what_it_needs_and_is_not_created(tmp_path):
    (tmp_path / "milterd.toml").touch()
    done = milterd(tmp_path, "stats", "--json")
    assert ("milterd train" in done.stderr, json.loads(done.stdout)["spam"]) == (True, 0)
    assert not (tmp_path / "counts.db").exists()


def test_the_textbook_count_table(tmp_path):
    toml = '[bayes]\nmethod = "textbook"\n[rules]\nbundled = false\ndirectory = "rules"'
    (tmp_path / "milterd.toml").write_text(toml)
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/site.toml").write_text('[[rule]]\nname = "prince"\nphrases = ["Nigerian Prince"]')
    mail = [
        (label, f"Subject: {label} {number}\n\n{'Nigerian Prince' * (number < princes)}".encode())
        for label, total, princes in ((Label.SPAM, 20, 15), (Label.HAM, 80, 5))
        for number in range(total)
    ]
    with Filter.open(load_config(tmp_path / "milterd.toml")) as spam_filter:
        spam_filter.train(mail)
    assert "prince 15/20 0.7500 5/80 0.0625" in rows(milterd(tmp_path, "stats").stdout)


@pytest.mark.parametrize("user", ["", " ", "<>", "\udcff@example.org"])
def test_a_user_that_names_no_mailbox_is_not_taken_for_the_site(tmp_path, user):
    (tmp_path / "milterd.toml").touch()
    assert "not the address of a mailbox" in milterd(tmp_path, "stats", "--user", user, status=1).stderr
