"""The old name of `imap_state`."""

from milterd.store.imap_state import ImapState as Places

__all__ = ["Places"]
