"""A small site as 0.1.0 left it: its store, a backup, stamped mail, and its users' Maildirs."""

import json
import tarfile
from pathlib import Path

from milterd.config.scoring import StoreSettings

ALICE, BOB, CAROL = "user1@example.org", "user2@example.org", "user3@example.org"
#: From a message that an error in Carol's status quotes.
LEAKED = b"strictly-confidential"

_ARCHIVE = Path(__file__).parents[1] / "fixtures/format1/site.tar.xz"


class OldSite:
    """`tests/fixtures/format1/make.py` tells what happened there."""

    def __init__(self, folder):
        with tarfile.open(_ARCHIVE) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                (file := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(archive.extractfile(member).read())
                file.chmod(member.mode)
        self.store = StoreSettings(path=folder / "counts.db")
        self.backup, self.homes = folder / "backup.db", folder / "home"
        known = json.loads((folder / "known.json").read_text())
        #: By what happened to them: "junked", "disputed", "rescued", "in Junk", "in the inbox", and so on.
        self.mail = {name: text.encode() for name, text in known["mail"].items()}
        self.identities = {name: bytes.fromhex(text) for name, text in known["identities"].items()}
        #: Unseen messages, each with a user or None, and the probability that 0.1.0 gave it.
        self.scores = [(text.encode(), user, probability) for text, user, probability in known["scores"]]
