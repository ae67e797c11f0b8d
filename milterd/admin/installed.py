"""Ask the Postfix and Dovecot on this host, by their own tools. Nothing is changed.

Each answer is empty if the program is not here, or fails. The tools honour MAIL_CONFIG and CONFIG_FILE,
which is how another instance is chosen.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

#: For a script: a user's PATH may lack the folder of the servers' tools.
SBIN = "/usr/sbin"
_SECONDS = 30


def postconf(*arguments: str, folder: Path | None = None) -> str:
    """On main.cf and master.cf in `folder`, or where Postfix has them."""
    place = folder or os.environ.get("MAIL_CONFIG") or _ask("postconf", "-dh", "config_directory")
    if not place or not os.path.exists(f"{place}/main.cf"):  # postconf would take a second to fail
        return ""
    return _ask("postconf", "-c", str(place), *arguments)


def postmap(key: str, tables: Sequence[str]) -> str:
    """The first answer that one of `tables` has."""
    return _ask("postmap", "-q", key, *(table.removeprefix("proxy:") for table in tables)) if tables else ""


def doveconf(*arguments: str) -> str:
    return _ask("doveconf", *arguments)


def dovecot_file() -> Path:
    return Path(os.environ.get("CONFIG_FILE") or "/etc/dovecot/dovecot.conf")


def dovecot_version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", _ask("dovecot", "--version"))[:2]))


def _ask(name: str, *arguments: str) -> str:
    program = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), SBIN]))
    if not program:
        return ""
    try:
        done = subprocess.run(
            [program, *arguments], capture_output=True, text=True, errors="surrogateescape", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return ""
    return "" if done.returncode else done.stdout.strip()
