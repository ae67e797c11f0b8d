"""A session with one mailbox. It only reads: LIST, STATUS, EXAMINE, SEARCH and BODY.PEEK.

Every reply is bounded, and every failure is a MailboxError that names its cause.
"""

import imaplib
import re
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from imapclient import IMAPClient

from milterd.config.imap import ImapSettings
from milterd.errors import MilterdError
from milterd.junk.accounts import Accounts
from milterd.junk.folders import Counters, Listed, Role, display_name, find_roles, is_inbox

HEAD_BYTES = 4096
SWEPT_KEYWORD = "$MilterdSwept"  # on mail that milterd itself moved to Junk
_FETCH_BATCH = 250  # keeps a command far below the 8,192 bytes of RFC 7162 §4
SEEN, ANSWERED, DELETED = rb"\seen", rb"\answered", rb"\deleted"
_WHERE_TO_LOOK = "see the server's log, and its ACLs for this login"
_STATUS = "(UIDVALIDITY UIDNEXT MESSAGES)"

# IMAPClient's own parser takes a folder called NIL for nothing, and fails on a name with a lone "[".
_NAME = rb'(?P<name>"(?:[^"\\]|\\.)*"|\S+)'
_LIST_REPLY = re.compile(rb'\((?P<attributes>[^)]*)\) +(?:"\\?(?P<delimiter>.)"|NIL) +' + _NAME, re.I)
_STATUS_REPLY = re.compile(_NAME + rb" +\((?P<items>[^)]*)\)")


class MailboxError(MilterdError):
    """A mailbox cannot be read just now."""


class ConnectError(MailboxError):
    """No safe connection to the server could be made."""


class LoginError(MailboxError):
    """The server refused the name or the password."""


class FolderError(MailboxError):
    """One folder cannot be opened; the session goes on."""


@dataclass(frozen=True)
class Summary:
    uid: int
    size: int
    received: float
    seen: bool
    deleted: bool
    head: bytes  # the first HEAD_BYTES, if they were asked for


class Client(IMAPClient):  # type: ignore[misc]
    def __init__(self, accounts: Accounts) -> None:
        settings = accounts.settings
        tls = settings.security == "tls"
        super().__init__(*settings.address, ssl=tls, ssl_context=accounts.tls, timeout=settings.timeout)
        # imaplib writes a line and its end apart, and the second write would wait 40 ms for an ACK.
        self.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._imap.debug = 0  # its trace would carry SASL responses and mail to the `logging` module
        self.folder_encode = False  # a name goes back exactly as it came
        self.normalise_times = False

    def replies(self, command: str, arguments: str, *kinds: str) -> list[list[bytes]]:
        """The untagged replies of each kind. IMAPClient has no call for LIST's RETURN (RFC 5258)."""
        self._checkok(command, *self._imap._simple_command(command, arguments))
        return [list(_lines(self._imap.untagged_responses.pop(kind, []))) for kind in kinds]


@contextmanager
def open_session(accounts: Accounts, login: str, *, password: str | None = None) -> Iterator["Session"]:
    """With a `password`, the login is the user's own and not the learner's."""
    mechanism, response = accounts.sasl(login) if password is None else ("PLAIN", f"\0{login}\0{password}")
    # A failed XOAUTH2 sends a second challenge, which takes an empty answer.
    responses = iter([response.encode()])
    with failing_as("cannot connect to {} port {}".format(*accounts.settings.address)):
        client = Client(accounts)
    try:
        if accounts.settings.security == "starttls":
            with failing_as("STARTTLS failed"):
                client.starttls(accounts.tls)
        with failing_as("login failed", refusal=LoginError):
            client.sasl_login(mechanism, lambda _: next(responses, b""))
        yield Session(client)
        with suppress(imaplib.IMAP4.error, OSError):
            client.logout()
    finally:
        with suppress(OSError):
            client.shutdown()


