"""A Debian mail server, booted under its own systemd by systemd-nspawn. Its only network is its loopback.

Postfix delivers by Dovecot's Unix socket to the virtual users in `USERS`. A DNS server that knows no name
runs beside them. `packaging/test` makes the images.
"""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.rigs.ports import wait_for
from tests.rigs.postfix import STRANGER, USERS

IMAGES = Path(__file__).parents[2] / "build"

_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8"}
_LMTP_SOCKET = (
    "service lmtp {\n unix_listener /var/spool/postfix/private/dovecot-lmtp {\n  user = postfix\n }\n}\n"
)
_DOVECOT = {
    "bookworm": """\
mail_location = maildir:~/Maildir
passdb {
  driver = passwd-file
  args = /etc/dovecot/users
}
userdb {
  driver = passwd-file
  args = /etc/dovecot/users
}
""",
    "trixie": """\
mail_driver = maildir
mail_path = ~/Maildir
mail_inbox_path = ~/Maildir
passdb passwd-file {
  passwd_file_path = /etc/dovecot/users
}
userdb passwd-file {
  passwd_file_path = /etc/dovecot/users
}
""",
}
_DNS = """\
[Service]
ExecStart=dnsmasq --keep-in-foreground --no-resolv --local=/#/
"""
_SET_UP = f"""\
useradd --uid 5000 --create-home --home-dir /srv/mail vmail
rm /etc/dovecot/conf.d/10-auth.conf /etc/dovecot/conf.d/20-lmtp.conf
postconf -e myhostname=mail.example.org mydestination=localhost mynetworks=127.0.0.1/32 \
    virtual_mailbox_domains=example.org 'virtual_mailbox_maps=inline:{{{"=x,".join(USERS)}=x}}' \
    virtual_transport=lmtp:unix:private/dovecot-lmtp default_transport=discard
systemctl restart dns dovecot postfix
"""
_SEND = f"""\
import smtplib, sys
with smtplib.SMTP("127.0.0.1", 25, "client.example.net", source_address=("{STRANGER}", 0)) as smtp:
    smtp.sendmail("sender@example.net", sys.argv[1:], sys.stdin.buffer.read())
"""


class Debian(ExitStack):
    """`with Debian("trixie") as server:` then `server.run("a shell command")`."""

    def __init__(self, release: str) -> None:
        super().__init__()
        self.release = release

    def __enter__(self) -> "Debian":
        try:
            self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix=f"{self.release}-")))
            subprocess.run(["tar", "-xf", IMAGES / f"{self.release}.tar", "-C", self.root], check=True)
            users = "".join(f"{user}:{{PLAIN}}secret:5000:5000::/srv/mail/{user}\n" for user in USERS)
            self.write("/etc/dovecot/users", users)
            self.write("/etc/dovecot/local.conf", _DOVECOT[self.release] + _LMTP_SOCKET)
            self.write("/etc/systemd/system/dns.service", _DNS)
            self.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
            self.write("/etc/hostname", "mail\n")
            self.write("/etc/hosts", "127.0.0.1 localhost\n127.0.1.1 mail.example.org mail\n")
            self._boot()
            self.run(_SET_UP)
        except BaseException:
            self.close()
            raise
        return self

    def write(self, path: str, text: str) -> None:
        (self.root / path.lstrip("/")).write_text(text)

    def run(self, commands: str, *, status: int | None = 0, stdin: bytes = b"") -> str:
        """Returns all that they print."""
        enter = ["nsenter", "--target", str(self._systemd), "--all", "--root", "--wd", "sh", "-ec", commands]
        done = subprocess.run(
            enter,
            env=_ENVIRONMENT,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=300,
        )
        printed = done.stdout.decode(errors="replace")
        assert status in (None, done.returncode), f"{printed}\n{self.run('journalctl -n 60', status=None)}"
        return printed

    def send(self, raw: bytes, *recipients: str) -> None:
        """From the Internet."""
        self.run(f"python3 -c '{_SEND}' {' '.join(recipients)}", stdin=raw)

    def filed(self, user: str, raw: bytes) -> dict[str, str]:
        """Waits for the user's copy of `raw`. Returns its `mailbox` and `hdr.x-spam-probability`."""
        identifier = (
            next(line for line in raw.splitlines() if line.startswith(b"Message-ID")).split()[1].decode()
        )
        fetch = f"doveadm fetch -u {user} 'mailbox hdr.x-spam-probability' header message-id '{identifier}'"
        lines = wait_for(lambda: self.run(fetch).strip(), "delivery", 60).splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def _boot(self) -> None:
        options = ["--quiet", "--boot", "--private-network", "--register=no", "--console=passive"]
        options += [
            "--link-journal=no",
            "--setenv=SYSTEMD_SHOW_STATUS=0",
            "--resolv-conf=off",
            "--machine",
            self.root.name.replace("_", "x"),
        ]
        groups = []
        if not os.path.isdir("/run/systemd/system"):  # no systemd here to give it control groups of its own
            options.append("--keep-unit")
            groups = [self._control_group(Path(mount.mountpoint)) for mount in _hierarchies()]
        joining = "".join(f"echo $$ >{group}/cgroup.procs; " for group in groups)
        command = ["systemd-nspawn", "--directory", self.root, *options]
        nspawn = subprocess.Popen(
            ["sh", "-ec", f'{joining}exec "$@"', "sh", *command], stdin=subprocess.DEVNULL
        )
        self.callback(nspawn.wait, 120)
        self.callback(nspawn.terminate)  # it asks the container's systemd to shut down

        def systemd() -> int:
            assert nspawn.poll() is None, "systemd-nspawn has ended"
            return next((one.pid for one in psutil.Process(nspawn.pid).children() if _is_systemd(one)), 0)

        self._systemd = wait_for(systemd, "systemd to start")
        up = ("running", "degraded")
        wait_for(
            lambda: self.run("systemctl is-system-running --wait", status=None).strip() in up, "the boot", 120
        )

    def _control_group(self, hierarchy: Path) -> Path:
        (group := hierarchy / self.root.name).mkdir()
        self.callback(subprocess.run, ["find", group, "-depth", "-type", "d", "-delete"])
        return group


def _hierarchies() -> list:
    """Those that systemd manages processes in."""
    mounts = psutil.disk_partitions(all=True)
    return [mount for mount in mounts if mount.fstype == "cgroup2" or "name=systemd" in mount.opts]


def _is_systemd(process: psutil.Process) -> bool:
    try:
        return process.name() == "systemd"
    except psutil.NoSuchProcess:  # systemd-nspawn's first child is short-lived
        return False
