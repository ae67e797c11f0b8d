import bz2
import gzip
import lzma
import mailbox
import random

import pytest
import pyzstd

from milterd.errors import MilterdError
from milterd.message.read import read_message
from milterd.message.sources import Mail, classed_mail, mail_in, read_index
from tests.rigs.mail import message, write_folder


def texts(path):
    return [read_message(mail.raw).text for mail in mail_in(path) if isinstance(mail, Mail)]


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
    folder = write_folder(tmp_path / "a", [b"", gzip.compress(message())[:30], b"\x89PNG\0\0", message()])
    (folder / "link").symlink_to("gone")
    causes = ["mail" if isinstance(mail, Mail) else mail.cause for mail in mail_in(folder)]
    assert [cause[:14] for cause in causes] == [
        "it is empty",
        "it cannot be u",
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


def skipped(path):
    return [(found.cause, found.is_fault) for found in mail_in(path) if not isinstance(found, Mail)]


def mbox(*messages):
    return b"".join(b"From - Mon Jan  4 09:00:00 2027\n" + raw + b"\n" for raw in messages)


@pytest.mark.parametrize("packing", [gzip, bz2, lzma, pyzstd])
def test_compressed_mail_is_read_and_a_cut_file_is_reported(tmp_path, packing):
    write_folder(tmp_path / "a/cur", [packing.compress(message("one"))])
    (tmp_path / "box").write_bytes(packing.compress(mbox(message("two"), message("three"))))
    (tmp_path / "cut").write_bytes(packing.compress(message("four"))[:-12])
    assert texts(tmp_path) == ["one", "two", "three"]
    assert [cause[:21] for cause, _ in skipped(tmp_path)] == ["it cannot be unpacked"]


@pytest.mark.parametrize(("flags", "found"), [(1, ["one"]), (3, [])])
def test_an_emlx_file_gives_its_message_unless_it_is_deleted(tmp_path, flags, found):
    raw = message("one")
    properties = b"<plist><dict><key>flags</key>\n<integer>%d</integer></dict></plist>" % flags
    (tmp_path / "1.emlx").write_bytes(b"%-10d\n" % len(raw) + raw + properties)
    assert texts(tmp_path) == found


@pytest.mark.parametrize("mark", ["X-Mozilla-Status: 0009", "X-Mozilla-Status2: 00200000", "X-Status: AD"])
def test_what_an_mbox_marks_as_deleted_is_left_out(tmp_path, mark):
    kept = message(f"kept\n{mark}", headers="X-Mozilla-Status: 8001\nX-Status: A\n")
    (tmp_path / "box").write_bytes(mbox(message("gone", headers=mark + "\n"), kept))
    assert [text[:4] for text in texts(tmp_path / "box")] == ["kept"]
    assert skipped(tmp_path / "box") == [("1 message marked as deleted", False)]


def test_a_maildir_says_what_it_left_out(tmp_path):
    write_folder(tmp_path / ".Junk/cur", [message("junk")])
    (write_folder(tmp_path / "cur", [message("kept")]) / "1.host:2,STa").write_bytes(message("gone"))
    assert texts(tmp_path) == ["kept"]
    assert skipped(tmp_path) == [
        ("1 message marked as deleted", False),
        ("its subfolders were left out (.Junk); name each one that you want", False),
    ]


@pytest.mark.parametrize("start", [b"2 M1e C6b391238\n\1\2N", b"Dovecot-LZ4\r*\x9b\xc5", b"CRYPTED\3\7\2"])
def test_dovecots_own_formats_are_refused_with_the_command_that_exports_them(tmp_path, start):
    (tmp_path / "u.1").write_bytes(start + message())
    ((cause, is_fault),) = skipped(tmp_path)
    assert is_fault
    assert "doveadm fetch" in cause


def test_the_output_of_doveadm_fetch_is_read(tmp_path):
    (tmp_path / "out").write_bytes(
        b"\f\n".join(b"uid: 1\ntext:\n" + message(word) + b"\n" for word in ("one", "two"))
    )
    assert texts(tmp_path / "out") == ["one", "two"]


def test_documents_beside_the_mail_are_not_mail(tmp_path):
    for name, content in {"a.txt": b"Note: call Ann\n", "b.html": b"<p>list", "c": message("one")}.items():
        (tmp_path / name).write_bytes(content)
    assert texts(tmp_path) == ["one"]
    assert len(skipped(tmp_path)) == 2


def test_nothing_is_said_of_a_subfolder_that_was_named_too(tmp_path):
    for folder in (tmp_path, tmp_path / ".Junk"):
        write_folder(folder / "cur", [message()])
    assert [type(mail) for _, mail in classed_mail([tmp_path / ".Junk"], [tmp_path])] == [Mail, Mail]
