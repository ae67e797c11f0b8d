"""A private Dovecot on loopback: IMAP, LMTP, the documented Sieve rule and a master user.

with Dovecot() as dovecot:
    alice = dovecot.add_user("alice@example.org")
    ...deliver to dovecot.lmtp_port...
    dovecot.messages(alice, "Junk")
"""

import grp
import itertools
import os
import pwd
import shutil
import smtplib
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from imapclient import IMAPClient

from milterd.admin import dovecot_snippets as snippets
from tests.rigs.ports import free_port, is_listening, wait_for

PASSWORD = "a user's password"
MASTER_USER = snippets.MASTER_USER
MASTER_PASSWORD = 'master "pass" wörd'

SPECIAL_FOLDERS = "".join(
    f"  mailbox {name} {{\n    special_use = \\{name}\n    auto = create\n  }}\n"
    for name in ("Junk", "Trash", "Sent", "Drafts")
)

_CONFIGURATION = """\
base_dir = {folder}/run
state_dir = {folder}/state
log_path = {folder}/log
protocols = imap lmtp
listen = 127.0.0.1
hostname = mail.example.org
postmaster_address = postmaster@example.org
recipient_delimiter = +
ssl = no
disable_plaintext_auth = no
auth_failure_delay = 0
auth_username_chars =
mail_location = maildir:~/Maildir
mail_fsync = never
first_valid_uid = 1
default_internal_user = {internal}
default_internal_group = {internal_group}
default_login_user = {login}
passdb {{
  driver = passwd-file
  args = {folder}/users/%Lu
}}
userdb {{
  driver = passwd-file
  args = {folder}/users/%Lu
}}
namespace inbox {{
  inbox = yes
  separator = /
{special_folders}}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {imap_port}
  }}
  inet_listener imaps {{
    port = {imaps_port}
  }}
}}
service lmtp {{
  inet_listener lmtp {{
    port = {lmtp_port}
  }}
}}
"""


