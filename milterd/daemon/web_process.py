"""The process that serves the web pages. It is apart, so that they can never hold up mail."""

import socket
from collections.abc import Sequence

from milterd.daemon.child import when_dismissed
from milterd.daemon.preflight import CheckedConfig
from milterd.metrics import Meter


def run_pages(
    checked: CheckedConfig, sockets: Sequence[socket.socket], meter: Meter, supervisor: socket.socket
) -> None:
    # No other process pays for the web framework.
    from milterd.web import serve_pages

    serve_pages(checked.config, sockets, when_dismissed(supervisor), checked.open_filter, meter)
