"""The Sent folder is read once, and only its headers."""

import re

import pytest

from milterd.junk import mailbox_sync, sent
from tests.rigs.ports import wait_for


@pytest.fixture
def recorded(monkeypatch):
    """The recipient of each message that is handed on."""
    recipients, record = [], mailbox_sync.record_sent

    def recording(store, user, headers):
        recipients.extend(re.search(rb"To: (\w+)", header)[1].decode() for header in headers)
        record(store, user, headers)

    monkeypatch.setattr(mailbox_sync, "record_sent", recording)
    return recipients


def write_to(site, folder, *names):
    site.append(folder, *(site.writer.write(headers=f"To: {name}@example.net\r\n") for name in names))


def test_old_and_new_mail_is_read_once_over_several_turns(make_site, recorded, monkeypatch):
    monkeypatch.setattr(sent, "_BATCH", 2)
    monkeypatch.setattr(mailbox_sync, "_TURN_SECONDS", 0)
    site = make_site()
    write_to(site, "Sent", *"abcde")
    write_to(site, "Drafts", "x")
    site.sync()
    write_to(site, "Sent", "f")
    site.sync()
    site.sync()
    assert recorded == list("abcdef")

    def bodies_read():
        return re.findall(rf"imap\({site.user}\).*body_count=(\d+)", site.dovecot.log())

    wait_for(lambda: len(bodies_read()) >= 5)
    assert set(bodies_read()) == {"0"}


def test_of_a_huge_folder_the_newest_are_read(make_site, recorded, monkeypatch):
    monkeypatch.setattr(sent, "SENT_READ", 2)
    site = make_site()
    write_to(site, "Sent", *"abc")
    site.sync()
    assert recorded == ["b", "c"]
