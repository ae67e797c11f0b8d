"""Links, with the host that a browser would really go to."""

import re
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

# WHATWG URL: backslashes count as slashes, and the host follows the last "@".
_URL = re.compile(
    r"\s*+(?:(?i:https?|ftp):[/\\]*+|//|(?=(?i:www)\.))(?>[^/\\?#@]*+@)*+(\[[^]/]*+\]|[^/\\?#:]*+)(?::\d*+)?([^?#]*+)"
)
# Each opens with a literal, which `re` finds far faster than a choice of words.
_AFTER_SCHEME = re.compile(r"""://[^\s<>"']++""")
_WITHOUT_SCHEME = re.compile(r"""\.(?<=(?<![\w/.@-])(?i:www)\.)[^\s<>"']++""")
_SCHEME = re.compile(r"(?i)(?:https?|ftp)$")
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
    urls = []
    for found in islice(_AFTER_SCHEME.finditer(text), most):
        if scheme := _SCHEME.search(text, max(found.start() - 5, 0), found.start()):
            urls.append(text[scheme.start() : found.end()])
    if "ww." in text or "WW." in text:
        urls += ["www" + found[0] for found in islice(_WITHOUT_SCHEME.finditer(text), most - len(urls))]
    return [link for url in urls if (link := parse_link(url.rstrip(".,;:!?)]")))]
