"""`doctor --send`: hand in one test message as the Internet would, and see where it lands."""

import email.parser
import email.policy
import email.utils
import shlex
import smtplib
from email.message import EmailMessage
from pathlib import Path

from milterd.addresses import Mailboxes
from milterd.admin.doctor.finding import RECONNECT, Finding
from milterd.admin.doctor.imap import imap_fix
from milterd.admin.postfix import addressing, names
from milterd.admin.postfix.setup import PostfixSetup
from milterd.config import Config
from milterd.config.endpoint import Endpoint
from milterd.errors import ConfigError, MilterdError, StoreError
from milterd.filter.self_test import SELF_TEST_HEADER, self_test_mark
from milterd.junk.accounts import Accounts
from milterd.junk.diagnostics import FiledCopy, await_message, check_login
from milterd.store import Store

_SUBJECT = "test message"
_WAIT_SECONDS = 30
_TEXT = """\
Your mail administrator sent this to check that spam reaches your Junk folder.
You can delete it. The filter learns nothing from it.
"""


def follow_test_message(config: Config, address: str, via: str | None) -> Finding:
    if not address.isprintable() or not all(address.rpartition("@")) or " " in address:
        raise ConfigError(f'--send: "{address}" is not an address')
    server = _server(config, via)
    try:
        with Store.open(config.store, create=False) as store:
            message = _message(address, store.secret)
    except StoreError as error:
        return _fault(f"it cannot be marked as a test: {error}", "mend the store first")
    if not config.imap:
        fix = "look in that user's Junk folder"
        return _send(server, message) or Finding(
            "advice", _SUBJECT, "it was sent, and without [imap] it cannot be followed", fix
        )
    try:
        accounts, mailbox = Accounts(config.imap), Mailboxes(config.addresses).mailbox
        login = next((one for one in accounts.logins if mailbox(one) == mailbox(address)), mailbox(address))
        check_login(accounts, login)  # first, so that nothing is sent to a stranger
        return _send(server, message) or _judge(
            config, login, await_message(accounts, login, message["Message-ID"], _WAIT_SECONDS)
        )
    except MilterdError as error:
        return _fault(f"the mailbox of {address} cannot be read: {error}", imap_fix(config.imap, error))


def _server(config: Config, via: str | None) -> Endpoint:
    if via:
        try:
            return names.tcp(Endpoint.parse(via, Path()), "--via")
        except ValueError:
            raise ConfigError(f'--via: "{via}" is not host:port') from None
    if front := next((one for one in config.listen if one.door == "front" and one.address.port), None):
        return names.tcp(front.address)
    postfix = PostfixSetup.read() or PostfixSetup()
    port = next((int(service.port) for service in postfix.port_25() if service.port.isdecimal()), 25)
    return names.tcp(Endpoint(next(iter(addressing.public_hosts(postfix)), "127.0.0.1"), port))


def _message(address: str, secret: bytes) -> EmailMessage:
    message = EmailMessage()
    message["From"] = f"milterd doctor <{address}>"
    message["To"] = address
    message["Subject"] = "A test of the spam filter"
    message["Date"] = email.utils.formatdate(localtime=True)
    message["Message-ID"] = email.utils.make_msgid(domain="milterd.invalid")
    message["Auto-Submitted"] = "auto-generated"  # RFC 3834: no vacation reply
    message[SELF_TEST_HEADER] = self_test_mark(secret, message["Message-ID"])
    message.set_content(_TEXT)
    return message


def _send(server: Endpoint, message: EmailMessage) -> Finding | None:
    """With no sender, so that nothing can bounce."""
    try:
        with smtplib.SMTP(server.host, server.port, "doctor.milterd.invalid", timeout=_WAIT_SECONDS) as smtp:
            smtp.send_message(message, from_addr="")
    except smtplib.SMTPException as error:
        return _fault(f"{server} did not take it: {error}", "see Postfix's log")
    except OSError as error:
        return _fault(f"cannot reach {server}: {error.strerror or error}", "start Postfix, or give --via")
    return None


def _judge(config: Config, login: str, copies: list[FiledCopy]) -> Finding:
    if not copies:
        text = f"it reached neither the inbox nor Junk of {login} within {_WAIT_SECONDS} s"
        return _fault(text, "see `mailq`, Postfix's log, and this user's own Sieve rules")
    copy = max(copies, key=lambda one: one.is_junk)
    headers = email.parser.BytesHeaderParser().parsebytes(copy.headers)
    place = f"{copy.folder} of {login}"
    if "X-Milterd-Stamp" not in headers:
        return _fault(f"it reached {place} unscored", "mend the faults above; else see milterd's log")
    if not config.bayes.flag or "X-Milterd-Spam" in headers:  # the site, or this user, wants none filed
        return Finding("ok", _SUBJECT, f"it was scored, and reached {place}")
    if not copy.is_junk:
        return _fault(f"it was scored, but reached {place} and not Junk", RECONNECT)
    if not copy.is_subscribed:
        fix = shlex.join(["doveadm", "mailbox", "subscribe", "-u", login, copy.folder])
        return _fault(f"it reached {place}, which is not subscribed, so mail programs may hide it", fix)
    return Finding("ok", _SUBJECT, f"it was flagged, and reached {place}")


def _fault(text: str, fix: str) -> Finding:
    return Finding("fault", _SUBJECT, text, fix)