class Dovecot:
    """`extra` is added to its configuration. `tls` gives it a self-signed `certificate` for 127.0.0.1.

    `documented=False` leaves out the master user and the Sieve rule, for a test that supplies its own.
    """

    def __init__(
        self,
        users: Iterable[str] = (),
        *,
        extra: str = "",
        special_folders: str = SPECIAL_FOLDERS,
        tls: bool = False,
        documented: bool = True,
    ) -> None:
        # Not pytest's folder: Dovecot drops root and could not enter it, and socket paths must be short.
        self.folder = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.folder.chmod(0o755)
        self.imap_port, self.lmtp_port = free_port(), free_port()
        self.imaps_port = free_port() if tls else 0
        self.configuration = self.folder / "dovecot.conf"
        self.certificate = self.folder / "certificate.pem"
        self._numbers = itertools.count(1)
        root = os.getuid() == 0
        self._owner = pwd.getpwnam("nobody") if root else pwd.getpwuid(os.getuid())
        (self.folder / "users").mkdir()
        (self.folder / "home").mkdir()
        self._give_away(self.folder / "home")
        text = _CONFIGURATION.format(
            **vars(self),
            special_folders=special_folders,
            internal="dovecot" if root else self._owner.pw_name,
            internal_group="dovecot" if root else grp.getgrgid(self._owner.pw_gid).gr_name,
            login="dovenull" if root else self._owner.pw_name,
        )
        text += (self._documented_lines() if documented else "") + (self._tls_lines() if tls else "")
        self.configuration.write_text(text + extra + "\n")
        for user in users:
            self.add_user(user)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        program = shutil.which("dovecot") or "/usr/sbin/dovecot"
        self.process = subprocess.Popen([program, "-F", "-c", self.configuration])
        ports = [port for port in (self.imap_port, self.imaps_port, self.lmtp_port) if port]
        wait_for(lambda: self.process.poll() is not None or all(map(is_listening, ports)), "Dovecot")
        assert self.process.poll() is None, "Dovecot did not start"

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def doveadm(self, *arguments: str) -> None:
        subprocess.run(["doveadm", "-c", self.configuration, *arguments], check=True)

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def add_user(self, user: str | None = None, password: str = PASSWORD) -> str:
        """Usable at once: each user has a file, because Dovecot rereads one only once a second."""
        user = user or f"user{next(self._numbers)}@example.org"
        entry = f"{user}:{{PLAIN}}{password}:{self._owner.pw_uid}:{self._owner.pw_gid}::{self.home(user)}::\n"
        (self.folder / "users" / user).write_text(entry)
        return user

    def home(self, user: str) -> Path:
        return self.folder / "home" / user

    def restore_homes(self, homes: Path) -> None:
        """Copy in users' home folders, with the empty folders of a Maildir that an archive leaves out."""
        shutil.copytree(homes, self.folder / "home", dirs_exist_ok=True)
        for uids in list((self.folder / "home").rglob("dovecot-uidlist")):
            for name in ("cur", "new", "tmp"):
                uids.with_name(name).mkdir(exist_ok=True)
        for path in (self.folder / "home").rglob("*"):
            self._give_away(path)

    def lose_indexes(self, user: str) -> None:
        """As a restore from backup may: every folder gets a new UIDVALIDITY, above 2,000,000,000."""
        maildir = self.home(user) / "Maildir"
        for file in list(maildir.rglob("dovecot*")):
            file.unlink()
        (maildir / f"dovecot-uidvalidity.{2_000_000_000:x}").touch()

    def client(self, user: str) -> IMAPClient:
        """The user's own mail client, logged in. A context manager."""
        client = IMAPClient("127.0.0.1", self.imap_port, ssl=False, timeout=60)
        client.plain_login(user, PASSWORD)
        return client

    def deliver(self, user: str, *messages: bytes) -> None:
        """Straight to Dovecot's LMTP, and so through Sieve."""
        with smtplib.LMTP("127.0.0.1", self.lmtp_port, "client.example.org") as lmtp:
            for raw in messages:
                lmtp.sendmail("sender@example.net", [user], raw)

    def messages(self, user: str, folder: str = "INBOX") -> list[bytes]:
        """The folder's messages, oldest first, with CRLF line ends."""
        with self.client(user) as client:
            client.select_folder(folder, readonly=True)
            return [parts[b"BODY[]"] for parts in client.fetch(client.search(), ["BODY.PEEK[]"]).values()]

    def imap_settings(self, folder: Path, users: Iterable[str]) -> str:
        """The `[imap]` table for a configuration file in `folder`, where this saves the master password."""
        (folder / "imap.secret").write_text(MASTER_PASSWORD + "\n")
        (folder / "imap.secret").chmod(0o600)
        names = ", ".join(f'"{user}"' for user in users)
        return (
            f'[imap]\nhost = "127.0.0.1"\nport = {self.imap_port}\nsecurity = "none"\n'
            f'master_user = "{MASTER_USER}"\npassword_file = "imap.secret"\nusers = [{names}]\n'
        )

    def _give_away(self, path: Path) -> None:
        os.chown(path, self._owner.pw_uid, self._owner.pw_gid)

    def _documented_lines(self) -> str:
        masters, script = self.folder / "masters", self.folder / "sieve" / "milterd.sieve"
        masters.write_text(snippets.master_user_entry("{PLAIN}" + MASTER_PASSWORD))
        script.parent.mkdir()
        self._give_away(script.parent)  # Dovecot saves the compiled script beside it
        script.write_text(snippets.sieve_rule())
        return snippets.master_user_settings(masters) + snippets.sieve_settings(script)

    def _tls_lines(self) -> str:
        key = self.folder / "key.pem"
        request = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
        names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
        return f"ssl = yes\nssl_cert = <{self.certificate}\nssl_key = <{key}\n"
