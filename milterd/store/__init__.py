"""What milterd keeps, in SQLite or PostgreSQL, and the migrations that bring an older store up to date."""

from milterd.store.store import Store

__all__ = ["Store"]
