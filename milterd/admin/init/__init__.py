"""Set milterd up: write its own files, and say what Postfix and Dovecot need.

Nothing is overwritten, and no other program's file is edited; that is left to a script, which the
administrator can read first. If anything is wrong, nothing is written.
"""

import base64
import hashlib
import os
import secrets
import shlex
import tomllib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from milterd.admin.dovecot_snippets import SIEVE_RULE, master_user_entry
from milterd.admin.init.fitting import MASTER_FILE, SIEVE_FILE, fitted_dovecot_lines, fitted_postfix_lines
from milterd.admin.init.plan import SECRET, Plan, configuration_text, lmtp_transports
from milterd.admin.init.service import DOVECOT_FILE, UNIT_FILE, script_text, unit_text
from milterd.admin.init.users import ALIASES_FILE, LISTING_FILE, listing_script, system_account_aliases
from milterd.admin.installed import has_postfix
from milterd.admin.snippets import PostfixLines
from milterd.config import SYSTEM_CONFIG, Config
from milterd.config.schema import build
from milterd.errors import ConfigError

_PUBLIC, _PRIVATE = 0o644, 0o600


@dataclass(frozen=True)
class Setup:
    files: list[Path]
    postfix: PostfixLines
    dovecot: str
    sieve: str
    #: False if Postfix delivers in some way that may never run the Sieve rule.
    reaches_sieve: bool
    #: The commands that finish the job.
    connect: str
    doctor: str


def default_file() -> Path:
    return SYSTEM_CONFIG if os.geteuid() == 0 else Path("milterd.toml")


def set_up(plan: Plan) -> Setup:
    _require_free(plan.file)
    aliases = system_account_aliases()
    text = configuration_text(plan, has_aliases=bool(aliases))
    config = build(Config, tomllib.loads(text), "init", plan.folder)
    postfix, dovecot = fitted_postfix_lines(plan, config), fitted_dovecot_lines(plan, config)
    sieve = "" if plan.beside else SIEVE_RULE
    password = secrets.token_hex(24) if config.imap else ""
    script = plan.folder / "connect.sh"
    doctor = shlex.join(
        ["milterd", *([] if plan.file == SYSTEM_CONFIG else ["--config", str(plan.file)]), "doctor"]
    )
    files = [
        (plan.file, text, _PUBLIC),
        (plan.folder / ALIASES_FILE, aliases, _PUBLIC),
        (plan.folder / LISTING_FILE, listing_script() if plan.imap and not plan.users else "", _PUBLIC),
        (plan.folder / SECRET, password and f"{password}\n", _PRIVATE),
        (plan.folder / MASTER_FILE, password and master_user_entry(_hashed(password)), _PRIVATE),
        (plan.folder / DOVECOT_FILE, dovecot, _PUBLIC),
        (plan.folder / SIEVE_FILE, sieve, _PUBLIC),
        (plan.folder / UNIT_FILE, unit_text(plan), _PUBLIC),
        (script, script_text(plan, config, postfix, dovecot, doctor), _PUBLIC),
    ]
    files = [file for file in files if file[1]]
    _write_all(files, plan.folder / "rules")
    reaches_sieve = plan.door == "lmtp" or bool(lmtp_transports()) or not has_postfix()
    connect = shlex.join(["sh", str(script)])
    return Setup([path for path, _, _ in files], postfix, dovecot, sieve, reaches_sieve, connect, doctor)


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise ConfigError(
            f"{path}: it exists, and init overwrites nothing; move it away, or give another --config"
        )


def _write_all(files: list[tuple[Path, str, int]], folder: Path) -> None:
    for path, _, _ in files:
        _require_free(path)
    with ExitStack() as restore, ExitStack() as on_failure:
        restore.callback(os.umask, os.umask(0o022))  # the service and Dovecot must be able to read these
        folder.mkdir(parents=True, exist_ok=True)
        for path, text, mode in files:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                on_failure.callback(path.unlink)
                file.write(text.encode(errors="surrogateescape"))
        on_failure.pop_all()


def _hashed(password: str) -> str:
    """Dovecot's salted SHA-256. The password is 192 random bits, so a slow hash would gain nothing."""
    salt = os.urandom(8)
    return "{SSHA256}" + base64.b64encode(hashlib.sha256(password.encode() + salt).digest() + salt).decode()
