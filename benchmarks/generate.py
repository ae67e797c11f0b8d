"""Invent labelled mail: the same for the same seed, and no two messages alike.

`small` is a plain letter of about 3 KB. `modern` has 8 KB of headers, 20 to 100 KB of quoted-printable HTML
beside a plain part, and a base64 attachment one time in four. Words follow Zipf's law, so most are familiar
to a trained store and some are always new. The mail is for timing and says nothing about accuracy.
Its DKIM signatures are random bytes: turn verification off.
"""

import base64
import binascii
import itertools
import random
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from functools import cache
from pathlib import Path

import click

KINDS = ("small", "modern")

_FREQUENT = (
    "the to and of a you in your for is on this that with we it our be are or at from have as will not by if "
    "can all new more now get i an out us up here about email please one time has just was do my today see "
    "offer free order account meeting week click price team thanks save view update report off don’t café – €"
)
_WORDS = 120_000
_SENDERS = 3_000
_START = datetime(2025, 1, 1, tzinfo=UTC)
_FONT = "font-family:'Helvetica Neue',Helvetica,Arial,sans-serif;mso-line-height-rule:exactly"
_TABLE = '<table role="presentation" width="100%" border="0" cellpadding="0" cellspacing="0">'
_SIGNED = "from:to:subject:date:message-id:reply-to:mime-version:content-type:list-unsubscribe"


@cache
def _vocabularies() -> tuple[list[str], list[str], list[float]]:
    """Ham's and spam's words by rank, and the ranks' cumulative weights. A tenth of the ranks differ."""
    chance = random.Random(0)
    syllables = [a + b + c for a in "bcdfghklmnprstvw" for b in "aeiou" for c in ("", "", "", "n", "r", "s")]
    invented = ["".join(chance.choices(syllables, k=chance.choice((1, 2, 2, 3, 3)))) for _ in range(_WORDS)]
    ham = _FREQUENT.split() + invented
    spam = [chance.choice(invented) if rank % 10 == 9 else word for rank, word in enumerate(ham)]
    return ham, spam, list(itertools.accumulate(1 / (rank + 2) ** 1.1 for rank in range(len(ham))))


class _Author:
    """Writes one message."""

    def __init__(self, seed: int, number: int) -> None:
        self.chance = random.Random(f"{seed}/{number}")
        self.is_spam = self.chance.random() < 0.4
        ham, spam, self.weights = _vocabularies()
        self.vocabulary = spam if self.is_spam else ham
        sender = int(_SENDERS ** self.chance.random()) + _SENDERS * self.is_spam
        self.name, self.domain = ham[200 + sender], f"{ham[9000 + sender]}{sender}.example"
        self.date = format_datetime(_START + timedelta(seconds=43 * number))

    def words(self, least: int, most: int) -> str:
        count = self.chance.randint(least, most)
        return " ".join(self.chance.choices(self.vocabulary, cum_weights=self.weights, k=count))

    def paragraph(self) -> str:
        return " ".join(f"{self.words(6, 18).capitalize()}." for _ in range(self.chance.randint(1, 4)))

    def token(self, size: int) -> str:
        return base64.urlsafe_b64encode(self.chance.randbytes(size)).decode().rstrip("=")

    def blob(self, size: int) -> str:
        return base64.encodebytes(self.chance.randbytes(size)).decode().strip().replace("\n", "\n\t")

    def link(self) -> str:
        return f"https://click.{self.domain}/ls/{self.token(9)}?upn={self.token(90)}&utm_medium=email"

    def headers(self, hops: int) -> list[str]:
        subject = self.words(3, 9).capitalize()
        if not subject.isascii():
            subject = f"=?UTF-8?B?{base64.b64encode(subject.encode()).decode()}?="
        received = [
            f"Received: from out{hop}.{self.domain} (out{hop}.{self.domain} "
            f"[198.51.100.{self.chance.randrange(256)}])\n\tby relay{hop}.{self.domain} with ESMTPS "
            f"id {self.token(9)}\n\t(version=TLS1_3 cipher=TLS_AES_256_GCM_SHA384); {self.date}"
            for hop in range(hops)
        ]
        return [
            *received,
            f"From: {self.name.title()} <{self.name}@{self.domain}>",
            f"To: user{self.chance.randrange(50)}@example.org",
            f"Subject: {subject}",
            f"Date: {self.date}",
            f"Message-ID: <{self.token(18)}@{self.domain}>",
            "MIME-Version: 1.0",
        ]

    def provider_headers(self) -> list[str]:
        def signature() -> str:
            tags = f"a=rsa-sha256; c=relaxed/relaxed; d={self.domain}; s=s1;\n\th={_SIGNED};"
            return f"{tags}\n\tbh={self.blob(32)};\n\tb={self.blob(256)}"

        results = f"relay.{self.domain};\n\tspf=pass smtp.mailfrom={self.domain}; dkim=pass; dmarc=pass"
        return [
            f"ARC-Seal: i=1; cv=none; {signature()}",
            f"ARC-Message-Signature: i=1; {signature()}",
            f"ARC-Authentication-Results: i=1; {results}",
            f"DKIM-Signature: v=1; {signature()}",
            f"DKIM-Signature: v=1; {signature()}",
            f"X-Google-DKIM-Signature: v=1; {signature()}",
            f"X-Gm-Message-State: {self.blob(220)}",
            f"X-Microsoft-Antispam-Message-Info: {self.blob(1800)}",
            f"X-SG-EID: {self.blob(300)}",
            f"Feedback-ID: {self.token(6)}:{self.token(6)}:{self.name}",
            f"Reply-To: reply-{self.token(12)}@{self.domain}",
            f"List-Unsubscribe: <{self.link()}>,\n\t<mailto:leave-{self.token(24)}@{self.domain}>",
            "List-Unsubscribe-Post: List-Unsubscribe=One-Click",
        ]

    def story(self) -> tuple[str, str]:
        """One block of a newsletter, as HTML and as plain text."""
        title, text, action, link = self.words(3, 7), self.paragraph(), self.words(2, 3), self.link()
        href, colour = link.replace("&", "&amp;"), f"#{self.chance.randrange(1 << 24):06x}"
        html = f"""<tr><td class="c{self.chance.randrange(40)}" align="center" style="padding:12px 24px">
  <!--[if mso]>{_TABLE}<tr><td width="600"><![endif]-->
  {_TABLE}<tbody>
    <tr><td><a href="{href}" target="_blank"><img src="https://cdn.{self.domain}/{self.token(24)}.png"
      alt="{title}" width="552" style="display:block;border:0;max-width:100%;height:auto"></a></td></tr>
    <tr><td style="{_FONT};font-size:22px;line-height:28px;color:{colour}"><h2>{title.title()}</h2></td></tr>
    <tr><td style="{_FONT};font-size:15px;color:#333333"><p style="margin:0 0 12px">{text}&nbsp;
      <strong>{self.words(1, 4)}</strong> &amp; <span style="color:{colour}">{self.words(1, 4)}</span></p>
    </td></tr>
    <tr><td bgcolor="{colour}" style="border-radius:4px;padding:10px 18px"><a href="{href}"
      style="{_FONT};color:#ffffff;text-decoration:none">{action}&nbsp;&rarr;</a></td></tr>
  </tbody></table>
  <!--[if mso]></td></tr></table><![endif]-->
</td></tr>
"""
        return html, f"{title}\n\n{text}\n\n{action}: {link}\n\n"

    def newsletter(self) -> tuple[str, str]:
        styles = "\n".join(f"  .c{n} {{ padding:{n}px !important; width:100%; }}" for n in range(40))
        html = f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{self.words(2, 5)}</title><style>@media only screen and (max-width:600px) {{\n{styles}\n}}</style>
