"""DMARC (RFC 9989): whether From's domain vouches for a message, and what it asks for if not.

A failure's `detail` is the policy that applies. No reports are sent.
"""

import re
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from milterd.checks.check import CheckedMail, Job
from milterd.checks.inquiry import Inquiry
from milterd.checks.resolver import DnsError, NoSuchName, Records
from milterd.checks.results import NOT_CHECKED, Result

_POLICIES = ("none", "quarantine", "reject")
_MOST_LABELS = 7  # §4.10: with the name itself, a walk asks eight questions at most
_VERSION = re.compile(r"[vV][ \t]*=[ \t]*DMARC1[ \t]*(?:;|$)")


class DmarcRecord(NamedTuple):
    """The tags of §4.7, with their defaults filled in and t=y applied."""

    p: str
    sp: str
    np: str
    psd: str
    strict: frozenset[str]  # the checks whose domain must be From's exactly


def read_record(texts: Records) -> DmarcRecord | None:
    records = [text for text in texts if _VERSION.match(text)]
    if len(records) != 1:
        return None
    pairs = (tag.partition("=") for tag in reversed(records[0].lower().split(";")))
    tags = {name.strip(): value.strip() for name, _, value in pairs}
    p = tags.get("p", "none")
    sp = tags.get("sp", p)
    policies = [p, sp, tags.get("np", sp)]
    if not set(policies) <= set(_POLICIES):  # §4.10.1
        if ":" not in tags.get("rua", ""):
            return None
        policies = ["none"] * 3
    lowered = tags.get("t") == "y"  # a domain that is testing asks for one level less
    p, sp, np = (_POLICIES[max(_POLICIES.index(policy) - lowered, 0)] for policy in policies)
    strict = frozenset(check for check in ("dkim", "spf") if tags.get(f"a{check}") == "s")
    return DmarcRecord(p, sp, np, tags.get("psd", "u")[:2], strict)


class DmarcCheck:
    name = "dmarc"
    words = ("pass", "fail", "none", "temperror", "permerror")

    def prepare(self, mail: CheckedMail) -> Result | Job:
        if not mail.client:
            return NOT_CHECKED
        if len(mail.authors) > 1:
            return partial(_judge_several, mail.authors[0], mail.authors[-1])
        return partial(_judge, mail.author) if mail.author else Result("none")


async def _judge_several(first: str, last: str, inquiry: Inquiry) -> Result:
    """A second domain in From must not hide a forgery. Mail programs show the first or the last."""
    inquiry.will_ask([f"_dmarc.{first}", f"_dmarc.{last}"], "TXT", read_record)
    failures = []
    for author in (first, last):
        with suppress(DnsError):
            failures += [result for result in [await _judge(author, inquiry)] if result.word == "fail"]
    return max(failures, key=lambda result: _POLICIES.index(result.detail), default=Result("permerror"))


async def _judge(author: str, inquiry: Inquiry) -> Result:
    found = await _find_policy(author, inquiry)
    if not found:
        return Result("none")
    record, policy = found
    is_certain = True
    for check in ("dkim", "spf"):
        word, domain, aligned, _ = await inquiry.result_of(check)
        if word == "pass" and await _is_aligned(domain, author, check in record.strict, inquiry):
            return Result("pass")
        # Only a fault in From's own DNS leaves a doubt: a forger could arrange any other.
        is_certain &= bool(word) and not (word == "temperror" and aligned)
    return Result("fail", detail=policy) if is_certain else Result("temperror")


async def _find_policy(author: str, inquiry: Inquiry) -> tuple[DmarcRecord, str] | None:
    """§4.10.1: the record of the domain itself, of its organization, or of its public suffix."""
    if record := await inquiry.ask(f"_dmarc.{author}", "TXT", read_record):
        return record, record.p
    records = await _walk(author, inquiry)
    if not records:
        return None
    record = records.get(_organization(author, records)) or list(records.values())[-1]
    is_missing = record.np != record.sp and await inquiry.ask(author, "A", _is_missing)
    return record, record.np if is_missing else record.sp


async def _is_aligned(domain: str, author: str, strict: bool, inquiry: Inquiry) -> bool:
    """§4.4."""
    if domain == author or strict:
        return domain == author
    if domain.split(".")[-2:] != author.split(".")[-2:]:
        return False  # with no walk through a stranger's DNS
    organization = _organization(author, await _walk(author, inquiry))
    if not f".{domain}".endswith(f".{organization}"):
        return False
    return _organization(domain, await _walk(domain, inquiry)) == organization


async def _walk(domain: str, inquiry: Inquiry) -> dict[str, DmarcRecord]:
    """§4.10: the records at a domain and above it, longest name first."""
    labels = domain.split(".")[1:][-_MOST_LABELS:]
    records = {}
    for name in (domain, *(".".join(labels[start:]) for start in range(len(labels)))):
        if record := await inquiry.ask(f"_dmarc.{name}", "TXT", read_record):
            records[name] = record
            if record.psd in ("y", "n"):
                break
    return records


def _organization(domain: str, records: dict[str, DmarcRecord]) -> str:
    """§4.10.2: the highest name with a record, or the one below it if that is a public suffix."""
    highest = next(reversed(records), domain)
    if highest != domain and records[highest].psd == "y":
        return ".".join(domain.split(".")[-highest.count(".") - 2 :])
    return highest


def _is_missing(records: Records) -> bool:
    return isinstance(records, NoSuchName)
