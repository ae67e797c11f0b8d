import shutil

import pytest

from milterd.classifier import Label
from milterd.evaluation.corpus import by_arrival


def folder(path, heads):
    path.mkdir(parents=True)
    for number, head in enumerate(heads):
        (path / f"{number:03}").write_bytes(f"{head}Subject: {path.name}{number}\n\ntext\n".encode())
    return path


def received(time):
    return f"Received: from a (b; c)\r\n\tby d; Mon, 1 Jan 2024 {time}\r\n"


def subjects(corpus):
    return [example.fetch().raw.split(b"Subject: ")[1].split()[0].decode() for example in corpus.examples]


def test_arrival_is_the_last_hops_time_and_then_the_date(tmp_path):
    forged = "Date: Mon, 1 Jan 2001 00:00:00 +0000\n"
    spam = folder(tmp_path / "spam", [forged + received("12:00:00 +0000") + received("01:00:00 +0000")])
    ham = folder(
        tmp_path / "ham",
        [received("08:00:00 -0500"), received("11:00:00 +0000"), "DATE: 1 Jan 2024 11:30:00 +0000\n"],
    )
    with by_arrival([spam], [ham], pytest.fail) as corpus:
        assert subjects(corpus) == ["ham1", "ham2", "spam0", "ham0"]


@pytest.mark.parametrize(
    "head", ["", "Date: soon\n", "Date: 1 Jan 99999999999999999999 1:00 +0000\n", received("12:00:00 +0000")]
)
def test_mail_that_time_cannot_order_is_mixed_evenly(tmp_path, head):
    spam, ham = folder(tmp_path / "spam", [head] * 2), folder(tmp_path / "ham", [head] * 4)
    with by_arrival([spam], [ham], pytest.fail) as corpus:
        assert subjects(corpus) == ["ham0", "spam0", "ham1", "ham2", "spam1", "ham3"]


def test_an_mbox_and_a_maildir_that_changes_meanwhile_are_both_replayed(tmp_path):
    mbox = tmp_path / "Junk"
    line = "From a@example.net Mon Jan  1 00:00:00 2024\n"
    mbox.write_text("".join(f"{line}{received(f'{n}:00:00')}Subject: at{n}\n\ntext\n\n" for n in (13, 11)))
    folder(tmp_path / "Maildir/cur", [received("12:00:00")])
    with by_arrival([mbox], [tmp_path / "Maildir"], pytest.fail) as corpus:
        shutil.rmtree(tmp_path / "Maildir")
        assert subjects(corpus) == ["at11", "cur0", "at13"]
        assert [example.label for example in corpus.examples] == [Label.SPAM, Label.HAM, Label.SPAM]
