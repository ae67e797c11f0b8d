"""A message's signatures, and the check of one against its key (RFC 6376 §6.1). No I/O.

dkimpy validates the tags, canonicalises and hashes the headers, and does the cryptography. Here it is given
only input of bounded size, since its patterns backtrack, and the body is hashed by `body`, for speed.
"""

import base64
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import dkim

from milterd.checks.alignment import is_aligned
from milterd.checks.dkim.body import hash_body, with_crlf
from milterd.checks.dkim.keys import Key, colon_list
from milterd.config.rules import ascii_domain
from milterd.message import limits
from milterd.message.headers import header_end, header_start

MOST_SIGNATURES = 8
_LONGEST_SIGNATURE = 8 * 1024
_MOST_SIGNED_NAMES = 256
# What a reader is shown of a message, beside From, and how its body is read. Each stands once in honest mail.
_SHOWN = (b"subject", b"to", b"date", b"reply-to", b"content-type", b"content-transfer-encoding")
_LONG_WHITESPACE = b" " * 100
_AS_SPACES = bytes.maketrans(b"\t\n\v\f\r", b"     ")
_FIELD = re.compile(rb"([^:]++):(.*+\n(?>[ \t].*+\n)*+)")

Field = tuple[bytes, bytes]  # a header's name, and all that follows the colon


@dataclass(frozen=True)
class Signature:
    field: Field
    tags: dict[bytes, bytes]
    signed_names: list[bytes]
    domain: str
    key_name: str
    aligned: bool
    relaxed: bool  # the body's canonical form


class SignedMail:
    """`signatures` are worth a look-up, the closest to `author` first. `refusals` are the others' results.

    The body is hashed at once, so that it need not be held while the keys are fetched.
    """

    def __init__(self, raw: bytes, author: str) -> None:
        self.signatures: list[Signature] = []
        self.refusals: list[str] = []
        self._fields: defaultdict[bytes, list[Field]] = defaultdict(list)
        self._body_hashes: dict[bool, tuple[bytes, int]] = {}
        start = header_start(raw)
        end = header_end(raw, start)
        body = end + (2 if raw.startswith(b"\r\n", end) else raw.startswith(b"\n", end))
        if end - start > limits.HEADER_BYTES:
            self.refusals.append("policy")
            return
        for field in _FIELD.findall(with_crlf(raw[start:end].removesuffix(b"\n") + b"\n")):
            self._fields[field[0].lower()].append(field)
        if b"dkim-signature" not in self._fields:
            return
        # Programs disagree on what such headers say, so no signature can vouch for them.
        if body == end < len(raw) or any(name[-1] in b" \t" for name in self._fields):
            self.refusals.append("neutral")
            return
        if len(self._fields[b"from"]) != 1:
            author = ""  # nobody can say which of them a reader is shown
        for field in self._fields[b"dkim-signature"][:MOST_SIGNATURES]:
            signature = _read_signature(field, author)
            if isinstance(signature, str):
                self.refusals.append(signature)
            else:
                self.signatures.append(signature)
        self.signatures.sort(key=lambda signature: (signature.domain != author, not signature.aligned))
        for relaxed in {signature.relaxed for signature in self.signatures}:
            self._body_hashes[relaxed] = hash_body(raw, body, relaxed=relaxed)

    def check(self, signature: Signature, key: Key) -> str:
        """The result word for one signature."""
        tags = signature.tags
        if b"y" in key.flags:
            return "none"  # §3.6.1: mail of a domain that is testing DKIM counts as unsigned
        if not tags[b"a"].startswith(key.kind):
            return "permerror"  # §6.1.2
        if b"s" in key.flags and tags.get(b"i", tags[b"d"]).rpartition(b"@")[2].lower() != tags[b"d"].lower():
            return "permerror"  # §3.6.1: this key may not sign for subdomains
        if any(0 < signature.signed_names.count(name) < len(self._fields.get(name, ())) for name in _SHOWN):
            return "policy"  # §8.15: the lowest one is signed, but clients show the one that was put on top
        digest, length = self._body_hashes[signature.relaxed]
        if int(tags.get(b"l", length)) < length:
            return "policy"  # §8.2: anyone may have written the rest
        try:
            intact = digest == base64.b64decode(tags[b"bh"]) and self._headers_verify(signature, key)
        except (dkim.DKIMException, ValueError):  # bad base64, or a signature of the wrong size
            return "fail"
        return "pass" if intact else "fail"

    def _headers_verify(self, signature: Signature, key: Key) -> bool:
        verifier = dkim.DKIM()
        verifier.pk, verifier.keysize, verifier.ktag = key.public, key.bits, key.kind
        # §5.4.2: each name takes one more field, from the bottom up. dkimpy takes a further From, so that
        # an added one breaks the signature.
        wanted = Counter([*signature.signed_names, b"from"])
        verifier.headers = [f for name, count in wanted.items() for f in self._fields.get(name, [])[-count:]]
        # Without bh= it leaves the body alone.
        tags = {tag: value for tag, value in signature.tags.items() if tag != b"bh"}
        return bool(verifier.verify_sig_process(tags, list(signature.signed_names), signature.field, None))


def _read_signature(field: Field, author: str) -> Signature | str:
    """The signature, or the result that it gets unchecked."""
    value = field[1]
    if len(value) > _LONGEST_SIGNATURE or _LONG_WHITESPACE in value.translate(_AS_SPACES):
        return "policy"
    try:
        tags = dkim.parse_tag_value(value)
        if b"dns/txt" in colon_list(tags.get(b"q", b"")):
            del tags[b"q"]  # §3.5: it is a list, which dkimpy takes for one word
        dkim.validate_signature_fields(tags)
        dkim.CanonicalizationPolicy.from_c_value(tags.get(b"c"))
        int(tags.get(b"l", 0))
        domain, selector = (ascii_domain(tags[tag].decode()) for tag in (b"d", b"s"))  # RFC 8616 §5
    except (
        dkim.DKIMException,
        dkim.InvalidTagValueList,
        dkim.InvalidCanonicalizationPolicyError,
        ValueError,
        IndexError,
    ):
        return "neutral"
    if not re.fullmatch(r"[\w-]+(?:\.[\w-]+)*", domain, re.ASCII):
        return "neutral"
    names = colon_list(tags[b"h"])
    if b"from" not in names:
        return "permerror"  # §6.1.1
    if tags[b"a"] == b"rsa-sha1" or len(names) > _MOST_SIGNED_NAMES:  # RFC 8301 §3.1
        return "policy"
    key_name = f"{selector}._domainkey.{domain}"
    relaxed = tags.get(b"c", b"").endswith(b"/relaxed")
    return Signature(field, tags, names, domain, key_name, is_aligned(domain, author), relaxed)
