"""Moved: import from `milterd.transport`."""

from milterd.transport import FINISH_SECONDS

__all__ = ["FINISH_SECONDS"]
