"""Who is writing, through Postfix, `milterd serve` and Dovecot, at the default door and at the milter."""

import itertools
import json
import smtplib
from contextlib import closing

import pytest

from milterd.admin.doctor.senders import check_senders
from milterd.config import load_config
from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.dovecot import Dovecot
from tests.rigs.learning import Site
from tests.rigs.ports import free_port, wait_for
from tests.rigs.postfix import Postfix

HOME, RELAY, UNNAMED, FORGER = (f"127.0.0.{n}" for n in (8, 9, 10, 11))
TOML = f"""
site = {{ domains = "example.org", relays = "{RELAY}" }}
lists = {{ allow = ["bank.example"], allow_unverified = ["orders@firm.example"] }}
blocklist = {{ name = "clients", zone = "bl.example" }}
rules.directory = "rules"
"""
RULE = "[[rule]]\nname = 'listed'\ncheck.blocklist-clients = 'listed'\naction = 'flag'\n"


class Office:
    def __init__(self, site, daemon, postfix):
        self.site, self.daemon, self.postfix, self._numbers = site, daemon, postfix, itertools.count()

    def send(self, author, client=HOME, topic="work", headers="", sender=None, user=None):
        """The folder that it lands in. `self.last` is the message as it lies there."""
        mark, user = f"X-Number: {next(self._numbers)}.\r\n", user or self.site.user
        rest = self.site.writer.write(topic).partition(b"\r\n")[2]
        with smtplib.SMTP(
            "127.0.0.1", self.postfix.port, "mx.example.net", source_address=(client, 0)
        ) as smtp:
            smtp.sendmail(sender or author, [user], f"{headers}{mark}From: {author}\r\n".encode() + rest)

        def found():
            mail = ((f, raw) for f in ("INBOX", "Junk") for raw in self.site.dovecot.messages(user, f))
            return [(folder, raw) for folder, raw in mail if mark.encode() in raw]

        [(folder, self.last)] = wait_for(found)
        return folder

    def explain(self):
        return json.loads(
            self.daemon.run("explain", "--json", "--user", self.site.user, "-", stdin=self.last)
        )

    def move_last(self, source, target):
        self.site.sync()
        with self.site.client(source) as client:
            client.move(client.search()[-1:], target)
        assert self.site.sync() == 1

    def wait_until(self, folder, *message):
        """Workers hear of a change within a second."""
        wait_for(lambda: self.send(*message) == folder)


@pytest.fixture(params=["lmtp", "milter"])
def office(request, dns, tmp_path):
    for domain in ("example.org", "bank.example", "shop.example", "partners.example", "lists.example"):
        dns.add(domain, "TXT", f"v=spf1 ip4:{HOME} -all")
    dns.add("_dmarc.shop.example", "TXT", "v=DMARC1; p=reject")
    for entry in ("2", "12"):
        dns.add(f"{entry}.0.0.127.bl.example", "A", "127.0.0.2")
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules" / "site.toml").write_text(RULE)
    with Dovecot() as dovecot, closing(Site(dovecot, tmp_path, users=2)) as site:
        site.filter.train(site.writer.lessons(100))
        is_milter = request.param == "milter"
        door = door_toml(request.param, free_port(), None if is_milter else dovecot.lmtp_port)
        daemon = Daemon(tmp_path, f"{TOML}{door}[dkim]\nresolver = '{dns.address}'\n")
        delivery = [f"virtual_transport = lmtp:inet:127.0.0.1:{dovecot.lmtp_port}"] if is_milter else []
        listener = load_config(daemon.config).listen[0]
        with daemon, Postfix(listener, users=site.users, main_cf=delivery) as postfix:
            yield Office(site, daemon, postfix)


def test_forgeries_relays_and_lists(office):
    send = office.send
    assert send("it@example.org", FORGER) == "Junk"
    assert send("it@example.org") == send("it@example.org", "127.0.0.1") == "INBOX"
    assert send("a@shop.example", FORGER) == "Junk"
    explained = office.explain()
    assert [explained[key] for key in ("spf", "dmarc", "decided_by")] == ["fail", "fail", "dmarc"]

    def hop(client):
        return f"Received: from mx (mx [{client}])\r\n\tby gateway (Postfix) with ESMTP\r\n"

    assert send("a@shop.example", RELAY, headers=hop(HOME)) == "INBOX"
    assert send("a@shop.example", RELAY, headers=hop(FORGER) + hop(HOME)) == "Junk"
    assert (
        send("a@shop.example", headers="List-Id: <a.lists.example>\r\n", sender="b@lists.example") == "INBOX"
    )
    assert send("a@shop.example", UNNAMED, headers=hop(HOME)) == "Junk"
    office.move_last("Junk", "INBOX")
    office.wait_until("INBOX", "it@example.org", UNNAMED)
    assert send("a@shop.example", UNNAMED, user=office.site.users[1]) == "Junk"

    assert send("a@bank.example", topic="pills") == send("orders@firm.example", topic="pills") == "INBOX"
    assert send("a@bank.example", FORGER) == "INBOX"
    assert "but that was ignored" in office.explain()["ignored"]
    office.daemon.wait_for_log("but that was ignored")
    assert send("a@firm.example", "127.0.0.12") == "Junk"

    def findings():
        return "\n".join(finding.text for finding in check_senders(load_config(office.daemon.config)))

    wait_for(lambda: "mail from lists.example is a mailing list's" in findings())
    assert f"mail from {UNNAMED} broke SPF and DKIM and was rescued" in findings()
    assert "its test entry is listed" in findings()


def test_correspondents_and_replies(office):
    send, reply = office.send, "In-Reply-To: <1@example.org>\r\n"
    office.site.append(
        "Sent",
        b"To: Ann Archer <ann@partners.example>, cy@firm.example\r\nMessage-ID: <1@example.org>\r\n\r\n",
        b"To: eve@lists.example\r\nAuto-Submitted: auto-replied\r\n\r\nI am away\r\n",
    )
    office.site.sync()
    office.wait_until("INBOX", "ann@partners.example", HOME, "pills")
    assert send("cy@firm.example", topic="pills", headers=reply) == "INBOX"
    assert send("cy@firm.example", topic="pills", headers=reply.replace("1", "2")) == "Junk"
    assert send("ann@partners.example", FORGER, "pills") == "Junk"
    assert send("ann@partners.example", topic="pills", user=office.site.users[1]) == "Junk"
    assert send("eve@lists.example", topic="pills", headers=reply) == "Junk"
    assert send("Ann Archer <ann@partnerz.example>", sender="ann@partnerz.example") == "INBOX"
    assert sum(one["log_odds"] for one in office.explain()["reasons"] if one["source"] == "senders") > 2

    assert send("ann@partners.example", topic="pills") == "INBOX"
    office.move_last("INBOX", "Junk")
    office.wait_until("Junk", "ann@partners.example", HOME, "pills", reply)


@pytest.mark.parametrize("office", ["lmtp"], indirect=True)
def test_no_forgery_is_seen_where_postfix_removes_the_header_that_would_show_a_login(office):
    table = office.postfix.folder / "etc" / "hide_clients"
    table.write_text("/^Received: from mx.example.net / IGNORE\n")
    office.postfix.stop()
    with (table.parent / "main.cf").open("a") as main_cf:
        main_cf.write(f"\nheader_checks = regexp:{table}\n")
    office.postfix.start()
    assert office.send("colleague@example.org", UNNAMED) == "INBOX"
    assert b"from mx.example.net " not in office.last
    assert office.send("a@shop.example", FORGER) == "Junk"
