"""The systemd unit and the script that connect a new configuration to this host."""

import shlex
import sys
from pathlib import Path

import milterd
from milterd.admin.init.fitting import MASTER_FILE, SIEVE_FILE
from milterd.admin.init.plan import SECRET, Plan
from milterd.admin.installed import doveconf, has_postfix
from milterd.admin.snippets import PostfixLines
from milterd.config import SYSTEM_STATE, Config

UNIT_FILE = "milterd.service"
DOVECOT_FILE = "dovecot.conf"

_PACKAGE = Path(milterd.__file__).parent
# A wheel carries the units inside the package; a checkout has them beside it.
UNITS = (
    _PACKAGE / "bundled_systemd" if (_PACKAGE / "bundled_systemd").is_dir() else _PACKAGE.parent / "systemd"
)
_HOMES = ("/home", "/root")

_START = """\
#!/bin/sh
# Applies what `milterd init` printed, and starts the service. Read it, and run it as root.
# It can be run again. Each file that it edits is first saved in `before`, beside this script.
set -eu
cd {folder}
fail() {{ echo "connect.sh: $*" >&2; exit 1; }}
save() {{ [ -e "before/${{1##*/}}" ] || install -D -m 600 "$1" "before/${{1##*/}}"; }}
[ "$(id -u)" = 0 ] || fail "run this as root"

# The service, its user and its store. Nothing else changes unless that user can run milterd.
user={user}
id "$user" >/dev/null 2>&1 ||
    useradd --system --user-group --home-dir /nonexistent --shell /usr/sbin/nologin "$user"
runuser -u "$user" -- {command} --version >/dev/null ||
    fail "the user $user cannot run milterd; install it, and its Python, outside any home folder"
for file in {readable}; do
    runuser -u "$user" -- test -r "$file" || fail "the user $user cannot read $file"
done
mkdir -p -m 700 {state}
chown -R "$user:" {state}
systemctl enable {unit}
"""
_DOVECOT = """
# Dovecot.
{preparations}conf=${{CONFIG_FILE:-/etc/dovecot/dovecot.conf}}
line={include}
save "$conf"
if ! grep -qxF "$line" "$conf"; then
    printf '\\n%s\\n' "$line" >>"$conf"
    doveconf -n >/dev/null || {{ sed -i '$d' "$conf"; fail "Dovecot refuses these lines for 2.3"; }}
fi
doveadm reload
"""
_POSTFIX = """
# Postfix.
etc=$(postconf -h config_directory)
save "$etc/main.cf"
save "$etc/master.cf"
{edits}{reload}
"""
_MASTER_CF = """\
if ! grep -qx '# milterd' "$etc/master.cf"; then
    postconf -M# {service}
    printf '%s\\n' '' '# milterd' \\
        {lines} >>"$etc/master.cf"
fi
"""
_SERVE = "\nsystemctl restart milterd\n"


def unit_text(plan: Plan) -> str:
    """The shipped unit, with this installation's paths."""
    settings = {
        "ExecStart": " ".join(_quoted(word).replace("$", "$$") for word in (*_command(plan), "serve")),
        "User": plan.service_user,
        "LoadCredential": f"{SECRET}:{plan.folder / SECRET}".replace("%", "%%") if plan.imap else SECRET,
    }
    if any(
        path.is_relative_to(home)
        for path in (plan.folder, _PACKAGE, Path(sys.base_prefix))
        for home in _HOMES
    ):
        settings["ProtectHome"] = "read-only"
    lines = []
    for line in (UNITS / UNIT_FILE).read_text().splitlines()[1:]:  # the first says that `init` copies it
        key = line.partition("=")[0]
        lines.append(f"{key}={settings[key]}" if key in settings else line)
        if key == "ReadWritePaths" and plan.state != SYSTEM_STATE:
            lines.append(f"ReadWritePaths={_quoted(str(plan.state))}")
    return "\n".join(lines) + "\n"


def script_text(plan: Plan, config: Config, postfix: PostfixLines, dovecot: str, doctor: str) -> str:
    """Each part is started before the one that sends it mail, so that a failure leaves mail flowing."""
    readable = filter(None, (plan.file, plan.certificate, plan.key))
    text = _START.format(
        folder=shlex.quote(str(plan.folder)),
        user=shlex.quote(plan.service_user),
        state=shlex.quote(str(plan.state)),
        command=shlex.join(_command(plan)),
        unit=shlex.quote(str(plan.folder / UNIT_FILE)),
        readable=shlex.join(map(str, readable)),
    )
    if dovecot:
        text += _dovecot_steps(plan, config) if doveconf("-h", "base_dir") else _by_hand("Dovecot")
    steps = [_SERVE, _postfix_steps(plan, postfix) if has_postfix() else _by_hand("Postfix")]
    if plan.door == "front":
        steps.reverse()
    return text + "".join(steps) + f"\necho {shlex.quote(f'milterd is running. Check it with: {doctor}')}\n"


def _dovecot_steps(plan: Plan, config: Config) -> str:
    preparations = ""
    if config.imap:
        preparations += (
            f'chgrp "$(doveconf -h default_internal_group)" {MASTER_FILE}\nchmod 640 {MASTER_FILE}\n'
        )
    if not plan.beside:
        preparations += (
            f'sievec {SIEVE_FILE} || fail "Dovecot needs its Sieve plug-in: dovecot-sieve"\n'
            "chmod 644 milterd.svbin\n"
        )
    return _DOVECOT.format(
        preparations=preparations, include=shlex.quote(f"!include {plan.folder / DOVECOT_FILE}")
    )


def _postfix_steps(plan: Plan, postfix: PostfixLines) -> str:
    edits = "".join(f"postconf -e {shlex.quote(line)}\n" for line in postfix.main_cf)
    if postfix.master_cf:
        lines = " \\\n        ".join(map(shlex.quote, postfix.master_cf))
        edits += _MASTER_CF.format(service=shlex.quote(f"{plan.smtp_service}/inet"), lines=lines)
    # After a mere reload, a busy smtpd would go on holding the port that the front door needs.
    reload = "systemctl restart postfix" if plan.door == "front" else "postfix reload"
    return _POSTFIX.format(edits=edits, reload=reload)


def _by_hand(program: str) -> str:
    return f'\necho "milterd init found no {program} here: add the lines that it printed by hand" >&2\n'


def _command(plan: Plan) -> list[str]:
    # -P: nothing is imported from the working folder.
    return [sys.executable, "-P", "-m", "milterd", "--config", str(plan.file)]


def _quoted(word: str) -> str:
    """systemd.syntax(7), "Quoting"; and systemd.unit(5), "Specifiers"."""
    escaped = word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return escaped if shlex.quote(word) == word else f'"{escaped}"'
