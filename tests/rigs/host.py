"""A mail host before milterd comes: a private Postfix that delivers to a private Dovecot. It needs root.

`connect.sh` runs against them with the real postconf, doveconf, doveadm and sievec. Only what needs a
running systemd, or a Python that other users can reach, is stood in for.
"""

import json
import os
import shutil
import smtplib
import subprocess
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from milterd.admin.postfix.setup import PostfixSetup
from tests.rigs.command import milterd
from tests.rigs.daemon import Daemon
from tests.rigs.dns import DnsStub
from tests.rigs.dovecot import Dovecot
from tests.rigs.ports import free_port, wait_for
from tests.rigs.postfix import STRANGER, USERS, Postfix

SERVICE_USER = "daemon"  # an account that every Debian has
# It keeps the right to read, because Python may be installed under root's home. Writing is checked as usual.
AS_SERVICE_USER = (
    f"setpriv --reuid {SERVICE_USER} --regid {SERVICE_USER} --clear-groups "
    "--inh-caps +dac_read_search --ambient-caps +dac_read_search"
).split()

_STAND_INS = {
    "systemctl": 'echo systemctl "$@" >>"$CALLS"; [ "systemctl $*" != "${FAILING-}" ]',
    "postfix": 'echo postfix "$@" >>"$CALLS"; [ "postfix $*" != "${FAILING-}" ]',
    # The real one, which is spared its wait for a file that has just changed.
    "postconf": '/usr/sbin/postconf "$@" && touch -d @0 "$MAIL_CONFIG/main.cf" "$MAIL_CONFIG/master.cf"',
    "runuser": 'shift 3; exec "$@"',
}


class Host(ExitStack):
    """`with Host() as host:` then `init`, `connect` and `start`."""

    def __init__(self, main_cf: Iterable[str] = (), dovecot: str = "", **folders: str) -> None:
        super().__init__()
        self.dovecot = Dovecot(USERS, documented=False, extra=dovecot, **folders)
        self.callback(shutil.rmtree, self.dovecot.folder, ignore_errors=True)
        self._make_users_listable()
        delivery = f"virtual_transport = lmtp:inet:127.0.0.1:{self.dovecot.lmtp_port}"
        self.postfix = Postfix(main_cf=[delivery, *main_cf])
        self.callback(shutil.rmtree, self.postfix.folder)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="milterd etc é")))
        self.folder.chmod(0o755)
        self.port = self.postfix.port
        self.calls = self.postfix.folder / "calls"
        programs = self.postfix.folder / "bin"
        programs.mkdir()
        for name, text in _STAND_INS.items():
            (programs / name).write_text(f"#!/bin/sh\n{text}\n")
            (programs / name).chmod(0o755)
        self.environment = os.environ | {
            "PATH": f"{programs}:{os.environ['PATH']}:/usr/sbin",
            "MAIL_CONFIG": str(self.postfix.folder / "etc"),
            "CONFIG_FILE": str(self.dovecot.configuration),
            "CALLS": str(self.calls),
        }

    def milterd(self, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        return milterd(self.folder, *arguments, status=status, env=self.environment)

    def ask(self, *command: str) -> str:
        return subprocess.check_output(["env", *command], env=self.environment, text=True)

    def init(self, door: str | None, *more: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        """With the flags that put everything on this host's own ports."""
        address = self.port if door == "front" else free_port()
        flags = [
            *(("--door", door) if door else ()),
            *("--address", f"127.0.0.1:{address}"),
            *(() if door in (None, "lmtp", "milter") else ("--forward", f"127.0.0.1:{free_port()}")),
            *("--imap", f"127.0.0.1:{self.dovecot.imap_port}"),
            *("--service-user", SERVICE_USER),
        ]
        return self.milterd("init", *flags, *more, status=status)

    def start_dovecot(self) -> None:
        self.enter_context(self.dovecot)

    def connect(self) -> None:
        self.ask("sh", str(self.folder / "connect.sh"))

    def findings(self, *arguments: str, status: int = 0) -> list[str]:
        """All that `doctor` says, as "level subject: text"."""
        lines = self.milterd("doctor", "--json", *arguments, status=status).stdout.splitlines()
        return ["{level} {subject}: {text}".format(**json.loads(line)) for line in lines]

    def settings(self) -> tuple[object, ...]:
        """What Postfix and Dovecot are set to."""
        files = sorted(file.name for file in (self.postfix.folder / "etc").iterdir())
        return PostfixSetup.read(self.postfix.folder / "etc"), files, self.dovecot.configuration.read_text()

    def start(self) -> Daemon:
        """Do what the stand-ins did not, with a DNS server of the test's own."""
        self.postfix.settle()
        self.postfix.start()
        self.callback(self.postfix.stop)
        wait_for((self.dovecot.folder / "run/milterd-userdb").exists, "Dovecot to reload")
        resolver = f'resolver = "{self.enter_context(DnsStub()).address}"'
        toml = (self.folder / "milterd.toml").read_text().replace('#resolver = "127.0.0.1:53"', resolver)
        assert resolver in toml
        daemon = Daemon(self.folder, toml)
        daemon.start(AS_SERVICE_USER)
        self.callback(daemon.kill)
        return daemon

    def send(self, raw: bytes, user: str) -> tuple[str, bytes]:
        """From the Internet. Returns the folder that it is filed in, and the message as it lies there."""
        identifier = next(line for line in raw.splitlines() if line.startswith(b"Message-ID"))
        with smtplib.SMTP("127.0.0.1", self.port, "client.example.net", source_address=(STRANGER, 0)) as smtp:
            smtp.sendmail("sender@example.net", user, raw)

        def filed() -> list[tuple[str, bytes]]:
            found = ((name, self.dovecot.messages(user, name)) for name in ("INBOX", "Junk"))
            return [(name, copy) for name, copies in found for copy in copies if identifier in copy]

        (copy,) = wait_for(filed, "delivery")
        return copy

    def move(self, user: str, source: str, target: str) -> None:
        """The newest message."""
        with self.dovecot.client(user) as client:
            client.select_folder(source)
            client.move(client.search()[-1:], target)

    def _make_users_listable(self) -> None:
        users, configuration = self.dovecot.folder / "users", self.dovecot.configuration
        (users / "all").write_text("".join((users / user).read_text() for user in USERS))
        configuration.write_text(configuration.read_text().replace("users/%Lu", "users/all"))