class Session:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._examined: tuple[str, int] | None = None
        self._messages = 0

    def folders(self, settings: ImapSettings) -> tuple[list[Listed], dict[str, Role]]:
        """The listing and each folder's role, if those that learning depends on can be read."""
        listing = self.listing()
        roles = find_roles(listing, settings)
        for folder in listing:
            if roles[folder.name] is Role.JUNK and not folder.counters:
                raise MailboxError(f'"{display_name(folder.name)}" cannot be read: {_WHERE_TO_LOOK}')
        return listing, roles

    def listing(self) -> list[Listed]:
        """The user's own folders. Call it first: STATUS of an open folder is stale (RFC 9051 §6.3.11)."""
        client = self.client
        with failing_as("cannot list the folders"):
            options = []
            if client.has_capability("SPECIAL-USE") and client.has_capability("LIST-EXTENDED"):
                options.append("SPECIAL-USE")  # RFC 6154 §2: a plain LIST may leave the attributes out
            if client.has_capability("LIST-STATUS") or client.has_capability("IMAP4rev2"):
                options.append(f"STATUS {_STATUS}")
            returning = f" RETURN ({' '.join(options)})" if options else ""
            lines, statuses = client.replies("LIST", f'"" "*"{returning}', "LIST", "STATUS")
            counters, foreign = dict(_counters(statuses)), self._foreign_prefixes()
            folders = []
            for reply in filter(None, map(_LIST_REPLY.match, lines)):
                name, attributes = _unquote(reply["name"]), reply["attributes"].decode("latin-1").lower()
                delimiter = (reply["delimiter"] or b"").decode("latin-1")
                # A name with a line end in it could not be sent back safely.
                if not (name.isascii() and name.isprintable()) or (name + delimiter).startswith(foreign):
                    continue
                if not {r"\noselect", r"\nonexistent"} & set(attributes.split()):
                    found = counters.get(name) or self._status(name)
                    folders.append(Listed(name, delimiter, frozenset(attributes.split()), found))
        if not any(is_inbox(folder.name) and folder.counters for folder in folders):
            raise MailboxError(f"INBOX cannot be read: {_WHERE_TO_LOOK}")
        return folders

    def examine(self, name: str, validity: int) -> None:
        if self._examined == (name, validity):
            return
        self._examined = None
        with failing_as(f'cannot open "{display_name(name)}"', refusal=FolderError):
            found = self.client.select_folder(name, readonly=True)
        if found.get(b"UIDVALIDITY") != validity:
            raise FolderError(f'"{display_name(name)}" was replaced while it was being read')
        self._examined, self._messages = (name, validity), found.get(b"EXISTS", 0)

    def uids(self, among: range, newest: int, *, deleted: bool = False) -> list[int]:
        """Those in `among`, from the folder's `newest` messages; in order."""
        if not among or not self._messages:
            return []
        # Both ends are numbers, since "50:*" past the end names the last message (RFC 9051 §6.4.9).
        criteria = f"UID {among[0]}:{among[-1]}"
        if min(len(among), self._messages) > newest:
            criteria += f" {self._messages - newest + 1}:*"
        with failing_as("cannot search a folder"):
            return sorted(self.client.search(criteria + " DELETED" * deleted))

    def summaries(self, uids: Sequence[int], *, heads: bool = False) -> Iterator[Summary]:
        """Of those that are still there."""
        items = ["FLAGS", "RFC822.SIZE", "INTERNALDATE"] + [f"BODY.PEEK[]<0.{HEAD_BYTES}>"] * heads
        for start in range(0, len(uids), _FETCH_BATCH):
            for uid, found in self._fetch(uids[start : start + _FETCH_BATCH], items).items():
                size, head = found.get(b"RFC822.SIZE"), found.get(b"BODY[]<0>")
                if size and (head or not heads):  # RFC 2180 §4.1: one just expunged may come back empty
                    flags = _flags(found)
                    received = date.timestamp() if (date := found.get(b"INTERNALDATE")) else 0
                    yield Summary(uid, size, received, SEEN in flags, DELETED in flags, head or b"")

    def download(self, uid: int, limit: int) -> tuple[bytes, set[bytes]]:
        """The message's first `limit` bytes, which are none if it has gone, and its flags."""
        found = self._fetch([uid], ["FLAGS", f"BODY.PEEK[]<0.{limit}>"]).get(uid, {})
        return found.get(b"BODY[]<0>") or b"", _flags(found)

    def _fetch(self, uids: Sequence[int], items: list[str]) -> dict[int, dict[bytes, Any]]:
        with failing_as("cannot fetch from a folder"):
            return dict(self.client.fetch(uids, items))

    def _status(self, name: str) -> Counters | None:
        with suppress(FolderError), failing_as("cannot list the folders", refusal=FolderError):
            [lines] = self.client.replies("STATUS", f"{_quote(name.encode()).decode()} {_STATUS}", "STATUS")
            return dict(_counters(lines)).get(name)
        return None

    def _foreign_prefixes(self) -> tuple[str, ...]:
        """Where other users' and shared folders are (RFC 9051 §6.3.10)."""
        if not self.client.has_capability("NAMESPACE"):
            return ()
        _, others, shared = self.client.namespace()
        return tuple(prefix.decode("latin-1") for prefix, _ in (*(others or ()), *(shared or ())) if prefix)


@contextmanager
def failing_as(what: str, refusal: type[MailboxError] = MailboxError) -> Iterator[None]:
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        advice = "host must be the name on it, and ca_file can name its issuer"
        raise MailboxError(f"{what}: bad certificate: {error.verify_message} ({advice})") from None
    except (imaplib.IMAP4.abort, BrokenPipeError, ConnectionResetError) as error:
        raise MailboxError(f"{what}: the connection was lost: {error}") from None
    except OSError as error:
        raise MailboxError(f"{what}: {error.strerror or error}") from None
    except (imaplib.IMAP4.error, ValueError) as error:
        raise refusal(f"{what}: {error}") from None


def _flags(fetched: dict[bytes, Any]) -> set[bytes]:
    return {flag.lower() for flag in fetched.get(b"FLAGS", ()) if isinstance(flag, bytes)}


def _lines(replies: list[bytes | tuple[bytes, bytes]]) -> Iterator[bytes]:
    """imaplib splits a reply at each literal; join it again, with the literal as a quoted string."""
    line = b""
    for piece in replies:
        if isinstance(piece, tuple):
            line += piece[0].rpartition(b"{")[0] + _quote(piece[1])
        else:
            yield line + piece
            line = b""


def _counters(lines: list[bytes]) -> Iterator[tuple[str, Counters]]:
    for reply in filter(None, map(_STATUS_REPLY.match, lines)):
        words = reply["items"].upper().split()
        items = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        with suppress(KeyError):
            counters = Counters(items[b"UIDVALIDITY"], items[b"UIDNEXT"], items[b"MESSAGES"])
            yield _unquote(reply["name"]), counters


def _quote(text: bytes) -> bytes:
    return b'"' + re.sub(rb'(["\\])', rb"\\\1", text) + b'"'


def _unquote(name: bytes) -> str:
    return (re.sub(rb"\\(.)", rb"\1", name[1:-1]) if name.startswith(b'"') else name).decode("latin-1")