</head><body style="margin:0;background-color:#f4f4f4">
<div style="display:none;max-height:0;overflow:hidden">{self.words(8, 14)}{"&zwnj;&nbsp;" * 60}</div>
{_TABLE}"""
        plain, size = "", self.chance.randint(20_000, 98_000)
        while len(html) < size:
            block, text = self.story()
            html, plain = html + block, plain + text
        return f'{html}</table><img src="{self.link()}" width="1" height="1"></body></html>\n', plain

    def attachment(self, size: int) -> str:
        return (
            "Content-Type: application/pdf\n"
            f'Content-Disposition: attachment; filename="{self.token(6)}.pdf"\n'
            f"Content-Transfer-Encoding: base64\n\n{base64.encodebytes(self.chance.randbytes(size)).decode()}"
        )

    def multipart(self, subtype: str, *parts: str) -> str:
        boundary = f"=_{self.token(15)}"
        body = "".join(f"--{boundary}\n{part}\n" for part in parts)
        return f'Content-Type: multipart/{subtype}; boundary="{boundary}"\n\n{body}--{boundary}--\n'

    def small(self) -> bytes:
        paragraphs = [self.paragraph() for _ in range(self.chance.randint(4, 20))]
        return _assemble(self.headers(2), _text("plain", "\n\n".join([*paragraphs, self.link(), ""])))

    def modern(self, attachment_size: int = 0) -> bytes:
        html, plain = self.newsletter()
        body = self.multipart("alternative", _text("plain", plain), _text("html", html))
        if attachment_size or self.chance.random() < 0.25:
            size = attachment_size or self.chance.randint(20_000, 200_000)
            body = self.multipart("mixed", body, self.attachment(size))
        return _assemble(self.provider_headers() + self.headers(5), body)


def _text(subtype: str, text: str) -> str:
    return (
        f"Content-Type: text/{subtype}; charset=utf-8\nContent-Transfer-Encoding: quoted-printable\n\n"
        + binascii.b2a_qp(text.encode()).decode()
    )


def _assemble(headers: list[str], body: str) -> bytes:
    return "\n".join([*headers, body]).encode()


def generate(kind: str, count: int, seed: int = 0) -> Iterator[tuple[bool, bytes]]:
    """Yield (is spam, message) pairs. Lines end in LF, as in a Maildir."""
    for number in range(count):
        author = _Author(seed, number)
        yield author.is_spam, author.modern() if kind == "modern" else author.small()


def huge_message(size: int, seed: int = 0) -> bytes:
    """A modern message that one attachment brings to about `size` bytes on the wire."""
    return _Author(seed, -1).modern(attachment_size=size * 57 // 78)  # a base64 line holds 57 bytes in 78


def write_corpus(folder: Path, mail: Iterable[tuple[bool, bytes]]) -> Path:
    """Write `mail` in TREC layout."""
    (folder / "data").mkdir(parents=True)
    with (folder / "index").open("w") as index:
        for number, (is_spam, raw) in enumerate(mail):
            name = f"data/{number:06}"
            (folder / name).write_bytes(raw)
            print("spam" if is_spam else "ham", name, file=index)
    return folder


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--kind", type=click.Choice(KINDS), default="modern", show_default=True)
@click.option("--count", default=2000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(folder: Path, kind: str, count: int, seed: int) -> None:
    if (folder / "data").exists():
        raise click.ClickException(f"{folder} already holds a corpus")
    write_corpus(folder, generate(kind, count, seed))


if __name__ == "__main__":
    main()
