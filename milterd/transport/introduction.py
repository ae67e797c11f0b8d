"""Moved: import from `milterd.transport`."""

from milterd.transport import require_xclient

__all__ = ["require_xclient"]
