"""Give a message the result of its best signature, with as little work and waiting as that takes."""

from functools import partial

from milterd.checks.check import CheckedMail, Job
from milterd.checks.dkim.keys import read_key
from milterd.checks.dkim.signed import SignedMail
from milterd.checks.inquiry import Inquiry
from milterd.checks.resolver import DnsError
from milterd.checks.results import NOT_CHECKED, Result

# Among signatures that do not pass, one that still might comes first.
_PRECEDENCE = ("temperror", "fail", "policy", "permerror", "neutral", "none")


class DkimCheck:
    name = "dkim"
    words = ("pass", *_PRECEDENCE)

    def prepare(self, mail: CheckedMail) -> Result | Job:
        if all(name != "dkim-signature" for name, _ in mail.message.all_headers):
            return Result("none")
        if mail.raw is None:
            return NOT_CHECKED  # no signature can be judged on a part
        return partial(_best_result, SignedMail(mail.raw, mail.author))


async def _best_result(mail: SignedMail, inquiry: Inquiry) -> Result:
    words = ["none", *mail.refusals]
    is_author_unsure = False
    inquiry.will_ask([signature.key_name for signature in mail.signatures], "TXT", read_key)
    for signature in mail.signatures:  # the closest to From come first, so no later one is better
        if is_author_unsure and not signature.aligned:
            break
        try:
            key = await inquiry.ask(signature.key_name, "TXT", read_key)
        except DnsError:
            key = "temperror"  # RFC 6376 §6.1.2
            is_author_unsure = signature.aligned
        word = key if isinstance(key, str) else mail.check(signature, key)
        if word == "pass":
            return Result("pass", signature.domain, signature.aligned)
        words.append(word)
    return Result(min(words, key=_PRECEDENCE.index), aligned=is_author_unsure)
