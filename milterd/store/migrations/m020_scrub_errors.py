"""0.1.0 kept the text of each mailbox's last error, which could quote a message or a password."""

import json

from milterd.store.database import Database
from milterd.store.schema import Migration


def scrub_errors(database: Database) -> None:
    """The learner's next look at the mailbox finds the error again, if it is still there."""
    for mailbox, value in database.query("SELECT mailbox, value FROM places WHERE name = 'imap/status'"):
        status = json.dumps(json.loads(value) | {"error": None, "error_time": None}).encode()
        sql = "UPDATE places SET value = ? WHERE mailbox = ? AND name = 'imap/status'"
        database.query(sql, [status, mailbox])


MIGRATION = Migration(rewrite=scrub_errors)
