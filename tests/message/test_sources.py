import gzip
import mailbox
import random

import pytest

from milterd.errors import MilterdError
from milterd.message.read import read_message
from milterd.message.sources import Mail, mail_in, read_index
from tests.rigs.mail import message, write_folder


def texts(path):
    return [read_message(mail.raw).text for mail in mail_in(path)]


@pytest.mark.parametrize(
    "saved", [lambda raw: raw, lambda raw: b"\xef\xbb\xbf\r\n" + raw.replace(b"\n", b"\r\n")]
)
def test_an_mbox_gives_back_the_messages_put_into_it(tmp_path, saved):
    chance = random.Random(0)
    lines = ["From here on", ">From there", "", "text", "From a@b Mon Jan  4 09:00:00 2027", "From: x"]
    messages = [message("\n".join(chance.choices(lines, k=6)), f"n{n}") for n in range(100)]
    box = mailbox.mbox(tmp_path / "box")
    for raw in messages:
        box.add(raw)
    box.close()
    (tmp_path / "saved").write_bytes(saved((tmp_path / "box").read_bytes()))
    found = [read_message(mail.raw).identity for mail in mail_in(tmp_path / "saved")]
    assert found == [read_message(raw).identity for raw in messages]


@pytest.mark.parametrize(
    "line", ["From a at b.example  Mon Jan  4 09:00:00 2027", "From a@b 2027-01-04 09:00", "From "]
)
def test_an_mbox_is_split_whatever_program_wrote_it(tmp_path, line):
    (tmp_path / "box").write_bytes(b"".join(f"{line}\n".encode() + message(word) for word in ("one", "two")))
    assert texts(tmp_path / "box") == ["one", "two"]


def test_a_sentence_that_starts_with_from_does_not_split_an_mbox(tmp_path):
    (tmp_path / "box").write_bytes(b"From - Mon Jan  4 09:00:00 2027\n" + message("a\n\nFrom 9:30 to 10:30"))
    assert texts(tmp_path / "box") == ["a from 9:30 to 10:30"]


def test_a_maildir_gives_its_own_mail_and_not_its_junk(tmp_path):
    for folder in ("cur", "new", "tmp", ".Junk/cur", "Trash/cur"):
        write_folder(tmp_path / "Mail dïr" / folder, [message(folder)])
    (tmp_path / "Mail dïr/dovecot-uidlist").write_text("3 V1")
    assert texts(tmp_path / "Mail dïr") == ["cur", "new"]


def test_a_plain_folder_is_read_with_all_below_it(tmp_path):
    write_folder(tmp_path / "a", [message("one")])
    write_folder(tmp_path / "a/new", [message("two")])
    (tmp_path / "a/subscriptions due.eml").write_bytes(message("three"))
    for name in (".DS_Store", "Junk.msf", "dovecot.index.log", "subscriptions"):
        (tmp_path / "a" / name).write_bytes(b"not mail")
    assert texts(tmp_path / "a") == ["one", "two", "three"]


def test_what_is_not_mail_is_named_with_its_cause(tmp_path):
    folder = write_folder(tmp_path / "a", [b"", gzip.compress(message()), b"\x89PNG\0\0", message()])
    (folder / "link").symlink_to("gone")
    causes = ["mail" if isinstance(mail, Mail) else mail.cause for mail in mail_in(folder)]
    assert [cause[:14] for cause in causes] == [
        "it is empty",
        "it is compress",
        "it is not mail",
        "mail",
        "No such file o",
    ]


def test_a_missing_path_is_an_error(tmp_path):
    with pytest.raises(MilterdError, match="gone: No such file"):
        mail_in(tmp_path / "gone")


def test_an_index_is_read_as_people_save_it(tmp_path):
    (tmp_path / "index").write_bytes("\ufeffSPAM  data/a é \r\n\r\n Ham\t../b\r\n".encode())
    assert read_index(tmp_path) == [(True, tmp_path / "data/a é"), (False, tmp_path / "../b")]


def test_a_bad_index_line_is_named(tmp_path):
    (tmp_path / "index").write_text("spam a\njunk b\n")
    with pytest.raises(MilterdError, match=r"index:2: expected .* not 'junk b'"):
        read_index(tmp_path)
