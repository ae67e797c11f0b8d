"""Check an installation, and say how to mend each fault. What is not configured is skipped.

Nothing is changed: no store is created, no mail is sent, and mailboxes are only listed.
"""

from collections.abc import Iterator
from pathlib import Path

from milterd.admin.doctor.certificates import check_certificates
from milterd.admin.doctor.doors import check_doors
from milterd.admin.doctor.finding import Finding
from milterd.admin.doctor.inputs import (
    check_aliases,
    check_dns,
    check_embeddings,
    check_imap,
    check_lists,
    check_rules,
)
from milterd.admin.doctor.permissions import check_permissions
from milterd.admin.doctor.store import check_store
from milterd.config import load_config
from milterd.errors import MilterdError

_CHECKS = (
    check_rules, check_aliases, check_lists, check_embeddings, check_store, check_permissions,
    check_doors, check_certificates, check_dns, check_imap,
)  # fmt: skip


def examine(path: Path | None) -> Iterator[Finding]:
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
