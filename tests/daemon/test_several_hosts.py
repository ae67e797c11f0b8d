"""Two daemons on one PostgreSQL, as on two MX hosts."""

from contextlib import ExitStack

import pytest

from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.doors import ALICE, ask_milter, milter_packets
from tests.rigs.mail import campaign, stream, write_folder
from tests.rigs.ports import free_port, wait_for
from tests.rigs.postgres import Postgres


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        server = stack.enter_context(Postgres())
        store = f'[store]\nurl = "{server.new_database()}"\n'
        hosts = {}
        for name in ("mx1", "mx2"):
            (tmp_path / name).mkdir()
            port = free_port()
            hosts[port] = stack.enter_context(Daemon(tmp_path / name, door_toml("milter", port) + store))
        mail = {name: [raw for label, raw in stream(90) if str(label) == name] for name in ("spam", "ham")}
        spam, ham = (write_folder(tmp_path / name, messages) for name, messages in mail.items())
        hosts[port].run("train", "--spam", spam, "--ham", ham)
        yield server, hosts


def headers(hosts, raw):
    return {
        ask_milter(port, milter_packets(raw.replace(b"\n", b"\r\n")))["X-Spam-Probability"] for port in hosts
    }


def correct_and_wait(hosts, name):
    host, copy = next(iter(hosts.values())), campaign(name, 1)
    host.run("train", "--user", ALICE, "--spam", "-", stdin=campaign(name))
    score = host.run("score", "--user", ALICE, "-", stdin=copy).split()[0]
    assert float(score) > 0.9
    wait_for(lambda: headers(hosts, copy) == {score}, "both hosts to know the lesson")
    return score


def test_both_hosts_score_through_an_outage_and_learn_again_after_it(site):
    server, hosts = site
    score = correct_and_wait(hosts, "before")
    server.stop()
    for host in hosts.values():
        host.wait_for_log("postgresql://127.0.0.1")
    assert headers(hosts, campaign("before", 1)) == {score}
    server.start()
    correct_and_wait(hosts, "after")
