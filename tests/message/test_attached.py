import base64

import pytest

from milterd.message.attached import attached_messages, unwrapped
from milterd.message.sources import Mail, attached_to, classed_mail
from tests.rigs.mail import message, multipart, wrapped, write_folder

ORIGINAL = multipart("\nthe offer", "Content-Type: message/rfc822\n\nSubject: inner\n\nx", boundary="own")


@pytest.mark.parametrize("kind", ["message/rfc822", "text/plain"], ids=["report_safe 1", "report_safe 2"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_spamassassin_wrapper_gives_the_original(kind, newline):
    assert unwrapped(wrapped(ORIGINAL, kind).replace(b"\n", newline)) == ORIGINAL.replace(b"\n", newline)


@pytest.mark.parametrize(
    "raw",
    [
        ORIGINAL,
        message(wrapped(ORIGINAL)),
        multipart("\nsee", f"Content-Type: message/rfc822\n\n{wrapped(ORIGINAL).decode()}"),
    ],
    ids=["plain", "quoted", "forwarded"],
)
def test_other_mail_is_not_unwrapped(raw):
    assert unwrapped(raw) == raw


def test_sorted_mail_comes_out_of_its_wrappers(tmp_path):
    ((is_spam, mail),) = classed_mail([write_folder(tmp_path / "junk", [wrapped(ORIGINAL)])], [])
    assert (is_spam, mail.raw) == (True, ORIGINAL)


def test_a_forward_gives_the_messages_attached_to_it():
    as_file = "Content-Type: application/octet-stream; name=a.eml\nContent-Transfer-Encoding: base64\n\n"
    forward = multipart(
        "\nIs this spam?",
        f"Content-Type: message/rfc822\n\n{ORIGINAL.decode()}",
        as_file + base64.encodebytes(message()).decode(),
    )
    assert attached_messages(forward) == [ORIGINAL, message()]


def test_a_forward_with_nothing_attached_is_not_learned():
    ((_, skipped),) = attached_to([(True, Mail("inline.eml", message("> the offer")))])
    assert skipped.cause.startswith("no message is attached")
