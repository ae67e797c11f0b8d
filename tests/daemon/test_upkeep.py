import json
import sqlite3
from contextlib import closing

import pytest

from milterd.config import load_config
from milterd.filter import Filter, Label, Origin
from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.doors import ALICE, ask_milter, letter, milter_packets
from tests.rigs.ports import free_port, wait_for

SPAM = letter(b"Claim your lottery prize\r\n", subject="Winner")


@pytest.fixture
def port():
    return free_port()


def probability(port, recipient=ALICE):
    return ask_milter(port, milter_packets(SPAM, [recipient])).get("X-Spam-Probability")


def test_mail_goes_unscored_until_a_corrupt_store_is_mended(tmp_path, port):
    (tmp_path / "counts.db").write_bytes(b"not a database" * 1000)
    with Daemon(tmp_path, door_toml("milter", port)) as daemon:
        assert probability(port) is None
        daemon.wait_for_log("mail is delivered unscored")
        (tmp_path / "counts.db").unlink()
        assert wait_for(lambda: probability(port))


def test_mail_is_scored_while_another_process_holds_the_store(tmp_path, port):
    with (
        Daemon(tmp_path, door_toml("milter", port)),
        closing(sqlite3.connect(tmp_path / "counts.db")) as other,
    ):
        other.execute("BEGIN EXCLUSIVE")
        assert probability(port)


def test_lessons_aliases_and_rules_are_taken_up_without_a_restart(tmp_path, port):
    (tmp_path / "rules").mkdir()
    (tmp_path / "virtual").touch()
    toml = '[rules]\ndirectory = "rules"\n[addresses]\naliases = "virtual"\n' + door_toml("milter", port)
    with Daemon(tmp_path, toml) as daemon:
        with Filter.open(load_config(daemon.config)) as filter:
            filter.learn(letter(), Label.HAM)
            filter.learn(SPAM, Label.SPAM, ALICE, Origin.CORRECTION)
        (tmp_path / "spam.eml").write_bytes(SPAM)
        scored = json.loads(daemon.run("score", "--json", "--user", ALICE, tmp_path / "spam.eml"))
        personal = f"{scored['probability']:.4f}"
        wait_for(lambda: probability(port) == personal)

        assert probability(port, "sales@example.org") != personal
        (tmp_path / "virtual").write_text(f"sales@example.org {ALICE}\n")
        wait_for(lambda: probability(port, "sales@example.org") == personal)

        (tmp_path / "rules" / "site.toml").write_text("[[rule]\n")
        daemon.wait_for_log("cannot update the rules")
        assert probability(port) == personal
        (tmp_path / "rules" / "site.toml").write_text('[[rule]]\nname = "prize"\nphrases = ["prize"]\n')
        daemon.wait_for_log("read the changed rules")
