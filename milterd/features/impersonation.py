"""The forms in which a name or a domain is compared with those that a user knows.

They are sets to intersect and not distances to measure, because what a user knows is kept only as hashes.
"""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from milterd.message.domains import registered_domain
from milterd.message.text import fold

_LONGEST_NAME = 100
_LONGEST_DOMAIN = 80
_SHORTEST_TO_MISSPELL = 6  # below it, honest names lie one letter apart: gmail, ymail, email
_WORD = re.compile(r"[^\W\d_]+")
# Letters that pass for one another. Punctuation is dropped.
_SHAPES = str.maketrans("01i5аеорсухіјѕԁӏһԛԝονα", "ollsaeopcyxljsdlhqwova", "-.")


@lru_cache(maxsize=10_000)
def name_form(name: str) -> str:
    """The same for "Archer, Ann" and "ANN ARCHER". Empty for one Latin word, which many people share."""
    words = _WORD.findall(_without_accents(fold(name[:_LONGEST_NAME])))
    if "@" in name or (len(words) == 1 and words[0].isascii()):
        return ""
    return " ".join(sorted(map(_shape, words)))


@lru_cache(maxsize=10_000)
def known_forms(domain: str) -> frozenset[str]:
    """A registered domain's shape, and that with any one letter gone: two that differ by a slip share one."""
    if len(domain) > _LONGEST_DOMAIN:
        return frozenset()
    readable = _readable(domain)
    is_long = len(readable.partition(".")[0]) >= _SHORTEST_TO_MISSPELL
    slips = (readable[:at] + readable[at + 1 :] for at in range(len(readable)) if is_long)
    return frozenset(map(_shape, (readable, *slips)))


@lru_cache(maxsize=10_000)
def suspect_forms(host: str) -> frozenset[str]:
    """Those of its registered domain, and what it starts with: example-org.com, example.org.shop.com."""
    domain = registered_domain(host)
    starts = domain.partition(".")[0], "".join(host.split(".", 2)[:2])
    return known_forms(domain) | {_shape(start) for start in starts}


def _readable(domain: str) -> str:
    labels = domain.split(".")
    with suppress(UnicodeError):
        labels = [s[4:].encode().decode("punycode") if s.startswith("xn--") else s for s in labels]
    return _without_accents(".".join(labels))


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def _shape(text: str) -> str:
    return text.translate(_SHAPES).replace("rn", "m").replace("vv", "w")
