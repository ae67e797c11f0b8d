"""A private Postfix on loopback that reaches no network. Starting it needs root.

It takes mail for `USERS` into Maildirs and discards all other mail. Only 127.0.0.1 is in `mynetworks`, so a
client bound to `STRANGER` plays the Internet.
"""

import grp
import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from milterd.admin.postfix.connect import header_checks_text, with_door
from milterd.admin.postfix.names import HEADER_CHECKS
from milterd.admin.postfix.setup import PostfixSetup
from milterd.config import Config
from milterd.config.serving import Listener
from tests.rigs.ports import free_port, wait_for

USERS = ("alice@example.org", "bob@example.org", "carol@example.org")
STRANGER = "127.0.0.9"

_QUEUES = "active bounce corrupt defer deferred flush hold incoming maildrop private public saved trace"
_SERVICES = """\
pickup unix n - n 1 1 pickup
cleanup unix n - n - 0 cleanup
qmgr unix n - n 1 1 qmgr
rewrite unix - - n - - trivial-rewrite
bounce unix - - n - 0 bounce
defer unix - - n - 0 bounce
trace unix - - n - 0 bounce
flush unix n - n 1000? 0 flush
proxymap unix - - n - - proxymap
showq unix n - n - - showq
error unix - - n - - error
retry unix - - n - - error
discard unix - - n - - discard
virtual unix - n n - - virtual
lmtp unix - - n - - lmtp
anvil unix - - n - 1 anvil
scache unix - - n - 1 scache
postlog unix-dgram n - n - 1 postlogd
"""


class Postfix:
    """`with Postfix(door=listener) as postfix:` applies `init`'s lines for that door.

    `port` takes mail from the Internet, except behind a front door. `main_cf` and `master_cf` add lines.
    """

    def __init__(
        self,
        door: Listener | None = None,
        *,
        main_cf: Iterable[str] = (),
        master_cf: Iterable[str] = (),
        users: Iterable[str] = USERS,
        port: int | None = None,
        smtp_service: bool = True,
    ) -> None:
        self.port = port or free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="postfix-"))
        self._master: subprocess.Popen[bytes] | None = None
        if smtp_service:
            master_cf = (f"127.0.0.1:{self.port} inet n - n - - smtpd", *master_cf)
        self._make_folders()
        self._write("main.cf", self._settings(users) + "\n".join(main_cf))
        self._write("master.cf", _SERVICES + "\n".join(master_cf))
        if door:
            self._add(door)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        starts = self.log().count("daemon started")
        daemons = subprocess.check_output(["/usr/sbin/postconf", "-dh", "daemon_directory"], text=True)
        command = [f"{daemons.strip()}/master", "-d", "-c", str(self.folder / "etc")]
        master = self._master = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        wait_for(lambda: self.log().count("daemon started") > starts or master.poll() is not None, "Postfix")
        assert master.poll() is None, f"Postfix did not start:\n{self.log()}"

    def stop(self) -> None:
        if self._master:
            self._master.terminate()  # it passes the signal on to its children
            self._master.wait()
            self._master = None

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def mail(self, user: str) -> list[bytes]:
        """What is in `user`'s Maildir now, oldest first."""
        files = (self.folder / "mail" / user / "new").glob("*")
        return [file.read_bytes() for file in sorted(files, key=lambda file: file.stat().st_mtime_ns)]

    def wait_for_mail(self, user: str, containing: bytes = b"") -> bytes:
        """The one message of `user`'s that has `containing` in it."""
        try:
            (message,) = wait_for(lambda: [raw for raw in self.mail(user) if containing in raw], "delivery")
        except TimeoutError as error:
            error.add_note(self.log())
            raise
        return message

    def queued(self) -> int:
        queues = (self.folder / "queue" / name for name in ("incoming", "active", "deferred"))
        files = (
            os.path.join(folder, name)
            for queue in queues
            for folder, _, names in os.walk(queue)
            for name in names
        )
        # A queue file is executable once it is whole. A stop can leave half of one, which got no 250.
        return sum(os.access(file, os.X_OK) for file in files)

    def settle(self) -> None:
        """Postfix's programs wait for a file that has just changed."""
        for file in (self.folder / "etc").iterdir():
            os.utime(file, (0, 0))

    def run(self, program: str, *arguments: str) -> str:
        """One of Postfix's commands, on this instance."""
        environment = os.environ | {"MAIL_CONFIG": str(self.folder / "etc")}
        printed = subprocess.check_output([f"/usr/sbin/{program}", *arguments], env=environment, text=True)
        self.settle()
        return printed

    def _add(self, door: Listener) -> None:
        setup = PostfixSetup.read(self.folder / "etc")
        public = setup.services.get(f"127.0.0.1:{self.port}/inet")
        setup = with_door(setup, door, [public] if public else [])
        self._write("main.cf", "\n".join(f"{name} = {value}" for name, value in setup.main.items()))
        self._write("master.cf", "\n".join(line for one in setup.services.values() for line in one.lines()))
        self._write(HEADER_CHECKS, header_checks_text(Config()))

    def _make_folders(self) -> None:
        self.folder.chmod(0o755)
        for name in ("etc", "queue", "queue/pid"):
            (self.folder / name).mkdir(0o755)
        for name in ("data", *(f"queue/{queue}" for queue in _QUEUES.split())):
            (self.folder / name).mkdir(0o700)
            shutil.chown(self.folder / name, "postfix")
        (self.folder / "mail").mkdir()
        shutil.chown(self.folder / "mail", "nobody")
        (self.folder / "log").touch()
        shutil.chown(self.folder / "log", "postfix")

    def _write(self, name: str, text: str) -> None:
        (self.folder / "etc" / name).write_text(text + "\n")
        self.settle()

    def _settings(self, users: Iterable[str]) -> str:
        mailboxes = ", ".join(f"{{ {user} = {user}/ }}" for user in users)
        return f"""\
compatibility_level = 3.6
queue_directory = {self.folder}/queue
data_directory = {self.folder}/data
maillog_file = {self.folder}/log
maillog_file_prefixes = {self.folder}
myhostname = mx.example.org
mydestination =
mynetworks = 127.0.0.1/32
inet_interfaces = 127.0.0.1
inet_protocols = all
smtp_dns_support_level = disabled
lmtp_dns_support_level = disabled
smtpd_peername_lookup = no
default_transport = discard
relay_transport = discard
local_transport = discard
alias_maps =
alias_database =
recipient_delimiter = +
in_flow_delay = 0
smtpd_error_sleep_time = 0
virtual_mailbox_domains = example.org
virtual_mailbox_base = {self.folder}/mail
virtual_mailbox_maps = inline:{{ {mailboxes} }}
virtual_mailbox_limit = 0
virtual_uid_maps = static:{pwd.getpwnam("nobody").pw_uid}
virtual_gid_maps = static:{grp.getgrnam("nogroup").gr_gid}
"""
