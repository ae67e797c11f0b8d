"""Moved: import from `milterd.transport`."""

from milterd.transport import Certificate

__all__ = ["Certificate"]
