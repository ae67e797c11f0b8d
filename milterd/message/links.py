"""Links, with the host that a browser would really go to."""

import re
from typing import NamedTuple
from urllib.parse import unquote

# WHATWG URL: backslashes count as slashes, and the host follows the last "@".
_URL = re.compile(
    r"\s*+(?:(?i:https?|ftp):[/\\]*+|//|(?=(?i:www)\.))(?:[^/\\?#@]*+@)*+(\[[^]/]*+\]|[^/\\?#:]*+)(?::\d*+)?([^?#]*+)"
)
_BARE_URL = re.compile(r"""(?:[hH][tT][tT][pP][sS]?://|ftp://|www\.|WWW\.)[^\s<>"']++""")
_LONGEST_URL = 4096


class Link(NamedTuple):
    url: str
    host: str
    path: str
    shown: str


def parse_link(url: str, shown: str = "") -> Link | None:
    """None for what does not lead to a server: `mailto:`, `cid:`, a fragment."""
    url = url[:_LONGEST_URL]
    if "\n" in url or "\t" in url:
        url = url.replace("\n", "").replace("\r", "").replace("\t", "")
    found = _URL.match(url)
    if not found or not found[1]:
        return None
    host = unquote(found[1]) if "%" in found[1] else found[1]
    return Link(url, host[-255:].lower().rstrip(". "), found[2], shown)


def bare_links(text: str, most: int) -> list[Link]:
    links: list[Link] = []
    for _, found in zip(range(most), _BARE_URL.finditer(text), strict=False):
        if link := parse_link(found[0].rstrip(".,;:!?)]")):
            links.append(link)
    return links
