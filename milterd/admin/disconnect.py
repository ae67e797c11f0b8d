"""Take milterd out of Postfix and Dovecot, and stop it. Its own files and its store stay."""

import shlex
import subprocess

from milterd.admin import scripts
from milterd.admin.installed import dovecot_file
from milterd.admin.postfix.disconnect import without_doors
from milterd.admin.postfix.edits import Edits
from milterd.admin.postfix.names import HEADER_CHECKS
from milterd.admin.postfix.setup import PostfixSetup
from milterd.config import Config
from milterd.errors import ConfigError, MilterdError

_STOP = """
for unit in milterd.socket milterd.service; do
    if systemctl is-enabled --quiet "$unit" 2>/dev/null; then
        systemctl stop "$unit"
        stopped="$stopped $unit"
    fi
done
"""
_POSTFIX = """
# Postfix.
{edits}rm -f "$etc/{header_checks}"
{reload}
"""
_REQUEUE = """\
# Mail in the queue remembers the filter that it waits for.
postsuper -r ALL incoming active deferred
"""
_DOVECOT = """
# Dovecot.
grep -vxF {line} "$copies/${{conf##*/}}" >"$conf"
doveconf -n >/dev/null
doveadm reload || true
"""
_END = """
[ -z "$stopped" ] || systemctl disable --quiet $stopped
rm -rf {before}
"""


def disconnect_script(config: Config) -> str:
    if not config.file:
        raise ConfigError("there is no configuration file, so no door is known; name the file with --config")
    folder, postfix = config.file.parent, PostfixSetup.read()
    include = scripts.include_line(folder)
    is_included = (
        dovecot_file().exists() and include in dovecot_file().read_text(errors="replace").splitlines()
    )
    steps, recovery = [_STOP], ["doveadm reload"] * is_included
    if postfix:
        before = PostfixSetup.read(folder / scripts.BEFORE)
        edits = Edits.leading_to(without_doors(postfix, config.listen, before), postfix)
        reload = scripts.postfix_reload(config)
        step = _POSTFIX.format(edits=edits.commands(), header_checks=HEADER_CHECKS, reload=reload)
        if edits and any(listener.door == "after-queue" for listener in config.listen):
            step += _REQUEUE
        # Postfix stops sending mail to a door before it closes; but a front door holds Postfix's port.
        steps.insert(scripts.has_front_door(config), step)
        recovery.append(reload)
    if is_included:
        steps.append(_DOVECOT.format(line=shlex.quote(include)))
    recovery.append('[ -z "$stopped" ] || systemctl start $stopped')
    start = scripts.frame("disconnect", folder, recovery, postfix=bool(postfix), dovecot=is_included)
    return f"stopped=\n{start}{''.join(steps)}{_END.format(before=scripts.BEFORE)}"


def disconnect(config: Config) -> None:
    if subprocess.run(["sh", "-c", disconnect_script(config)], stdin=subprocess.DEVNULL).returncode:
        raise MilterdError("could not disconnect; the lines above say why")
