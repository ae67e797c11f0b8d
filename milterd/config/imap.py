"""Settings for learning from the Junk folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from milterd.config.schema import setting


@dataclass(frozen=True)
class ImapSettings:
    host: str = setting("127.0.0.1", "The IMAP server.")
    port: int | None = setting(None, "Left out: 993 for `tls`, else 143.", at_least=1, at_most=65535)
    security: Literal["tls", "starttls", "none"] = setting("tls", "`none` is for loopback only.")
    master_user: str | None = setting(None, "A Dovecot master user, who may read every mailbox.")
    password_file: Path | None = setting(None, "The file that holds the master user's password.")
    users: tuple[str, ...] = setting((), "The mailboxes to learn from.")
