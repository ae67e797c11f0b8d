"""Secrets are closed to other users, and the service can reach what it needs.

The service's user is taken to be the owner of the store's folder, as it is when files are created there.
"""

import os
import pwd
import shlex
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from milterd.admin.doctor.finding import Finding
from milterd.config import Config

_FOLDERS_TOO = "the folders above must let that user in too"


def check_permissions(config: Config) -> Iterator[Finding]:
    faults = [*_exposed(config), *_out_of_reach(config)]
    yield from faults or [Finding("ok", "permissions", "no store or secret is open to other users")]


def _exposed(config: Config) -> Iterator[Finding]:
    secrets = [*_store_files(config), *(door.key or door.certificate for door in config.listen)]
    secrets.append(config.web.key or config.web.certificate)
    if config.imap:
        secrets += [config.imap.password_file, config.imap.user_passwords_file]
    if config.store.url and _has_password(config.store.url):
        secrets.append(config.file)
    for path in dict.fromkeys(filter(None, secrets)):
        if os.path.isfile(path) and path.stat().st_mode & (stat.S_IROTH | stat.S_IWOTH):
            yield _fault(f"{path} is open to every user", f"chmod o= {shlex.quote(str(path))}")


def _out_of_reach(config: Config) -> Iterator[Finding]:
    if not config.store.path:
        return
    folder = next(parent for parent in config.store.path.parents if parent.exists())
    owner = folder.stat().st_uid
    if os.geteuid() != 0 or not (user := next((u for u in pwd.getpwall() if u.pw_uid == owner != 0), None)):
        if not os.access(folder, os.W_OK, effective_ids=True):
            yield _fault(f"this user cannot write in {folder}", "run doctor as root or as the service's user")
        return
    name = user.pw_name
    for path in (folder, *_store_files(config)):
        if path.exists() and not (_may(user, "-r", path) and _may(user, "-w", path)):
            quoted = shlex.quote(str(path))
            fix = f"chown {name}: {quoted} && chmod u+rwX {quoted}; {_FOLDERS_TOO}"
            yield _fault(f"the service's user {name} cannot write to {path}", fix)
    for path in _files_read(config):
        if path.exists() and not _may(user, "-r", path):
            quoted = shlex.quote(str(path))
            fix = f"chgrp {user.pw_gid} {quoted} && chmod g+rX {quoted}; {_FOLDERS_TOO}"
            yield _fault(f"the service's user {name} cannot read {path}", fix)


def _store_files(config: Config) -> list[Path]:
    path = config.store.path
    return [Path(f"{path}{suffix}") for suffix in ("", "-wal", "-shm", "-learner")] if path else []


def _files_read(config: Config) -> list[Path]:
    """Not the password files, which systemd can pass as credentials."""
    rules = config.rules.directory
    paths = [config.file, *config.addresses.aliases, rules, *(sorted(rules.glob("*.toml")) if rules else ())]
    paths += [path for door in config.listen for path in (door.certificate, door.key)]
    paths += [config.web.certificate, config.web.key]
    if config.imap:
        paths += [config.imap.users_file, config.imap.ca_file]
    return list(dict.fromkeys(filter(None, paths)))


def _may(user: pwd.struct_passwd, test: str, path: Path) -> bool:
    """The kernel's own answer, which covers groups, ACLs and the folders above."""
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    done = subprocess.run(
        ["/usr/bin/test", test, path], user=user.pw_uid, group=user.pw_gid, extra_groups=groups
    )
    return done.returncode == 0


def _has_password(url: str) -> bool:
    authority, _, query = url.partition("://")[2].partition("?")
    return ":" in authority.rpartition("@")[0] or "password=" in unquote(query)


def _fault(text: str, fix: str) -> Finding:
    return Finding("fault", "permissions", text, fix)
