"""`connect.sh`. Each part is started before the one that sends it mail."""

import hashlib
import shlex
import subprocess
from pathlib import Path

from milterd.admin import scripts
from milterd.admin.init import unit
from milterd.admin.init.fitting import MASTER_FILE, SIEVE_FILE, MailHost, has_master_user
from milterd.admin.installed import SBIN
from milterd.admin.postfix.connect import header_checks_text, needs_header_checks
from milterd.admin.postfix.edits import Edits
from milterd.admin.postfix.names import HEADER_CHECKS
from milterd.config import SYSTEM_STATE, Config

_TITLE = """\
#!/bin/sh
# Applies what `milterd init` printed, and starts the service. Read it, and run it as root.
# It can be run again. `milterd disconnect` undoes it.
was_enabled=$(systemctl is-enabled milterd 2>/dev/null)
"""
_SERVICE = """\
for file; do
    [ ! -e "$file" ] || [ -e "{before}/${{file##*/}}" ] || install -Dp -m 600 -t {before} "$file"
done

# The service, its user and its store.
user={user}
id "$user" >/dev/null 2>&1 ||
    useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin "$user"
runuser -u "$user" -- {command} --version >/dev/null ||
    fail "the user $user cannot run milterd; install it, and its Python, outside any home folder"
for file in {readable}; do
    runuser -u "$user" -- test -r "$file" || fail "the user $user cannot read $file"
done
{state}systemctl enable {unit}
"""
_STATE = """\
mkdir -p -m 700 {state}
chown -R "$user:" {state}
"""
_DOVECOT = """
# Dovecot.
{master}line={include}
[ -z "$(tail -c 1 "$conf")" ] || echo >>"$conf"
grep -qxF "$line" "$conf" || printf '%s\\n' "$line" >>"$conf"
doveconf -n >/dev/null || fail "Dovecot refuses these lines"
{sieve}doveadm reload
"""
_MASTER = f'chgrp "$(doveconf -h default_internal_group)" {MASTER_FILE}\nchmod 640 {MASTER_FILE}\n'
_SIEVE = f"""\
sievec "$PWD/{SIEVE_FILE}" || fail "Dovecot needs its Sieve plug-in: dovecot-sieve"
chmod 644 {Path(SIEVE_FILE).with_suffix(".svbin")}
"""
_POSTFIX = """
# Postfix. These lines hold some of its settings as `init` found them, so they must be the same still.
settings() {{ {{ {queries}; }} 2>/dev/null | sha256sum | cut -c 1-64; }}
now=$(settings)
[ "$now" = {digest} ] || [ "$now" = "$(cat {before}/{digest} 2>/dev/null)" ] ||
    fail "Postfix's settings have changed; run \\`milterd init --update\\`, and then this script"
{header_checks}{edits}postfix check
{reload}
settings >{before}/{digest}
"""
_HEADER_CHECKS = """\
printf %s {text} >"$etc/{name}"
chmod 644 "$etc/{name}"
"""
_SERVE = "\nsystemctl restart milterd\n"
_UNSERVE = (
    '[ "$was_enabled" = enabled ] || { systemctl stop milterd; systemctl disable milterd; } 2>/dev/null'
)


def script_text(host: MailHost, config: Config, edits: Edits, has_dovecot_lines: bool, doctor: str) -> str:
    edits_dovecot = has_dovecot_lines and bool(host.dovecot)
    recovery = [
        _UNSERVE,
        *["doveadm reload"] * edits_dovecot,
        *[scripts.postfix_reload(config)] * bool(host.postfix),
    ]
    text = _TITLE + scripts.frame(
        "connect.sh", host.folder, recovery, postfix=bool(host.postfix), dovecot=edits_dovecot
    )
    text += _service_steps(host, config)
    if has_dovecot_lines:
        text += _dovecot_steps(host, config) if host.dovecot else _by_hand("Dovecot")
    steps = [_SERVE, _postfix_steps(config, edits) if host.postfix else _by_hand("Postfix")]
    if scripts.has_front_door(config):
        steps.reverse()
    return text + "".join(steps) + f"\necho {shlex.quote(f'milterd is running. Check it with: {doctor}')}\n"


def _service_steps(host: MailHost, config: Config) -> str:
    certificates = (path for listener in config.listen for path in (listener.certificate, listener.key))
    readable = dict.fromkeys(filter(None, (config.file, *config.addresses.aliases, *certificates)))
    state = unit.state_folder(config)
    # A folder that the administrator chose may hold more than the store.
    is_ours = state in (SYSTEM_STATE, host.folder / "state")
    return _SERVICE.format(
        before=scripts.BEFORE,
        user=shlex.quote(host.service_user),
        command=shlex.join(unit.command(config)),
        readable=shlex.join(map(str, readable)),
        state=_STATE.format(state=shlex.quote(str(state))) * is_ours,
        unit=shlex.quote(str(host.folder / scripts.UNIT_FILE)),
    )


def _dovecot_steps(host: MailHost, config: Config) -> str:
    return _DOVECOT.format(
        master=_MASTER * has_master_user(host, config),
        include=shlex.quote(scripts.include_line(host.folder)),
        sieve=_SIEVE * config.bayes.flag,
    )


def _postfix_steps(config: Config, edits: Edits) -> str:
    queries = edits.queries() or ":"
    found = subprocess.run(["sh", "-c", f"PATH=$PATH:{SBIN}; {queries}"], capture_output=True).stdout
    header_checks = _HEADER_CHECKS.format(text=shlex.quote(header_checks_text(config)), name=HEADER_CHECKS)
    return _POSTFIX.format(
        queries=queries,
        digest=hashlib.sha256(found).hexdigest(),
        before=scripts.BEFORE,
        header_checks=header_checks * needs_header_checks(config),
        edits=edits.commands(),
        reload=scripts.postfix_reload(config),
    )


def _by_hand(program: str) -> str:
    return f'\necho "milterd init found no {program} here: add the lines that it printed by hand" >&2\n'
