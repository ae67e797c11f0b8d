import json
import os
import resource
import sqlite3
from contextlib import closing

import psutil
import pytest

from milterd.config import load_config
from milterd.filter import Filter, Label, Origin
from milterd.store import Store
from tests.rigs.command import milterd
from tests.rigs.daemon import Daemon, door_toml, scrape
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


def trained(folder, toml):
    daemon = Daemon(folder, toml)
    with Filter.open(load_config(daemon.config)) as filter:
        filter.learn(letter(), Label.HAM)
        filter.learn(SPAM, Label.SPAM)
    return daemon


def replace_children(daemon):
    children = daemon.children()
    for child in children:
        child.kill()
    wait_for(lambda: not any(psutil.pid_exists(child.pid) for child in children))


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_lost_store_is_a_fault_and_scoring_goes_on_until_it_is_back(tmp_path, port, is_emptied):
    store, scraped = tmp_path / "counts.db", free_port()
    daemon = trained(tmp_path, f'[metrics]\naddress = "127.0.0.1:{scraped}"\n' + door_toml("milter", port))
    daemon.run("backup", tmp_path / "saved.db")
    with daemon:
        before = probability(port)
        if is_emptied:
            os.truncate(store, 0)
        else:
            store.unlink()
        daemon.wait_for_log("there is no store here; scoring goes on from memory")
        assert probability(port) == before
        assert scrape(scraped)["milterd_faults_total", "store"]
        assert "it was removed" in milterd(tmp_path, "doctor", status=1).stdout
        replace_children(daemon)
        daemon.wait_for_log("there is no store here; mail is delivered unscored")
        assert not (store.exists() and store.stat().st_size)
        assert "works again" not in daemon.log()
        daemon.run("store", "restore", tmp_path / "saved.db")
        wait_for(lambda: probability(port) == before)


def test_an_empty_store_that_a_command_made_does_not_replace_the_counts_in_memory(tmp_path, port):
    with trained(tmp_path, door_toml("milter", port)) as daemon:
        before = probability(port)
        for file in tmp_path.glob("counts.db*"):
            file.unlink()
        Store.open(load_config(daemon.config).store).close()
        daemon.wait_for_log("an untrained store has taken its place; scoring goes on from memory")
        assert probability(port) == before
        trained(tmp_path, door_toml("milter", port))
        daemon.wait_for_log("the store works again")


def test_a_start_on_a_full_disk_scores_and_learns_again_once_there_is_room(tmp_path, port):
    daemon = trained(tmp_path, door_toml("milter", port))
    unlimited = resource.RLIM_INFINITY
    daemon.start(["prlimit", "--fsize=4000:unlimited"])  # room for the log, but not for SQLite's side files
    try:
        assert probability(port)
        daemon.wait_for_log("scoring goes on from memory")
        for child in daemon.children():
            child.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        daemon.wait_for_log("the store works again")
        wait_for(lambda: daemon.run("history", "--json"))
    finally:
        daemon.kill()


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


def test_a_worker_that_starts_while_a_rule_file_is_broken_has_the_last_good_rules(tmp_path, port):
    (tmp_path / "rules").mkdir()
    with trained(tmp_path, '[rules]\ndirectory = "rules"\n' + door_toml("milter", port)) as daemon:
        before = probability(port)
        (tmp_path / "rules" / "site.toml").write_text("[[rule]\n")
        daemon.wait_for_log("cannot update the rules")
        replace_children(daemon)
        assert probability(port) == before
        wait_for(lambda: daemon.log().count("cannot update the rules") == 2)
        assert "store" not in daemon.log()
