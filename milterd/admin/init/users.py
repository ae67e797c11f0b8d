"""Which mailboxes the learner reads."""

import shlex
from pathlib import PurePath

from milterd.admin.dovecot_snippets import USERDB_SOCKET
from milterd.admin.installed import doveconf
from milterd.config import Config

LISTING_FILE = "list-users.sh"

_LISTING = """\
#!/bin/sh
# Prints the mailboxes that milterd learns from: all of Dovecot's, less the system's service accounts.
set -eu
socket={socket}
[ -S "$socket" ] || {{ echo "$socket is missing: start Dovecot with milterd's lines" >&2; exit 1; }}
# The service's user may read neither Dovecot's configuration (hence -O) nor its usual sockets.
users=$(doveadm -O -o stats_writer_socket_path= user -a "$socket" '*')
services=$(getent passwd | awk -F: '($3 < 1000 || $3 == 65534) && $7 ~ /(nologin|false)$/ {{ print $1 }}')
printf '%s\\n' "$users" | grep -vxF "$services" || true
"""


def uses_listing(config: Config) -> bool:
    return bool(config.imap and config.imap.users_command and LISTING_FILE in config.imap.users_command.words)


def listing_script() -> str:
    socket = PurePath(doveconf("-h", "base_dir") or "/run/dovecot", USERDB_SOCKET)
    return _LISTING.format(socket=shlex.quote(str(socket)))
