"""Moved: import from `milterd.transport`."""

from milterd.transport import listening_sockets

__all__ = ["listening_sockets"]
