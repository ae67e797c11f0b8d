"""Links, with the host that a browser would really go to."""

import re
import socket
import unicodedata
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from milterd.message.domains import has_known_ending
from milterd.message.memo import Memo
from milterd.message.text import without_invisible

# WHATWG URL: backslashes count as slashes, and the host follows the last "@".
_SCHEME_OR_SLASHES = r"(?i:https?|ftp):[/\\]*+|[/\\]{2,}+"
_URL = re.compile(
    rf"(?>({_SCHEME_OR_SLASHES}))?+(?>[^/\\?#@]*+@)*+(\[[^]/]*+\]|[^/\\?#:]*+)(?::\d*+)?([^?#]*+)"
)
_OTHER_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+-]*+:|#")
_HOST_NAME = re.compile(r"(?>[\w-]++\.)++[\w-]++")
_NUMBERS = re.compile(r"[0-9][0-9a-fx.]*+")
_PAGE = re.compile(r"\.(?:s?html?|php|aspx?|pl|py|sh|md|zip|mov)$")
_BLANKS = "".join(map(chr, range(33)))
_LONGEST_URL = 4096
_LONGEST_HOST = 255

# In running text a link ends at a space, a quotation mark, or the punctuation of any script.
_REST = r"""[^\s<>"'`|«»\u2010-\u2027\u060c\u061b\u061f\u3001\u3003-\u303f\uff01-\uff0c\uff1a-\uff1f]*+"""
# Each opens with a literal, which `re` finds far faster than a choice of words.
_AFTER_SCHEME = re.compile(f"://{_REST}")
_AFTER_WWW = re.compile(rf"\.(?<=(?<![A-Za-z0-9_/.@-])(?i:www)\.){_REST}")
_AFTER_NAME = re.compile(rf"\.[A-Za-z]{{2,12}}+/{_REST}")
_SCHEME = re.compile(r"(?i)(?:https?|ftp)$")
_NAME_BACKWARDS = re.compile(r"(?i)[a-z0-9-][a-z0-9.-]*+(?![/@_])(?<!www)")
# Chinese, Japanese and Thai go on without a space after a host.
_AFTER_HOST = re.compile(
    r"^((?>\w++://)?+[^/]*?\.[A-Za-z]{2,}+)(?:[\u0e00-\u0eff\u2030-\u2bff\u3040-\ud7ff\U0001f000-\U0001ffff,;!*)\]}]|。(?![A-Za-z]))"
)
_TRAILING = ".,;:!?)]}*_~。"


class Link(NamedTuple):
    url: str
    host: str
    path: str
    shown: str


def parse_link(url: str, shown: str = "", base: Link | None = None) -> Link | None:
    """None for what does not lead to a server: `mailto:`, `cid:`, a fragment."""
    url = url.strip(_BLANKS)
    if "\n" in url or "\t" in url or "\r" in url:
        url = url.replace("\n", "").replace("\r", "").replace("\t", "")
    found = _URL.match(url)
    assert found, "the pattern matches the empty string"
    scheme, host, path = found.groups()
    if not scheme and _OTHER_SCHEME.match(url):
        return None
    if not scheme and base:
        folder = "" if url.startswith("/") else base.path.rpartition("/")[0] + "/"
        return parse_link(f"{base.url.partition('//')[0]}//{base.host}{folder}{url}", shown)
    host = _NORMAL_HOSTS[host[-_LONGEST_URL:]]
    # With no page to be relative to, mail clients take "example.org/a" for an address on the web.
    if not host or not (scheme or (_names_a_site(host, path) and found.start(2) == 0)):
        return None
    return Link(url[:_LONGEST_URL], host, path[:_LONGEST_URL], shown)


def _names_a_site(host: str, path: str) -> bool:
    if host.startswith("www."):
        return True
    return (
        bool(_HOST_NAME.fullmatch(host)) and has_known_ending(host) and bool(path or not _PAGE.search(host))
    )


def _normal_host(host: str) -> str:
    """As UTS 46 maps it, which keeps ß; and an IPv4 address in its usual form, not as 0xC0000207."""
    host = unquote(host)
    if not host.isascii():
        host = unicodedata.normalize("NFKC", without_invisible(host)[-_LONGEST_HOST:]).replace("。", ".")
    host = host[-_LONGEST_HOST:].lower().rstrip(". ")
    if _NUMBERS.fullmatch(host):
        with suppress(OSError):
            return socket.inet_ntoa(socket.inet_aton(host))
    return host


_NORMAL_HOSTS = Memo(_normal_host)


def bare_links(text: str, most: int) -> list[Link]:
    """The links that a mail client makes of running text."""
    urls = []
    for found in islice(_AFTER_SCHEME.finditer(text), most):
        if scheme := _SCHEME.search(text, max(found.start() - 5, 0), found.start()):
            urls.append(text[scheme.start() : found.end()])
    urls += ["www" + found[0] for found in islice(_AFTER_WWW.finditer(text), most)]
    for found in islice(_AFTER_NAME.finditer(text), most):
        before = text[max(found.start() - _LONGEST_HOST, 0) : found.start()]
        if name := _NAME_BACKWARDS.match(before[::-1]):
            urls.append(name[0][::-1] + found[0])
    return [link for url in urls[:most] if (link := _BARE_LINKS[url[:_LONGEST_URL]])]


def _bare_link(url: str) -> Link | None:
    """Without what follows it in the sentence."""
    found = _AFTER_HOST.match(url)
    return parse_link(found[1] if found and "@" not in url else url.rstrip(_TRAILING))


_BARE_LINKS = Memo(_bare_link)  # footers and signatures bring the same ones again and again
