"""The `milterd` command: parse arguments, call one thing below, print."""

from milterd.cli.entry_point import main, milterd

__all__ = ["main", "milterd"]
