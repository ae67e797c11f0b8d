"""Moved: import from `milterd.transport`."""

from milterd.transport import probe

__all__ = ["probe"]
