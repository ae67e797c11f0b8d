"""The shell scripts that connect milterd to this host and disconnect it. Each does all, or nothing."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from milterd.admin.installed import SBIN
from milterd.admin.postfix.names import HEADER_CHECKS
from milterd.config import Config

DOVECOT_FILE = "dovecot.conf"
UNIT_FILE = "milterd.service"
#: A folder beside the configuration, with the files as they were before milterd came.
BEFORE = "before"

_FRAME = """\
set -eu
PATH=$PATH:{sbin}
cd {folder}
fail() {{ echo "{name}: $*" >&2; exit 1; }}
[ "$(id -u)" = 0 ] || fail "run this as root"

# If a step fails, these files get their content back.
{places}set -- {files}
copies=$(mktemp -d)
for file; do [ ! -e "$file" ] || cp -p "$file" "$copies"; done
roll_back() {{
    set +e
    for file; do
        if [ -e "$copies/${{file##*/}}" ]; then cp -p "$copies/${{file##*/}}" "$file"; else rm -f "$file"; fi
    done
{recovery}    echo "{name}: stopped; Postfix and Dovecot are as they were" >&2
}}
trap '[ $? = 0 ] || roll_back "$@"; rm -r "$copies"' EXIT
trap 'exit 1' HUP INT TERM
"""


def frame(name: str, folder: Path, recovery: Sequence[str], *, postfix: bool, dovecot: bool) -> str:
    """The start of a script. It sets `$etc` and `$conf`, and runs `recovery` after a failure."""
    places, files = "", []
    if postfix:
        places += "etc=$(postconf -h config_directory)\n"
        files += [f'"$etc/{file}"' for file in ("main.cf", "master.cf", HEADER_CHECKS)]
    if dovecot:
        places += "conf=${CONFIG_FILE:-/etc/dovecot/dovecot.conf}\n"
        files.append('"$conf"')
    return _FRAME.format(
        name=name,
        sbin=SBIN,
        folder=shlex.quote(str(folder)),
        places=places,
        files=" ".join(files),
        recovery="".join(f"    {line}\n" for line in recovery),
    )


def has_front_door(config: Config) -> bool:
    return any(listener.door == "front" for listener in config.listen)


def postfix_reload(config: Config) -> str:
    # After a mere reload, a busy smtpd would go on holding the port that a front door needs.
    reload = "systemctl restart postfix" if has_front_door(config) else "postfix reload"
    return f"if postfix status 2>/dev/null; then {reload}; fi"


def include_line(folder: Path) -> str:
    return f"!include {folder / DOVECOT_FILE}"
