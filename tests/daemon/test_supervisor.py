import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import psutil
import pytest

from milterd.config import load_config
from milterd.filter import Filter, Label
from milterd.store import Store
from tests.rigs.command import milterd
from tests.rigs.daemon import Daemon, door_toml, hurried, scrape
from tests.rigs.doors import ALICE, MILTER_HELLO, ask_milter, connect, letter, milter_packets, send, values_of
from tests.rigs.ports import free_port, is_listening, wait_for
from tests.rigs.sink import Sink


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def port():
    return free_port()


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_sigterm_finishes_the_message_in_hand_and_saves_its_tally(tmp_path, sink, port):
    with Daemon(tmp_path, door_toml("front", port, sink.port)) as daemon:
        with closing(connect(port)) as busy, closing(connect(port)) as idle:
            assert [busy.mail("")[0], busy.rcpt(ALICE)[0]] == [250, 250]
            daemon.process.terminate()
            assert idle.getreply()[0] == 421
            assert not is_listening(port)
            assert busy.data(letter())[0] == 250
            assert daemon.process.wait(20) == 0
        assert " error " not in daemon.log()
    assert values_of("X-Spam-Probability", sink.deliveries[0].content)
    with Store.open(load_config(daemon.config).store) as store:
        assert [tuple(row[1:]) for row in store.tallies.since("2000-01-01")] == [(ALICE, "passed", 1)]


def test_dead_children_are_replaced_and_the_metrics_of_all_workers_add_up(tmp_path, port):
    scraped = free_port()
    toml = f'workers = 2\n[metrics]\naddress = "127.0.0.1:{scraped}"\n' + door_toml("milter", port)
    with Daemon(tmp_path, toml) as daemon:
        for _ in range(10):
            ask_milter(port, milter_packets(letter()))
        children = daemon.children()
        assert len(children) == 3
        for child in children:
            child.kill()
        wait_for(lambda: all(map(is_gone, children)))
        assert "X-Spam-Probability" in ask_milter(port, milter_packets(letter()))
        wait_for(lambda: len(set(daemon.children()) - set(children)) == 3)
        samples = scrape(scraped)
    assert samples["milterd_messages_total", "milter", "passed"] == 11
    assert samples["milterd_scoring_seconds_bucket", "+Inf"] == 11
    assert samples["milterd_faults_total", "process_died"] == 3


def test_a_worker_is_replaced_even_after_the_alias_file_was_removed(tmp_path, port):
    (tmp_path / "virtual").write_text(f"sales@example.org {ALICE}\n")
    with Daemon(tmp_path, '[addresses]\naliases = "virtual"\n' + door_toml("milter", port)) as daemon:
        (tmp_path / "virtual").unlink()
        children = daemon.children()
        for child in children:
            child.kill()
        wait_for(lambda: all(map(is_gone, children)))
        assert ask_milter(port, milter_packets(letter(), ["sales@example.org"]))
        daemon.wait_for_log(f"model={ALICE}")


def test_a_worker_that_hangs_is_replaced(tmp_path, port):
    daemon = Daemon(tmp_path, door_toml("milter", port))
    daemon.start(hurried("supervisor.HUNG_SECONDS", 5))
    try:
        for child in daemon.children():
            child.suspend()
        assert ask_milter(port, milter_packets(letter()))
        daemon.wait_for_log("killing a worker that hangs")
    finally:
        daemon.kill()


def test_with_no_learner_and_no_metrics_a_process_lives_only_while_it_expires(tmp_path, port):
    daemon = Daemon(tmp_path, "[store]\nmax_lessons = 10\n" + door_toml("milter", port))
    with Filter.open(load_config(daemon.config)) as filter:
        for n in range(20):
            filter.learn(letter(subject=f"Number {n}"), Label(n % 2))
    daemon.start(hurried("supervisor.FIRST_EXPIRY_SECONDS", 0))
    try:
        daemon.wait_for_log("expired old lessons")
        wait_for(lambda: len(daemon.children()) == 1)
        assert daemon.stop() == 0
        assert " error " not in daemon.log()
    finally:
        daemon.kill()


