import json

from milterd.config import load_config
from milterd.filter import Filter, Label
from tests.rigs.daemon import Daemon, door_toml, hurried, scrape
from tests.rigs.doors import letter
from tests.rigs.dovecot import Dovecot
from tests.rigs.ports import free_port, wait_for


def test_old_lessons_expire_and_the_lead_is_given_back(tmp_path):
    daemon = Daemon(
        tmp_path,
        f'[store]\nmax_lessons = 10\n[metrics]\naddress = "127.0.0.1:{free_port()}"\n'
        + door_toml("milter", free_port()),
    )
    with Filter.open(load_config(daemon.config)) as filter:
        for n in range(20):
            filter.learn(letter(subject=f"Number {n}"), Label(n % 2))
        daemon.start(hurried("background.FIRST_EXPIRY_SECONDS", 0))
        try:
            wait_for(lambda: len(filter.store.ledger.all_live()) <= 10)
            assert wait_for(filter.store.lead)
        finally:
            daemon.kill()


def test_the_daemon_learns_from_a_mailbox(tmp_path):
    with Dovecot() as dovecot:
        user = dovecot.add_user()
        with dovecot.client(user) as client:
            client.append("Junk", letter(subject="Lottery"))
            client.append("INBOX", letter())
        toml = "workers = 2\n" + door_toml("milter", free_port()) + dovecot.imap_settings(tmp_path, [user])
        with Daemon(tmp_path, toml) as daemon, Filter.open(load_config(daemon.config)) as filter:
            assert wait_for(filter.store.ledger.all_live)
            assert daemon.stop() == 0


def test_the_learner_takes_up_new_rules_and_its_work_and_faults_are_counted(tmp_path):
    (tmp_path / "rules").mkdir()
    scraped = free_port()
    with Dovecot() as dovecot:
        user = dovecot.add_user()
        toml = f'[rules]\ndirectory = "rules"\n[metrics]\naddress = "127.0.0.1:{scraped}"\n'
        with Daemon(tmp_path, toml + dovecot.imap_settings(tmp_path, [user]) + "interval = 0.2\n") as daemon:
            wait_for(lambda: scrape(scraped)["milterd_mailbox_reads_total", "ok"])
            (tmp_path / "rules" / "site.toml").write_text('[[rule]]\nname = "prize"\nphrases = ["prize"]\n')
            wait_for(lambda: daemon.log().count("read the changed rules") == 2)  # the worker and the learner
            with dovecot.client(user) as client:
                client.append("INBOX", letter(b"Claim your prize\r\n"))
                client.select_folder("INBOX")
                client.move(client.search(), "Junk")
            wait_for(lambda: scrape(scraped)["milterd_corrections_total", "missed"] == 1)
            rules = {rule["name"]: rule for rule in json.loads(daemon.run("stats", "--json"))["rules"]}
            assert rules["prize"]["spam"] == 1
            (tmp_path / "imap.secret").write_text("another password\n")
            wait_for(lambda: scrape(scraped)[("milterd_mailboxes_failing",)] == 1)
            assert scrape(scraped)["milterd_mailbox_reads_total", "failed"]
