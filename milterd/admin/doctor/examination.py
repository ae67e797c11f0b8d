"""Check an installation, and say how to mend each fault. What is not configured is skipped.

Nothing is changed: no store is created, no mail is sent unless asked for, and mailboxes are only listed.
"""

from collections.abc import Iterator
from pathlib import Path

from milterd.admin.doctor.aliases import check_aliases
from milterd.admin.doctor.certificates import check_certificates
from milterd.admin.doctor.delivery import follow_test_message
from milterd.admin.doctor.doors import check_doors
from milterd.admin.doctor.dovecot import check_dovecot
from milterd.admin.doctor.finding import Finding
from milterd.admin.doctor.imap import check_imap
from milterd.admin.doctor.inputs import check_embeddings, check_rules
from milterd.admin.doctor.permissions import check_permissions
from milterd.admin.doctor.postfix import check_postfix
from milterd.admin.doctor.senders import check_senders
from milterd.admin.doctor.store import check_store
from milterd.config import load_config
from milterd.errors import MilterdError

_CHECKS = (
    check_rules, check_aliases, check_embeddings, check_store, check_permissions,
    check_doors, check_postfix, check_dovecot, check_certificates, check_senders, check_imap,
)  # fmt: skip


def examine(path: Path | None, send_to: str | None = None, via: str | None = None) -> Iterator[Finding]:
    """With `send_to`, a test message for that address is handed in at `via`, or at port 25."""
    try:
        config = load_config(path)
    except MilterdError as error:
        yield Finding(
            "fault", "configuration", str(error), "correct the file; `milterd init` writes a new one"
        )
        return
    if config.file:
        yield Finding("ok", "configuration", str(config.file))
    else:
        yield Finding(
            "advice", "configuration", "there is no file, so the defaults apply", "run: milterd init"
        )
    for check in _CHECKS:
        try:
            yield from check(config)
        except OSError as error:
            subject = check.__name__.removeprefix("check_")
            yield Finding("fault", subject, f"cannot be checked: {error}", "run doctor as root")
    if send_to is not None:
        yield follow_test_message(config, send_to, via)
