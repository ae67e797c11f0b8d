"""Postfix, `milterd serve`, Dovecot and the documented Sieve rule, together."""

import smtplib
import time
from contextlib import closing

from milterd.config import load_config
from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.learning import HAM_CORRECTION, Site, near_copy
from tests.rigs.ports import free_port, wait_for
from tests.rigs.postfix import Postfix


def test_missed_spam_is_moved_and_its_near_copy_is_filed_for_that_user_alone(dovecot, tmp_path):
    with closing(Site(dovecot, tmp_path, users=2, imap="interval = 0.2")) as site:
        alice, bob = site.users
        site.filter.train(site.writer.lessons(200))
        daemon = Daemon(
            tmp_path, "workers = 2\n" + site.toml + door_toml("lmtp", free_port(), dovecot.lmtp_port)
        )
        with daemon, Postfix(load_config(daemon.config).listen[0], users=site.users) as postfix:

            def send(raw, *users):
                """Where it is filed for each of them."""
                identifier = next(line for line in raw.splitlines() if line.startswith(b"Message-ID"))

                def folder_of(user):
                    folders = ("INBOX", "Junk")
                    return [f for f in folders if identifier in b"".join(dovecot.messages(user, f))]

                with smtplib.SMTP("127.0.0.1", postfix.port, "client.example.net") as smtp:
                    smtp.sendmail("sender@example.net", users, raw)
                return [folder for user in users for folder in wait_for(lambda user=user: folder_of(user))]

            wait_for(lambda: site.status(alice).last_read and site.status(bob).last_read)
            missed = site.writer.write("work", "Date: Mon, 1 Jan 2024 10:00:00 +0000\r\n")
            assert send(missed, alice) == ["INBOX"]
            site.move("INBOX", "Junk")
            wait_for(lambda: site.status(alice).lessons, "the daemon's learner")
            time.sleep(1)  # the time that a lesson may take to reach every worker
            assert send(near_copy(missed), alice, bob) == ["Junk", "INBOX"]

            assert send(site.writer.write("pills"), bob) == ["Junk"]
            [wanted] = dovecot.messages(bob, "Junk")
            site.move("Junk", "INBOX", bob)
            daemon.run("sync")
            assert site.lesson(wanted, bob) == HAM_CORRECTION
            assert [len(site.status(user).lessons) for user in site.users] == [1, 1]
            assert daemon.log().count("learner started") == 1
            assert daemon.stop() == 0
