import pytest
from imapclient import imap_utf7

from milterd.config.imap import ImapSettings
from milterd.junk.folders import ListedFolder, Role, display_name, find_roles


def role(name, *attributes, delimiter="/", **settings):
    listed = ListedFolder(imap_utf7.encode(name).decode(), delimiter, frozenset(attributes), None)
    return find_roles([listed], ImapSettings(user_passwords_file="unread", **settings))[listed.name]


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        (Role.JUNK, "SPAM,Junk E-Mail,Junk Email,INBOX/spam,Courrier indésirable,迷惑メール,Спам,Junk/2020"),
        (Role.TRASH, "Deleted Items,Éléments supprimés,Trash/Junk,Work/Trash,.EXPUNGED/INBOX"),
        (Role.GOOD, "INBOX,inbox,Archive,Junkyard,Anti-spam,Lists/All,Work/Virtual"),
        (Role.SENT, "Sent,Sent/2020"),
        (Role.DRAFTS, "Entwürfe"),
        (Role.IGNORED, "Lists/Spam,[Gmail]/All Mail,virtual/Unread"),
    ],
)
def test_folders_are_known_by_name(expected, names):
    assert {name: role(name) for name in names.split(",")} == dict.fromkeys(names.split(","), expected)


def test_special_use_outranks_the_name():
    assert role("Bin", r"\junk") is Role.JUNK
    assert role("[Gmail]/Spam", r"\junk") is Role.JUNK
    assert role("Everything", r"\all") is Role.IGNORED


def test_settings_outrank_both_and_what_they_pass_over_is_no_rescue():
    assert role("INBOX.Déchets", delimiter=".", junk_folders=("déchets ",)) is Role.JUNK
    assert role("Junk", r"\junk", trash_folders=("Junk",)) is Role.TRASH
    assert role("Junk", r"\junk", junk_folders=("Other",)) is Role.IGNORED


def test_a_name_that_is_not_modified_utf7_is_shown_as_it_is():
    assert display_name("R&D") == "R&D"
