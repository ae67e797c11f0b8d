"""A connection to the IMAP server: every reply is bounded in time and size, and every failure is named.

No error repeats what the server or a library said, since that can hold mail or a password.
"""

import imaplib
import io
import re
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from imapclient import IMAPClient

from milterd.errors import MilterdError
from milterd.junk.accounts import Accounts
from milterd.junk.replies import Reply

_REPLY_BYTES = 96 << 20
_REPLY_LINES = 200_000
_SLOWEST_DOWNLOAD = 100_000  # bytes a second: a large message earns the time that it needs
# RFC 5530 §3
_CODES = re.compile(
    r"\[(?:UNAVAILABLE|AUTHENTICATIONFAILED|AUTHORIZATIONFAILED|EXPIRED|PRIVACYREQUIRED|CONTACTADMIN|NOPERM"
    r"|INUSE|EXPUNGEISSUED|CORRUPTION|SERVERBUG|CLIENTBUG|CANNOT|LIMIT|OVERQUOTA|NONEXISTENT)\]"
)


class MailboxError(MilterdError):
    """A mailbox cannot be read just now."""


class ConnectError(MailboxError):
    """No safe connection to the server could be made."""


class LoginError(MailboxError):
    """The server refused the name or the password."""


class DisconnectedError(MailboxError):
    """The server closed the connection, or broke the protocol."""


class FolderError(MailboxError):
    """One folder, or one message, cannot be read; the session goes on."""


class _TimedStream(io.RawIOBase):
    """A socket's own timeout starts again with each byte, so a server that keeps talking never meets it."""

    def __init__(self, sock: socket.socket, timeout: float) -> None:
        self._socket, self._timeout = sock, timeout
        self.begin_reply()

    def begin_reply(self) -> None:
        self._deadline, self._bytes = time.monotonic() + self._timeout, 0
        self.lines, self.downloading = 0, False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._bytes > _REPLY_BYTES or self.lines > _REPLY_LINES:
            raise OSError(0, "the server's reply does not end")
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(min(left, self._timeout))
        size = self._socket.recv_into(buffer)
        self._bytes += size
        self._deadline += self.downloading * size / _SLOWEST_DOWNLOAD
        return size


class _Connection(imaplib.IMAP4):
    """imaplib, with the methods replaced that it offers for another transport."""

    def __init__(self, accounts: Accounts) -> None:
        self._accounts, self._timeout = accounts, accounts.settings.timeout
        super().__init__(*accounts.settings.address)

    def open(self, host: str = "", port: int = 0, timeout: float | None = None) -> None:
        self.host, self.port = host, port
        self.sock = socket.create_connection((host, port), self._timeout)
        # imaplib writes a line and its end apart, and the second write would wait 40 ms for an ACK.
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.start_stream(encrypted=self._accounts.settings.security == "tls")

    def start_stream(self, *, encrypted: bool) -> None:
        """What was read before TLS began is dropped (RFC 9051 §6.2.1)."""
        if encrypted and self._accounts.tls:
            self.sock = self._accounts.tls.wrap_socket(self.sock, server_hostname=self.host)
        self._stream = _TimedStream(self.sock, self._timeout)
        self._reader = io.BufferedReader(self._stream, 32 << 10)

    def send(self, data: Any) -> None:
        self._stream.begin_reply()
        self.sock.settimeout(self._timeout)
        self.sock.sendall(data)

    def readline(self) -> bytes:
        self._stream.lines += 1
        self._stream.downloading = False
        return self._reader.readline()

    def read(self, size: int) -> bytes:
        self._stream.downloading = True
        return self._reader.read(min(size, _REPLY_BYTES + 1))

    def shutdown(self) -> None:
        self.sock.close()


class ImapClient(IMAPClient):  # type: ignore[misc]
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        super().__init__(*accounts.settings.address, ssl=False, timeout=accounts.settings.timeout)
        self._imap.debug = 0  # its trace would carry SASL responses and mail to the `logging` module
        self.folder_encode = False  # a name goes back exactly as it came
        self.normalise_times = False

    def _create_IMAP4(self) -> imaplib.IMAP4:  # noqa: N802
        return _Connection(self._accounts)

    def start_tls(self) -> None:
        self.replies("STARTTLS")
        self._imap.start_stream(encrypted=True)
        self._imap._get_capabilities()

    def replies(self, command: str, arguments: str | None = None, *kinds: str) -> list[list[Reply]]:
        """Run a command. Returns its untagged replies of each kind, for `milterd.junk.replies` to read."""
        self._imap.untagged_responses.clear()
        self._checkok(command, *self._imap._simple_command(command, arguments))
        return [self.received(kind) for kind in kinds]

    def received(self, kind: str) -> list[Reply]:
        """What has come, even if the command then failed."""
        replies: list[Reply] = self._imap.untagged_responses.pop(kind, [])
        return replies

    def note_state(self, *, examining: bool) -> None:
        """imaplib checks each command against the state, which only its own calls would change."""
        self._imap.state, self._imap.is_readonly = "SELECTED" if examining else "AUTH", True


def log_in(accounts: Accounts, mechanism: str, response: str) -> ImapClient:
    # A failed XOAUTH2 sends a second challenge, which takes an empty answer.
    responses = iter([response.encode()])
    with failing_as(
        "cannot connect to {} port {}".format(*accounts.settings.address), ConnectError, always=True
    ):
        client = ImapClient(accounts)
    try:
        if accounts.settings.security == "starttls":
            with failing_as("STARTTLS failed", ConnectError, always=True):
                client.start_tls()
        with failing_as("login failed", LoginError):
            client.sasl_login(mechanism, lambda _: next(responses, b""))
    except BaseException:
        with suppress(OSError):
            client.shutdown()
        raise
    return client


@contextmanager
def failing_as(
    what: str, refusal: type[MailboxError] = MailboxError, *, always: bool = False
) -> Iterator[None]:
    """Name a failure. `refusal` is raised if the server says no, or `always`."""
    kind: type[MailboxError] = MailboxError
    try:
        yield
        return
    except ssl.SSLCertVerificationError as error:
        advice = "host must be the name on it, and ca_file can name its issuer"
        cause = f"bad certificate: {error.verify_message} ({advice})"
    except (imaplib.IMAP4.abort, BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
        kind, cause = DisconnectedError, "the connection was lost; see the server's log"
    except TimeoutError:
        cause = "timed out"
    except OSError as error:
        cause = error.strerror or type(error).__name__
    except imaplib.IMAP4.error as error:
        code = _CODES.search(str(error))
        kind, cause = refusal, f"the server refused{f' with {code[0]}' if code else ''}; see its log"
        if code and code[0] == "[AUTHENTICATIONFAILED]":
            cause = f"{code[0]} Authentication failed: check the name and the password"
    except ValueError:
        cause = "the server's reply cannot be understood"
    # Outside the handlers, so that the library's error is not even kept as this one's context.
    raise (refusal if always else kind)(f"{what}: {cause}") from None
