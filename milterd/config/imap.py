"""Settings for learning from the Junk folder."""

import ipaddress
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from milterd.config.durations import DAY
from milterd.config.schema import setting


@dataclass(frozen=True)
class Command:
    """A program and its arguments, quoted as in a shell. It runs without one, in `folder`."""

    words: tuple[str, ...]
    folder: Path

    @classmethod
    def parse(cls, text: str, folder: Path) -> Self:
        if not text:
            raise ValueError("the command is empty")
        return cls(tuple(shlex.split(text)), folder)


@dataclass(frozen=True)
class ImapSettings:
    host: str = setting("127.0.0.1", "The IMAP server, by the name on its certificate.")
    port: int | None = setting(
        None, "The server's port. Left out: 993 for `tls`, else 143.", at_least=1, at_most=65535
    )
    security: Literal["tls", "starttls", "none"] = setting("tls", "`none` is for loopback only.")
    ca_file: Path | None = setting(None, "The certificates to trust, in PEM. Left out: the system's.")
    master_user: str | None = setting(None, "A Dovecot master user, who may read every mailbox.")
    password_file: Path | None = setting(None, "The file that holds the master user's password.")
    user_passwords_file: Path | None = setting(None, "In place of a master user: `user:password` lines.")
    token_command: Command | None = setting(
        None, "In place of a master user: prints an XOAUTH2 token. `{user}` stands for the login name."
    )
    users: tuple[str, ...] = setting((), "The mailboxes to learn from, by login name.")
    users_file: Path | None = setting(None, "A file of more users, one a line.")
    users_command: Command | None = setting(None, "Prints more users, one a line: `doveadm user '*'`.")
    junk_folders: tuple[str, ...] = setting((), "The names of these folders. Left out: milterd finds them.")
    trash_folders: tuple[str, ...] = setting((), "The names of these folders. Left out: milterd finds them.")
    interval: float = setting(60.0, "Seconds between two looks at a mailbox.", at_least=0.1, at_most=DAY)
    connections: int = setting(4, "Mailboxes that are read at once.", at_least=1, at_most=64)
    open_sessions: int | None = setting(
        None,
        "Sessions that stay open between two looks, to spare logins. Left out: 200, or 40 with TLS.",
        at_least=0,
        at_most=900,
    )
    timeout: float = setting(
        30.0, "Seconds to wait for a whole reply, or for a command.", at_least=0.1, at_most=3600
    )
    sample: int = setting(
        200,
        "The most spam, and the most good mail, to learn from a mailbox that is read for the first time.",
        at_least=0,
        at_most=2000,
    )
    settle_days: float = setting(
        2.0, "Days after delivery at which milterd learns from what the user did with a message.", at_least=0
    )

    def __post_init__(self) -> None:
        if self.security == "none" and not is_loopback(self.host):
            raise ValueError(f'security = "none" would send passwords to {self.host} in the clear; use "tls"')
        logins = [self.master_user or self.password_file, self.user_passwords_file, self.token_command]
        if sum(map(bool, logins)) != 1:
            raise ValueError("set one way to log in: master_user, user_passwords_file or token_command")
        if bool(self.master_user) != bool(self.password_file):
            raise ValueError("master_user and password_file go together; for a user's own password, "
                             "use user_passwords_file")  # fmt: skip
        if not (self.users or self.users_file or self.users_command or self.user_passwords_file):
            raise ValueError("no mailbox to learn from: set users, users_file or users_command")

    @property
    def most_open_sessions(self) -> int:
        """Over TLS each one holds a login process of Dovecot's, which allows 100 for all its clients."""
        if self.open_sessions is None:
            return 200 if self.security == "none" else 40
        return self.open_sessions

    @property
    def address(self) -> tuple[str, int]:
        return self.host.strip(), self.port or (993 if self.security == "tls" else 143)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip()).is_loopback
    except ValueError:
        return host.strip().lower() == "localhost"
