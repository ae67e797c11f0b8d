"""`milterd sweep`, and the automatic sweep, on a real Dovecot."""

import json
import time

from imapclient import FLAGGED, SEEN

from tests.rigs.command import milterd
from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.helpdesk import OWN_MAIL
from tests.rigs.learning import HAM_CORRECTION
from tests.rigs.mail import message
from tests.rigs.ports import free_port, wait_for


def campaign(subject):
    return message(subject=subject, sender="x@campaign.example")


def listed(site, *options, status=0):
    lines = milterd(site.folder, "sweep", "--json", *options, status=status).stdout.splitlines()
    return [json.loads(line)["subject"] for line in lines]


def test_only_recent_untouched_mail_that_would_be_flagged_now_is_moved(site):
    for subject, flag in (("read", SEEN), ("starred", FLAGGED)):
        site.receive(campaign(subject))
        with site.client() as client:
            client.add_flags(client.search()[-1:], flag)
    old = site.receive(campaign("old"))
    for table in ("history", "history_details"):
        sql = f"UPDATE {table} SET id = ? WHERE id = ?"
        site.filter.store.database.query(sql, [time.time_ns() - 49 * 3600 * 10**9, old.id])
    site.receive(message(subject="good"))
    site.receive(campaign("unread"))
    site.receive(campaign("for POP3"), site.users[1])
    milterd(site.folder, "user", site.users[1], "--no-file")
    assert listed(site) == []

    milterd(site.folder, "deny", "campaign.example")
    assert (listed(site), listed(site, "--subject", "other"), site.counts()) == (["unread"], [], (5, 0))
    assert "Moved 1 message to Junk." in milterd(site.folder, "sweep", "--move").stdout
    assert (site.counts(), site.counts(site.users[1]), listed(site)) == ((4, 1), (1, 0), [])
    assert "swept to Junk" in milterd(site.folder, "history", "--subject", "unread").stdout


def test_a_sweep_teaches_nothing_and_its_undoing_is_a_rescue_that_stays(site):
    site.sync()
    site.receive(raw := campaign("unread"))
    site.sync()
    milterd(site.folder, "deny", "campaign.example")
    assert listed(site, "--move") == ["unread"]
    assert (site.sync(), site.lesson(raw), site.filter.store.tallies.since("")) == (0, None, [])
    site.move("Junk", "INBOX")
    assert listed(site, "--move") == []
    assert (site.sync(), site.lesson(raw), site.counts()) == (1, HAM_CORRECTION, (1, 0))


def test_a_mailbox_that_cannot_be_opened_stops_no_other(site):
    for user in site.users[:2]:
        site.receive(campaign(user), user)
    (site.dovecot.folder / "users" / site.user).write_text("")
    milterd(site.folder, "deny", "campaign.example")
    wait_for(lambda: site.reports()[0].error, "Dovecot to forget the user")
    assert listed(site, "--move", status=1) == [site.users[1]]


def test_the_daemon_sweeps_when_the_setting_says_so(site):
    site.receive(campaign("unread"))
    milterd(site.folder, "deny", "campaign.example")
    toml = site.toml + "[sweep]\nautomatic = true\ninterval = 0.2\n" + door_toml("milter", free_port())
    with Daemon(site.folder, toml) as daemon:
        daemon.wait_for_log("swept to Junk")
    assert site.counts() == (0, 1)


def test_mail_that_passed_for_its_sender_stays_though_a_later_filter_broke_its_stamp(site):
    site.receive(campaign("own"), results=OWN_MAIL, footer=b"A disclaimer.\n")
    site.receive(campaign("outside"), footer=b"A disclaimer.\n")
    milterd(site.folder, "deny", "campaign.example")
    assert listed(site) == ["outside"]
