"""What a route works with: the site, the person who is logged in, and the way back to a page."""

import re
import threading
import time
from collections.abc import Callable

from flask import abort, current_app, g, redirect, request
from werkzeug import Response

from milterd.admin.health import RecentFindings
from milterd.filter import Filter
from milterd.junk.mover import MailServer
from milterd.metrics import Meter
from milterd.web.sessions import LoginLimit, Notice, Sessions, WebSession

_USERS_KEPT_SECONDS = 10
# A browser takes "//host" and "/\host" for another site.
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


class WebSite:
    def __init__(
        self, filter: Filter, connect: Callable[[], MailServer], findings: RecentFindings, meter: Meter
    ) -> None:
        self.config, self.filter, self.store, self.findings = filter.config, filter, filter.store, findings
        self.meter = meter
        self.sessions = Sessions(self.config.web.session_minutes * 60)
        self.login_limit = LoginLimit()
        self._connect = connect
        self._server: tuple[float, MailServer] | None = None
        self._lock = threading.Lock()

    def mail_server(self) -> MailServer:
        """Kept for a moment, since listing the users may run a command."""
        with self._lock:
            if not self._server or time.monotonic() > self._server[0]:
                self._server = time.monotonic() + _USERS_KEPT_SECONDS, self._connect()
            return self._server[1]

    def current_filter(self) -> Filter:
        """With what other processes have learned, and with the rules as they are now."""
        self.filter.refresh()
        self.filter.reload_rules()
        return self.filter


def site() -> WebSite:
    found: WebSite = current_app.extensions["milterd"]
    return found


def person() -> WebSession:
    session: WebSession = g.session
    return session


def require_access(mailbox: str) -> None:
    """The one place that says whose mail and settings a person may reach. "" is the site's."""
    if not (person().is_administrator or mailbox == person().mailbox):
        abort(404)


def go_back(default: str, notice: str = "", *, is_error: bool = False) -> Response:
    """After a form: to the page that its `back` field names, with a line about what happened."""
    if notice:
        person().notice = Notice(notice, is_error)
    back = request.form.get("back", "")
    return redirect(back if _OWN_PATH.fullmatch(back) else default, 303)


def sentence(error: Exception) -> str:
    """An error's one line, as a page shows it."""
    first, space, rest = str(error).partition(" ")
    return f"{first.capitalize() if first.isalpha() and first.islower() else first}{space}{rest}."
