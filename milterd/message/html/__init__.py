"""What an HTML part shows: its visible text and its links. In doubt, text counts as shown."""

from milterd.message.html.page import PageReader

__all__ = ["PageReader"]
