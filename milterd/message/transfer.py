"""From bytes to text, as leniently as mail clients: the transfer encoding (RFC 2045 §6), then the charset."""

import binascii
import re
import string
from contextlib import suppress
from functools import lru_cache

import webencodings

_NOT_BASE64 = bytes(set(range(256)) - set(f"{string.ascii_letters}{string.digits}+/=".encode()))
_LIST_FOOTER = re.compile(rb"\n(?=--|__|\r?\n\S++ \S)")
_MOST_PADDED_PIECES = 100_000
# RFC 2045 §6.7: a transport may have added blanks after a soft line break's "=".
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++\r?\n")
_ESCAPE = 0x1B
_ASCII = ("us-ascii", "ascii", "ansi_x3.4-1968")
# Labels that mail uses, and that the WHATWG table lacks or refuses to decode.
_MAIL_CHARSETS = {
    "cp850": "cp850", "cp932": "cp932", "cp936": "gbk", "cp949": "cp949", "cp950": "cp950", "euc-cn": "gbk",
    "hz-gb-2312": "hz", "iso-2022-jp-2": "iso2022_jp_2", "iso-2022-kr": "iso2022_kr", "latin-1": "cp1252",
    "utf-32": "utf-32", "utf-7": "utf-7", "unicode-1-1-utf-7": "utf-7", "win-1251": "cp1251",
}  # fmt: skip


def decode_text(data: bytes, charset: str) -> str:
    """Decode by a part's or a word's label. Programs that know no better call their UTF-8 ASCII."""
    return (decode_8bit if charset.lower() in _ASCII else decode_charset)(data, charset)


def decode_8bit(data: bytes, charset: str) -> str:
    """Bytes with no label of their own are UTF-8 (RFC 6532), or in older mail the `charset` around them."""
    if _ESCAPE not in data or b"\x1b$" not in data:  # ISO-2022 keeps to seven bits, so it passes for UTF-8
        try:
            return data.decode()
        except UnicodeDecodeError:
            pass
    return decode_charset(data, charset)


def decode_charset(data: bytes, charset: str) -> str:
    """Decode by the WHATWG table of labels. A missing or unknown label means UTF-8."""
    if codec := _MAIL_CHARSETS.get(charset.lower()):
        # Python's ISO-2022 codecs raise on some escapes whatever the handler; UTF-7 can spell a surrogate.
        with suppress(RuntimeError):
            return data.decode(codec, "replace").encode(errors="replace").decode()
    text: str = webencodings.decode(data, _encoding(charset[:40]))[0]
    return text


@lru_cache(maxsize=256)
def _encoding(label: str) -> object:
    encoding = webencodings.lookup(label) if label.isascii() else None
    return encoding if encoding and encoding.name != "replacement" else webencodings.UTF8


def decode_transfer(data: bytes, encoding: str) -> bytes:
    if "base64" in encoding:
        encoded, *footer = _LIST_FOOTER.split(data, maxsplit=1)
        return b"\n".join([decode_base64(encoded), *footer])
    if "quoted-printable" in encoding:
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"", data))
    return data


def decode_base64(data: bytes) -> bytes:
    """Padding may be missing, or stand in the middle where a sender encoded line by line."""
    pieces = data.translate(None, _NOT_BASE64).split(b"=", _MOST_PADDED_PIECES)[:_MOST_PADDED_PIECES]
    whole_bytes = (piece[:-1] if len(piece) % 4 == 1 else piece for piece in pieces if piece)
    return b"".join(binascii.a2b_base64(piece + b"=" * (-len(piece) % 4)) for piece in whole_bytes)