def test_a_milter_loads_what_mail_needs_before_any_comes_and_no_library_that_it_does_not_need(tmp_path, port):
    daemon = Daemon(tmp_path, door_toml("milter", port))
    daemon.start(env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    daemon.kill()
    imported = {line.rpartition("|")[2].strip() for line in daemon.log().splitlines()}
    assert imported & {"publicsuffixlist", "flask", "prometheus_client", "imapclient"} == {"publicsuffixlist"}


def test_no_child_outlives_a_killed_supervisor(tmp_path, port):
    with Daemon(tmp_path, door_toml("milter", port)) as daemon:
        children = daemon.children()
        daemon.process.kill()
        wait_for(lambda: all(map(is_gone, children)))
        assert not is_listening(port)


def test_sighup_takes_a_good_configuration_and_keeps_sessions_and_refuses_a_bad_one(tmp_path, sink, port):
    other = free_port()
    with Daemon(tmp_path, door_toml("front", port, sink.port)) as daemon, connect(port) as session:
        taken = door_toml("milter", sink.port)
        no_store = '[store]\npath = "milterd.toml"\n' + door_toml("milter", other)
        for wrong in (no_store, "workers = 0", "[[listen", taken, '[addresses]\naliases = "none"\n' + taken):
            daemon.configure(wrong)
            assert not daemon.reload()
            assert send(port, letter()) == [250]
        daemon.configure('[log]\nformat = "json"\n' + door_toml("milter", other))
        assert daemon.reload()
        assert "X-Spam-Probability" in ask_milter(other, milter_packets(letter()))
        daemon.wait_for_log('"door": "milter"')
        wait_for(lambda: not is_listening(port))
        assert session.sendmail("", [ALICE], letter()) == {}


def test_the_reload_command_waits_and_fails_with_the_cause(tmp_path, sink, port):
    with Daemon(tmp_path, door_toml("milter", port)) as daemon:
        for wrong, cause in (("[[listen", "milterd.toml"), (door_toml("milter", sink.port), "cannot listen")):
            daemon.configure(wrong)
            assert cause in milterd(tmp_path, "serve", "--reload", status=1).stderr
        daemon.configure(door_toml("milter", other := free_port()))
        milterd(tmp_path, "serve", "--reload")
        assert is_listening(other)
        daemon.stop()
    assert "no running milterd" in milterd(tmp_path, "serve", "--reload", status=1).stderr


def test_idle_sessions_across_many_reloads_keep_few_workers_alive(tmp_path, sink, port):
    with Daemon(tmp_path, door_toml("front", port, sink.port)) as daemon, ExitStack() as sessions:
        for _ in range(6):
            newest = sessions.enter_context(closing(connect(port)))
            assert daemon.reload()
        wait_for(lambda: len(daemon.children()) == 3)
        assert newest.sendmail("", [ALICE], letter()) == {}


def test_mail_flows_while_nothing_reads_the_log_and_the_lost_lines_are_counted(tmp_path, port):
    daemon = Daemon(
        tmp_path, f'[metrics]\naddress = "127.0.0.1:{(scraped := free_port())}"\n' + door_toml("milter", port)
    )
    command = [*hurried("logs._MOST_WAITING", 10), sys.executable, "-m", "milterd", "--config", daemon.config]
    daemon.process = subprocess.Popen(
        [*command, "serve"], stderr=subprocess.PIPE, pipesize=4096, start_new_session=True
    )
    try:
        wait_for(lambda: is_listening(port))
        for _ in range(100):
            assert "X-Spam-Probability" in ask_milter(port, milter_packets(letter()))
        assert scrape(scraped)["milterd_faults_total", "log_dropped"] > 30
        assert any(b"log lines were dropped" in line for line in daemon.process.stderr)
    finally:
        daemon.kill()
        daemon.process.stderr.close()


def test_mail_is_served_even_if_the_web_pages_cannot_be(tmp_path, sink, port):
    login = 'master_user = "m"\npassword_file = "none"\nusers = ["a"]\n'
    imap = f'[imap]\nhost = "127.0.0.1"\nport = {free_port()}\n{login}'
    with Daemon(
        tmp_path, f'{imap}[web]\naddress = "127.0.0.1:{sink.port}"\n' + door_toml("milter", port)
    ) as daemon:
        assert "X-Spam-Probability" in ask_milter(port, milter_packets(letter()))
        daemon.wait_for_log("cannot serve the web pages")


def test_a_unix_socket_survives_a_reload_and_a_kill_and_goes_on_a_stop(tmp_path):
    def answers():
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(str(tmp_path / "m.sock"))
            link.sendall(MILTER_HELLO)
            return link.recv(100)[4:5] == b"O"

    with Daemon(tmp_path, '[[listen]]\nprotocol = "milter"\naddress = "m.sock"\n') as daemon:
        old = daemon.children()
        daemon.reload()
        wait_for(lambda: all(map(is_gone, old)))
        assert answers()
        old = daemon.children()
        daemon.kill()
        wait_for(lambda: all(map(is_gone, old)))
        daemon.start()
        assert answers()
        assert daemon.stop() == 0
    assert not (tmp_path / "m.sock").exists()


def test_systemd_hears_of_every_state_and_its_socket_is_used(tmp_path, port):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(30)

        def hear(state):
            return wait_for(lambda: systemd.recv(200).startswith(state))

        daemon = Daemon(tmp_path, door_toml("milter", port))
        with socket.create_server(("127.0.0.1", port)) as passed:
            script = 'exec 3<&0 0</dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"'
            environment = {
                **os.environ,
                "NOTIFY_SOCKET": str(tmp_path / "notify"),
                "WATCHDOG_USEC": "3000000",
            }
            daemon.start(["sh", "-c", script, "sh"], stdin=passed, env=environment)
        try:
            assert hear(b"READY=1")
            assert "X-Spam-Probability" in ask_milter(port, milter_packets(letter()))
            assert hear(b"WATCHDOG=1")
            daemon.process.send_signal(signal.SIGHUP)
            assert hear(b"RELOADING=1\nMONOTONIC_USEC=")
            assert hear(b"READY=1")
            daemon.process.terminate()
            assert hear(b"STOPPING=1")
        finally:
            daemon.kill()


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("", "nothing to serve"),
        (door_toml("milter", 1) * 2, "two listeners"),
        (door_toml("lmtp", 1, 2, "reject_above = 0.99"), "would bounce"),
        (door_toml("front", 1, 2, 'certificate = "missing.pem"'), "missing.pem: No such file"),
        ('[[listen]]\nprotocol = "milter"\naddress = "./milterd.toml"', "cannot listen on unix:"),
    ],
)
def test_a_wrong_configuration_gives_one_line(tmp_path, toml, cause):
    (tmp_path / "milterd.toml").write_text(toml)
    command = [sys.executable, "-m", "milterd", "serve"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert cause in line
    assert (tmp_path / "milterd.toml").read_text() == toml
