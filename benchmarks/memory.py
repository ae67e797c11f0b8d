"""The memory of a default installation with the learner, as PSS, which counts shared pages once.

python -m benchmarks.memory CORPUS [--store FILE]

It trains on CORPUS, which is in TREC layout, or copies a store. Then it sends the corpus through LMTP to real
Dovecot, for 20 users whose mailboxes the learner reads.
"""

import argparse
import shutil
import smtplib
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from tests.rigs.daemon import Daemon, door_toml
from tests.rigs.dns import DnsStub
from tests.rigs.dovecot import Dovecot
from tests.rigs.ports import free_port

_USERS, _MESSAGES = 20, 1000


def main(corpus: Path, store: Path | None, folder: Path, dovecot: Dovecot, dns: DnsStub) -> None:
    users, port = [dovecot.add_user() for _ in range(_USERS)], free_port()
    mail = [corpus / line.split()[1] for line in (corpus / "index").read_text().splitlines()]
    imap = dovecot.imap_settings(folder, users) + "interval = 2\n"
    daemon = Daemon(
        folder, door_toml("lmtp", port, dovecot.lmtp_port) + imap + f'[dkim]\nresolver = "{dns.address}"\n'
    )
    if store:
        shutil.copy(store, folder / "counts.db")
    else:
        daemon.run("train", "--corpus", corpus)
    with daemon:
        with smtplib.LMTP("127.0.0.1", port, "client.example.org") as lmtp:
            lmtp.ehlo()
            for number, file in enumerate(mail[-_MESSAGES:]):
                raw = b"\r\n".join(file.read_bytes().splitlines())
                lmtp.docmd("XFORWARD", "ADDR=192.0.2.7 HELO=mx.example.net SOURCE=REMOTE")
                lmtp.sendmail("sender@example.net", [users[number % _USERS]], raw)
        time.sleep(40)  # for the learner, and the first expiry
        sizes = [
            p.memory_full_info().pss / 1e6 for p in (psutil.Process(daemon.process.pid), *daemon.children())
        ]
        print(
            f"{sum(sizes):.0f} MB: supervisor {sizes[0]:.0f}, worker {sizes[1]:.0f}, learner {sizes[2]:.0f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--store", type=Path)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        main(
            arguments.corpus,
            arguments.store,
            scratch,
            stack.enter_context(Dovecot()),
            stack.enter_context(DnsStub()),
        )
