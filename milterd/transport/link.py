"""Moved: import from `milterd.transport`."""

from milterd.transport import NextHopError

__all__ = ["NextHopError"]
