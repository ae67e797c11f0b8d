"""Keep only the headers that the sender's side wrote.

What a site adds on the way, and what other filters think, must not be evidence: a message has to look
the same at delivery and in the mailbox, and an old Junk folder must teach more than the old filter.
"""

import re

from milterd.message.headers import Header, decode_words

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

# Postfix (under any mail_name), Dovecot, milterd, or a content filter on loopback.
_LOCAL_HOP = re.compile(
    r"\((?:Postfix|Dovecot|milterd|amavis)|\bwith (?:UTF8)?LMTP|^from localhost |"
    r"\sby \S+ \([A-Za-z][^()]{0,40}\)\s+with \w+ id [0-9A-Za-z]{6,}\b"
)
_SUBJECT_TAG = re.compile(
    r"(?i)^(?:[*\[{(+]++ ?(?:possible |suspected )?(?:spam|junk)\b[\d\s.:/?=()-]{0,20}?[*\]})+]++:?\s*+)++"
)


def senders_headers(headers: list[Header]) -> list[Header]:
    """Filter and decode.

    A site's own Received lines are the run at the top written by software of its kind. The run may take in
    the sender's last hops too; what matters is that it does so at every stage of delivery.
    """
    kept = []
    local = True
    for name, value in headers:
        if name in _IGNORED or (name[0] == "x" and name.startswith(_IGNORED_PREFIXES)):
            continue
        if name == "received" and local and (local := bool(_LOCAL_HOP.search(value))):
            continue
        if "=?" in value:
            value = decode_words(value).replace("\n", " ")
        kept.append((name, _SUBJECT_TAG.sub("", value, 1) if name == "subject" else value))
    return kept
