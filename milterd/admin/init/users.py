"""Which mailboxes the learner reads, and how their login names meet their addresses."""

import re
import shlex
from pathlib import PurePath

from milterd.admin.installed import doveconf, postconf

USERDB_SOCKET = "milterd-userdb"  # Dovecot tells a socket's kind by the end of its name
LISTING_FILE = "list-users.sh"
ALIASES_FILE = "aliases"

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
_ALIASES = """\
# In the format of Postfix's virtual(5). Add your own aliases, so that their mail gets its owner's score.
# A system account logs in with no domain, and gets mail at each of Postfix's mydestination. These lines
# make all of those one mailbox.
"""


def listing_script() -> str:
    socket = PurePath(doveconf("-h", "base_dir") or "/run/dovecot", USERDB_SOCKET)
    return _LISTING.format(socket=shlex.quote(str(socket)))


def system_account_aliases() -> str:
    """Empty unless Dovecot serves system accounts."""
    if not re.search(r"^ *driver = passwd$", doveconf("-n", "userdb"), re.MULTILINE):
        return ""
    listed = re.split(r"[\s,]+", postconf("-xh", "mydestination").lower())
    domains = [name for name in dict.fromkeys(listed) if re.fullmatch(r"[\w.-]+", name)]  # no table or file
    if not domains:
        return ""
    main = min(domains, key=lambda name: (name.startswith("localhost"), "." not in name, len(name)))
    others = ['""', *(f"@{name}" for name in domains if name != main)]
    return _ALIASES + "".join(f"{name} @{main}\n" for name in others)
