"""Look a message over once, for everything that any rule asks about.

Each thing to look for is registered with some bits, and `gather` returns the bits of all that were found.
The cost follows the message and what is found in it, not the number of things looked for.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import attrgetter, or_

from milterd.checks.results import Results
from milterd.config.rules import domain_entry
from milterd.config.schema import did_you_mean
from milterd.errors import ConfigError
from milterd.features.rules.disguises import DISGUISES
from milterd.features.rules.patterns import PatternSet
from milterd.features.rules.phrases import phrase_patterns
from milterd.message.provenance import senders_headers
from milterd.message.read import TRAITS, Attachment, Link, Message
from milterd.message.text import fold

# The keys that hold patterns for links and attachments, and the attribute that each searches.
LINK_PATTERNS = {"link_host": "host", "link_path": "path", "link_url": "url", "link_text": "shown"}
ATTACHMENT_PATTERNS = {"attachment_name": "name", "attachment_type": "content_type"}
RAN = ""  # stands for any result of a check
_FOLDED = ("text", "subject", "link_text")


class _Thresholds:
    """The bits of every threshold that a number reaches, by one bisection."""

    def __init__(self) -> None:
        self.bits: defaultdict[int, int] = defaultdict(int)

    def compile(self) -> None:
        self._steps = sorted(self.bits)
        self._reached = list(accumulate((self.bits[step] for step in self._steps), or_, initial=0))

    def reached(self, number: int) -> int:
        return self._reached[bisect_right(self._steps, number)]


class _Domains(dict[str, int]):
    """Bits by domain. A domain stands for its subdomains too."""

    def add(self, written: str, bits: int) -> None:
        domain = domain_entry(written)
        # Under both spellings: to encode each of a message's hosts could take seconds.
        labels = domain.split(".")
        readable = [s[4:].encode().decode("punycode") if s.startswith("xn--") else s for s in labels]
        for spelling in (labels, readable):
            for start in range(len(spelling)):  # its parents get no bits, but lead `covering` on
                name = ".".join(spelling[start:])
                self[name] = self.get(name, 0) | (0 if start else bits)

    def covering(self, host: str) -> int:
        found = 0
        dot = len(host)
        while dot >= 0:
            dot = host.rfind(".", 0, dot)
            bits = self.get(host[dot + 1 :])
            if bits is None:
                break
            found |= bits
        return found


class Evidence:
    def __init__(self) -> None:
        self._patterns: dict[str, PatternSet] = {}  # by the rule's key
        self._header_patterns: dict[str, PatternSet] = {}
        self._phrase_bits = 0
        self._headers: defaultdict[str, int] = defaultdict(int)
        self._traits: defaultdict[str, int] = defaultdict(int)
        self._results: defaultdict[tuple[str, str | bool], int] = defaultdict(int)
        self._link_domains = _Domains()
        self._signing_domains = _Domains()
        self._sizes = {"characters": _Thresholds(), "links": _Thresholds()}

    def look_for(self, key: str, item: str, bits: int) -> None:
        """Register one item of a rule's list. ValueError says what is wrong with it."""
        if key == "phrases":
            # Phrases share the text's pass.
            for pattern in phrase_patterns(item):
                _set_for(self._patterns, "text").add(pattern, bits)
            self._phrase_bits |= bits
        elif key in ("header_present", "header_absent"):
            self._headers[_header_name(item)] |= bits
        elif key == "traits":
            self._traits[_trait(item)] |= bits
        elif key == "link_domain":
            self._link_domains.add(item, bits)
        elif key == "dkim_domain":
            self._signing_domains.add(item, bits)
        else:
            if key in _FOLDED:
                _check_folded(item)
            _set_for(self._patterns, key).add_written(item, bits)

    def look_in_header(self, name: str, pattern: str, bits: int) -> None:
        name = _header_name(name)
        self._headers[name] |= 0
        _set_for(self._header_patterns, name).add_written(pattern, bits)

    def look_for_result(self, check: str, outcomes: Iterable[str | bool], bits: int) -> None:
        """An outcome is a result's word, or whether the result vouches for From."""
        for outcome in outcomes:
            self._results[check, outcome] |= bits

    def look_for_size(self, of: str, at_least: int, bits: int) -> None:
        self._sizes[of].bits[at_least] |= bits

    def compile(self) -> None:
        for key, patterns in (*self._patterns.items(), *self._header_patterns.items()):
            try:
                patterns.compile()
            except ValueError as error:
                raise ConfigError(f"the rules on {key}: {error}; use fewer or simpler ones") from None
        for thresholds in self._sizes.values():
            thresholds.compile()
        self._disguises = [
            (test, self._traits[name]) for name, test in DISGUISES.items() if name in self._traits
        ]

    def gather(self, message: Message, results: Results) -> int:
        found = self._sizes["characters"].reached(len(message.text))
        found |= self._sizes["links"].reached(len(message.links))
        if text := self._patterns.get("text"):
            found |= text.search(message.text) | (text.search(message.subject) & self._phrase_bits)
        if subject := self._patterns.get("subject"):
            found |= subject.search(message.subject)
        headers = self._headers
        for name, value in message.headers:
            if name in headers:
                found |= headers[name]
                if name in self._header_patterns:
                    found |= self._header_patterns[name].search(value)
        if message.links:
            found |= self.in_links(message.links)
        if message.attachments:
            found |= self.in_attachments(message.attachments)
        for trait in message.traits:
            found |= self._traits.get(trait, 0)
        for test, bits in self._disguises:
            if test(message):
                found |= bits
        for check, result in results.items():
            for outcome in (RAN, result.word, result.vouches):
                found |= self._results.get((check, outcome), 0)
        if self._signing_domains:
            found |= self._signing_domains.covering(results["dkim"].domain)
        return found

    def in_links(self, links: Sequence[Link]) -> int:
        found = self._in_each(links, LINK_PATTERNS)
        if self._link_domains:
            for host in {link.host for link in links}:
                found |= self._link_domains.covering(host)
        return found

    def in_attachments(self, attachments: Sequence[Attachment]) -> int:
        return self._in_each(attachments, ATTACHMENT_PATTERNS)

    def _in_each(self, items: Sequence[object], attributes: dict[str, str]) -> int:
        """One search for each key, over all the distinct values, a line each."""
        found = 0
        for key, attribute in attributes.items():
            if patterns := self._patterns.get(key):
                found |= patterns.search("\n".join(set(map(attrgetter(attribute), items))))
        return found


def _set_for(sets: dict[str, PatternSet], key: str) -> PatternSet:
    if key not in sets:
        sets[key] = PatternSet()
    return sets[key]


def _header_name(written: str) -> str:
    name = written.strip().removesuffix(":").lower()
    if not name or not all("!" <= character <= "~" and character != ":" for character in name):
        raise ValueError(f'"{written}" is not the name of a header')  # RFC 5322 §3.6.8
    if not senders_headers([(name, "")]):
        raise ValueError(f'rules never see "{written}", which delivery or another filter adds or removes')
    return name


def _trait(written: str) -> str:
    trait, known = written.strip().lower(), sorted((*TRAITS, *DISGUISES))
    if trait not in known:
        raise ValueError(f'"{written}" is not one of {", ".join(known)}{did_you_mean(trait, known)}')
    return trait


def _check_folded(pattern: str) -> None:
    """A pattern for folded text would silently never match a character that folding replaces."""
    for character in () if pattern.isascii() else pattern:
        if not character.isascii() and (folded := fold(character)) != character.lower():
            raise ValueError(f'"{character}" is read as "{folded}" in mail, so write that in \'{pattern}\'')
