"""The units, by systemd's own analysis; and the daemon as the unit that `init` writes would start it."""

import re
import shlex
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from milterd.config import load_config
from tests.rigs.dns import DnsStub
from tests.rigs.doors import ask_milter, letter, milter_packets
from tests.rigs.host import AS_SERVICE_USER, SERVICE_USER, Host
from tests.rigs.ports import is_listening, wait_for

SHIPPED = Path(__file__).parents[1] / "systemd"


def analyse(*arguments):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def host():
    with Host() as prepared:
        prepared.init("milter")
        yield prepared


def test_the_shipped_units_verify():
    assert "milterd" not in analyse("verify", *SHIPPED.iterdir())


def test_the_unit_that_init_writes_verifies_and_passes_the_password_as_a_credential(host):
    unit = host.folder / "milterd.service"
    assert "milterd" not in analyse("verify", unit)
    assert f"\nLoadCredential=imap.secret:{host.folder}/imap.secret\n" in unit.read_text()
    assert f'\nReadWritePaths="{host.folder}/state"\n' in unit.read_text()


def test_both_are_rated_2_or_lower(host):
    for folder in (SHIPPED, host.folder):
        report = analyse("security", "--offline=true", folder / "milterd.service")
        assert float(re.search(r"exposure level for milterd.service: (\S+)", report)[1]) <= 2.0


def test_the_units_commands_serve_a_passed_socket_and_report_readiness_health_and_reloads(host):
    unit = dict(re.findall(r"^(\w+)=(.*)", (host.folder / "milterd.service").read_text(), re.M))
    file, state = host.folder / "milterd.toml", host.folder / "state"
    port = load_config(file).listen[0].address.port
    state.mkdir(0o700)
    shutil.chown(state, SERVICE_USER)
    with ExitStack() as stack:
        resolver = f'resolver = "{stack.enter_context(DnsStub()).address}"'
        file.write_text(file.read_text().replace('#resolver = "127.0.0.1:53"', resolver))
        notices = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        notices.bind(str(host.folder / "notify"))
        (host.folder / "notify").chmod(0o666)
        notices.settimeout(30)
        activate = ["systemd-socket-activate", "-l", f"127.0.0.1:{port}", "-E", "WATCHDOG_USEC=300000"]
        # It takes NOTIFY_SOCKET for its own in some versions, so the service gets that through env.
        notify = ["env", f"NOTIFY_SOCKET={host.folder}/notify"]
        service = subprocess.Popen([*activate, *notify, *AS_SERVICE_USER, *shlex.split(unit["ExecStart"])])
        stack.callback(service.wait)
        stack.callback(service.terminate)

        def expect(*states):
            for wanted in states:
                wait_for(lambda wanted=wanted: notices.recv(100).startswith(wanted), wanted)

        wait_for(lambda: is_listening(port))
        assert "X-Spam-Probability" in ask_milter(port, milter_packets(letter()))
        expect(b"READY=1", b"WATCHDOG=1")
        subprocess.run([*AS_SERVICE_USER, *shlex.split(unit["ExecReload"])], check=True)
        expect(b"RELOADING=1", b"READY=1")
        service.terminate()
        expect(b"STOPPING=1")
        assert service.wait() == 0
