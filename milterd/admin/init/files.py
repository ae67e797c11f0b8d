"""Write milterd's own files. If anything is wrong, nothing is written.

No other program's file is edited; that is left to a script, which the administrator can read first.
"""

import base64
import hashlib
import os
import secrets
import shlex
import tomllib
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from milterd.admin.dovecot_setup import DovecotSetup
from milterd.admin.dovecot_snippets import MASTER_USER, master_user_entry
from milterd.admin.init import fitting
from milterd.admin.init.connect_script import script_text
from milterd.admin.init.fitting import MASTER_FILE, SIEVE_FILE, MailHost
from milterd.admin.init.plan import SECRET, Plan, configuration_text
from milterd.admin.init.unit import unit_text, user_of_unit
from milterd.admin.init.users import LISTING_FILE, listing_script, uses_listing
from milterd.admin.postfix.connect import header_checks_text, needs_header_checks
from milterd.admin.postfix.disconnect import without_doors
from milterd.admin.postfix.edits import Edits
from milterd.admin.postfix.setup import PostfixSetup
from milterd.admin.scripts import BEFORE, DOVECOT_FILE, UNIT_FILE
from milterd.config import SYSTEM_CONFIG, Config, load_config
from milterd.config.schema import build, read_text
from milterd.errors import ConfigError

_SERVICE_USER = "milterd"
_PRIVATE = (SECRET, MASTER_FILE)
_SCRIPT = "connect.sh"


@dataclass(frozen=True)
class Setup:
    #: The text of each file, by its name.
    files: dict[str, str]
    postfix: Edits
    header_checks: str
    warnings: list[str]
    #: The commands that finish the job.
    connect: str
    doctor: str


def default_file() -> Path:
    return SYSTEM_CONFIG if os.geteuid() == 0 else Path("milterd.toml")


def set_up(plan: Plan, service_user: str | None, smtp_service: str | None) -> Setup:
    """Nothing is overwritten."""
    _require_free(plan.file)
    postfix, dovecot = PostfixSetup.read(), DovecotSetup.read()
    text = configuration_text(plan, postfix, dovecot)
    config = replace(build(Config, tomllib.loads(text), "init", plan.folder), file=plan.file)
    host = MailHost(plan.folder, service_user or _SERVICE_USER, smtp_service, postfix, postfix, dovecot)
    files = {plan.file.name: text}
    if config.imap:
        password = secrets.token_hex(24)
        files |= {SECRET: f"{password}\n", MASTER_FILE: master_user_entry(_hashed(password))}
    setup = _fitted(host, config, files)
    for name in setup.files:
        _require_free(plan.folder / name)
    _write_all(plan.folder, setup.files, [plan.folder / "rules"])
    return setup


def update(file: Path, service_user: str | None, smtp_service: str | None) -> Setup:
    """Write the files that follow from the configuration in `file` again. It and the password stay."""
    config, folder, postfix = load_config(file), file.parent, PostfixSetup.read()
    plain = postfix and without_doors(postfix, config.listen, PostfixSetup.read(folder / BEFORE))
    user = service_user or user_of_unit(folder) or _SERVICE_USER
    host = MailHost(folder, user, smtp_service, postfix, plain, DovecotSetup.read())
    files = {}
    if config.imap and fitting.has_master_user(host, config) and not (folder / MASTER_FILE).exists():
        password = read_text(folder / SECRET).strip()
        files[MASTER_FILE] = master_user_entry(_hashed(password), config.imap.master_user or MASTER_USER)
    setup = _fitted(host, config, files)
    _write_all(folder, setup.files, [])
    if not host.dovecot and DovecotSetup.read():  # a newer Dovecot could not read our old lines
        return update(file, service_user, smtp_service)
    return setup


def _fitted(host: MailHost, config: Config, first: dict[str, str]) -> Setup:
    edits, dovecot = fitting.postfix_edits(host, config), fitting.dovecot_lines(host, config)
    doctor = shlex.join(
        ["milterd", *["--config", str(config.file)] * (config.file != SYSTEM_CONFIG), "doctor"]
    )
    files = first | {
        LISTING_FILE: listing_script() if uses_listing(config) else "",
        DOVECOT_FILE: dovecot,
        SIEVE_FILE: fitting.sieve_rule(host, config),
        UNIT_FILE: unit_text(host, config),
        _SCRIPT: script_text(host, config, edits, bool(dovecot), doctor),
    }
    return Setup(
        {name: text for name, text in files.items() if text},
        edits,
        header_checks_text(config) * needs_header_checks(config),
        fitting.warnings(host, config),
        shlex.join(["sh", str(host.folder / _SCRIPT)]),
        doctor,
    )


def _require_free(path: Path) -> None:
    if os.path.lexists(path):
        raise ConfigError(
            f"{path}: it exists, and init overwrites nothing; give --update to keep your configuration "
            "and write the other files again, or give another --config"
        )


def _write_all(folder: Path, files: dict[str, str], folders: list[Path]) -> None:
    """Each file takes its name only when all are written."""
    drafts = {name: folder / f".{name}.{os.getpid()}" for name in files}
    with ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))  # the service and Dovecot must be able to read these
        for path in folders:
            path.mkdir(parents=True, exist_ok=True)
        for name, draft in drafts.items():
            mode = 0o600 if name in _PRIVATE else 0o644
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                stack.callback(draft.unlink, missing_ok=True)
                file.write(files[name].encode(errors="surrogateescape"))
        for name, draft in drafts.items():
            draft.replace(folder / name)


def _hashed(password: str) -> str:
    """Dovecot's salted SHA-256. The password is 192 random bits, so a slow hash would gain nothing."""
    salt = os.urandom(8)
    return "{SSHA256}" + base64.b64encode(hashlib.sha256(password.encode() + salt).digest() + salt).decode()
