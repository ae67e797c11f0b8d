"""`milterd init`: write milterd's own files, and say what Postfix and Dovecot need."""

from milterd.admin.init.files import Setup, default_file, set_up, update
from milterd.admin.init.plan import Plan, default_door

__all__ = ["Plan", "Setup", "default_door", "default_file", "set_up", "update"]
