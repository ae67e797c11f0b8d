"""Keep only the headers that the sender's side wrote.

What a site adds on the way, and what other filters think, must not be evidence: a message has to look
the same at delivery and in the mailbox, and an old Junk folder must teach more than the old filter.
"""

import re

from milterd.message.headers import Header, decode_words
from milterd.message.memo import Memo

_TRACE = (
    "return-path delivered-to x-original-to envelope-to x-envelope-to x-envelope-from delivery-date "
    "authentication-results received-spf dkim-filter dmarc-filter x-mailbox-line x-greylist x-sieve "
    "x-sieve-redirected-from"
)
_DROPPED_BY_POSTFIX = "bcc resent-bcc content-length"
_CLIENT_STATUS = (
    "status x-status x-keywords x-uid x-uidl x-imap x-imapbase x-label lines x-account-key x-tuid"
)
_VERDICTS = "x-bogosity x-scanned-by x-junk x-junk-score x-ui-filterresults x-forefront-antispam-report"
_IGNORED = frozenset(f"{_TRACE} {_DROPPED_BY_POSTFIX} {_CLIENT_STATUS} {_VERDICTS}".split())
_IGNORED_PREFIXES = (
    "x-milterd", "x-spam", "x-rspam", "x-virus", "x-amavis", "x-dspam", "x-crm114", "x-mailscanner",
    "x-barracuda", "x-proofpoint",
    "x-microsoft-antispam", "x-antivirus", "x-assp", "x-mozilla-", "x-evolution", "x-kmail",
    "x-gmail-labels", "x-gm-thrid", "x-original-subject",
)  # fmt: skip
_IS_SENDERS = Memo(lambda name: name not in _IGNORED and not name.startswith(_IGNORED_PREFIXES))

# How Postfix signs a Received line, under any mail_name; and Dovecot, milterd and amavis.
_LOCAL_SOFTWARE = re.compile(
    r"\((?:Postfix|Dovecot|milterd|amavis|[A-Za-z][^()]{0,40}+\) +with \w++ id [0-9A-Za-z]{6,}+\b)"
)
_SUBJECT_TAG = re.compile(
    r"(?i)^(?>[*\[{(+]++ ?(?:possible |suspected )?(?:spam|junk)\b[\d\s.:/?=()-]{0,20}?[*\]})+]++:?\s*+)++"
)


def senders_headers(headers: list[Header], charset: str = "") -> list[Header]:
    """Filter and decode. `charset` is that of the message's text.

    A site's own Received lines are the run at the top written by software of its kind. The run may take in
    the sender's last hops too; what matters is that it does so at every stage of delivery.
    """
    kept = []
    local = True
    for header in headers:
        name, value = header
        if not _IS_SENDERS[name] or (local and name == "received" and (local := _is_local_hop(value))):
            continue
        # One character is found several times faster than two.
        if name == "subject" or ("?" in value and "=?" in value) or not value.isascii():
            value = decode_words(value, charset).replace("\n", " ")
            header = name, without_spam_tag(value) if name == "subject" else value
        kept.append(header)
    return kept


def without_spam_tag(subject: str) -> str:
    return _SUBJECT_TAG.sub("", subject, 1)


def _is_local_hop(value: str) -> bool:
    lmtp = " with LMTP" in value or " with UTF8LMTP" in value
    return lmtp or value.startswith("from localhost ") or bool(_LOCAL_SOFTWARE.search(value))
