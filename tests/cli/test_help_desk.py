"""`history`, `allow`, `deny` and `user`."""

import datetime
import json
import smtplib
import time

import pytest

from milterd.admin.history import parse_moment
from milterd.errors import MilterdError
from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.dovecot import Dovecot
from tests.rigs.mail import message
from tests.rigs.ports import free_port, wait_for

ALICE, BOB = "alice@example.org", "bob@example.org"


def test_a_running_daemon_follows_the_commands_and_records_every_copy(tmp_path):
    port = free_port()
    with (
        Dovecot([ALICE, BOB]) as dovecot,
        Daemon(tmp_path, door_toml("lmtp", port, dovecot.lmtp_port)) as daemon,
    ):

        def send(subject):
            raw = message(
                "A secret body.", subject, f"Message-ID: <{len(subject)}@x>\n", "Shop <a@shop.example>"
            )
            for user in (ALICE, BOB):
                with smtplib.LMTP("127.0.0.1", port, "client.example.net") as lmtp:
                    lmtp.sendmail("a@shop.example", [user], raw.replace(b"\n", b"\r\n"))

        def history(*options):
            return [json.loads(line) for line in daemon.run("history", "--json", *options).splitlines()]

        send("=?utf-8?q?Gr=C3=BC=C3=9Fe=1B[2J?=")
        daemon.run("deny", "shop.example")
        daemon.run("user", BOB, "--no-file")
        time.sleep(2)  # as promised
        send("Second")
        assert [len(dovecot.messages(user, "Junk")) for user in (ALICE, BOB)] == [1, 0]
        assert b"X-Milterd-Spam: YES" in dovecot.messages(BOB)[1]

        wait_for(lambda: len(history()) == 4, "the history")
        rows = history("--user", "Alice+tag@example.org", "--from", "SHOP", "--since", "1h")
        assert [(row["subject"], row["outcome"]) for row in rows] == [
            ("Second", "flagged"),
            ("Grüße\x1b[2J", "passed"),
        ]
        expected = {"user": ALICE, "from": "Shop <a@shop.example>", "message_id": "<6@x>", "probability": 1.0}
        assert expected.items() <= rows[0].items()
        assert [row["user"] for row in history("--flagged")] == [BOB, ALICE]
        printed = daemon.run("history") + daemon.run("history", "--why")
        assert ("\x1b" in printed, "deny list" in printed) == (False, True)
    assert not any(b"secret body" in file.read_bytes() for file in tmp_path.glob("counts.db*"))


def test_lists_are_added_to_shown_and_removed_from(command, tmp_path):
    (tmp_path / "milterd.toml").write_text('[lists]\ndeny = ["old.example"]\n')
    command("deny", "Shop.Example", "@ads.example")
    command("allow", "--user", ALICE.upper(), "--unverified", "ann@firm.example")
    command("allow", "shop.example")
    assert command("deny").stdout == "ads.example\nold.example (in milterd.toml)\n"
    assert command("allow", "--user", ALICE).stdout == "ann@firm.example (unverified)\n"
    command("deny", "--remove", "ads.example")
    for arguments, cause in [
        (("deny", "--remove", "shop.example"), "not on the deny list of the site"),
        (("deny", "--remove", "old.example"), "stands in milterd.toml"),
        (("allow", "old.example"), "opposite list"),
        (("deny", "fine.example", "not a domain"), "is not a domain"),
        (("deny", "--user", "", "fine.example"), "not the address"),
    ]:
        assert cause in command(*arguments, status=1).stderr
    assert (command("allow").stdout, command("deny").stdout) == (
        "shop.example\n",
        "old.example (in milterd.toml)\n",
    )


def test_user_changes_only_the_setting_that_is_named(command):
    def settings(*options):
        shown = json.loads(command("user", ALICE, "--json", *options).stdout)
        return shown["threshold"], shown["file"]

    assert settings("--threshold", "0.7") == (0.7, True)
    assert settings("--no-file") == (0.7, False)
    assert "from 0.5 to 1" in command("user", ALICE, "--threshold", "70", status=1).stderr
    assert settings("--threshold", "Default") == (None, False)


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("5m", 300), ("2H", 7200), ("3 days ago", 259_200), ("1w", 604_800)]
)
def test_since_takes_a_span(text, seconds):
    before = time.time()
    assert before <= parse_moment(text) + seconds <= time.time() + 0.001


def test_since_takes_a_date_and_refuses_the_rest():
    assert parse_moment("2025-01-31T14:00:00Z") == 1_738_332_000
    assert parse_moment("2025-01-31 14:00") == datetime.datetime(2025, 1, 31, 14).timestamp()
    assert parse_moment("Yesterday") < parse_moment("today") <= time.time()
    for text in ("", "5", "2 months", "soon"):
        with pytest.raises(MilterdError, match="is not a time"):
            parse_moment(text)
