"""A site whose deliveries are in the history, and a visitor to its pages."""

import re
from html import unescape

from flask import Flask
from werkzeug.test import TestResponse

from milterd.admin.health import RecentFindings
from milterd.checks.results import Result, Results
from milterd.filter import own_headers
from milterd.filter.recorder import Recorder
from milterd.junk.mover import ImapServer
from milterd.message.headers import replace_headers
from milterd.metrics import Metrics
from milterd.store.history import Copy, Search
from milterd.web import WebSite
from milterd.web.app import make_app
from tests.rigs.dovecot import PASSWORD
from tests.rigs.learning import Site

OWN_MAIL = Results(route=Result("own"))


class RecordingSite(Site):
    def receive(
        self, raw: bytes, user: str | None = None, *, results: Results | None = None, footer: bytes = b""
    ) -> Copy:
        """Score, deliver and record it, as a door would. A later filter adds the `footer`."""
        filter, user, recorder = self.filter, user or self.user, Recorder(self.config.history)
        filter.refresh()
        reading = filter.read(raw, results)
        verdict = filter.score(reading, user)
        headers = filter.headers(reading, verdict)
        note = recorder.make_note(filter, reading, verdict, headers)
        recorder.add(note, [user], "flagged" if verdict.flagged else "passed", "4Xq1")
        recorder.save(filter.store)
        self.dovecot.deliver(user, b"".join(replace_headers(raw, own_headers(self.config), headers)) + footer)
        return filter.store.history.search(Search(user), 1)[0]

    def counts(self, user: str | None = None) -> tuple[int, int]:
        """How many messages are in the inbox, and in Junk."""
        inbox, junk = (self.dovecot.messages(user or self.user, folder) for folder in ("INBOX", "Junk"))
        return len(inbox), len(junk)

    def pages(self) -> Flask:
        served = WebSite(
            self.filter, lambda: ImapServer(self.config), RecentFindings(list), Metrics().meter()
        )
        return make_app(served)


class Visitor:
    """It keeps cookies, and sends the token of the last page that had one."""

    def __init__(self, app: Flask, address: str = "127.0.0.1") -> None:
        self.client, self.token = app.test_client(), ""
        self.client.environ_base["REMOTE_ADDR"] = address

    def log_in(self, login: str, password: str = PASSWORD, **fields: str) -> TestResponse:
        self.get("/login")
        return self.post("/login", login=login, password=password, **fields)

    def get(self, url: str, **query: str) -> TestResponse:
        return self._seen(self.client.get(url, query_string=query or None, follow_redirects=True))

    def post(self, url: str, **fields: object) -> TestResponse:
        return self._seen(self.client.post(url, data={"token": self.token} | fields, follow_redirects=True))

    def _seen(self, response: TestResponse) -> TestResponse:
        if token := re.search(r'name="token" value="(.*?)"', response.text):
            self.token = token[1]
        return response


def words(response: TestResponse) -> str:
    """What a person reads on the page."""
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
