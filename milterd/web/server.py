"""Serve the pages over HTTP or HTTPS, on sockets that are already bound."""

import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import uvicorn
from a2wsgi import WSGIMiddleware

from milterd.admin.doctor import examine
from milterd.admin.health import RecentFindings
from milterd.config import Config
from milterd.filter import Filter
from milterd.junk.mover import ImapServer
from milterd.metrics import Meter
from milterd.transport import Certificate
from milterd.web.app import make_app
from milterd.web.context import WebSite

_THREADS = 12
_MOST_CONNECTIONS = 500
_STOP_SECONDS = 3


def serve_pages(
    config: Config,
    sockets: Sequence[socket.socket],
    stop: threading.Event,
    open_filter: Callable[[], Filter],
    meter: Meter,
) -> None:
    """Until `stop` is set."""
    with open_filter() as filter:
        findings = RecentFindings(partial(examine, config.file))
        serve_site(WebSite(filter, partial(ImapServer, config), findings, meter), sockets, stop)


def serve_site(site: WebSite, sockets: Sequence[socket.socket], stop: threading.Event) -> None:
    application: Any = make_app(site)
    options = uvicorn.Config(
        WSGIMiddleware(application, workers=_THREADS),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # a URL can hold what a user searched for
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    options.load()
    if chain := site.config.web.certificate:
        options.ssl = _renewing_context(Certificate(chain, site.config.web.key))
    server = uvicorn.Server(options)

    def run() -> None:
        try:
            server.run(list(sockets))
        finally:
            stop.set()

    # On a thread, uvicorn leaves the process's signals alone.
    serving = threading.Thread(target=run, name="the pages", daemon=True)
    serving.start()
    try:
        stop.wait()
    finally:
        server.should_exit = True
        serving.join()


def _renewing_context(certificate: Certificate) -> ssl.SSLContext:
    def use_newest(connection: Any, *_: object) -> None:
        connection.context = certificate.context()

    context = certificate.context()
    context.sni_callback = use_newest  # called for every handshake, with or without a name
    return context
