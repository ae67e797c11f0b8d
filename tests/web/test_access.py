"""Who may reach what. The tests walk the application's own list of routes, so a new route is covered."""

import re
from html.parser import HTMLParser

import pytest

from milterd.config import load_config
from milterd.errors import ConfigError
from milterd.junk.mover import ImapServer
from milterd.store.history import Search
from milterd.web.sessions import (
    LIMIT_SECONDS,
    LONGEST_SESSION_SECONDS,
    TRIES_FOR_A_LOGIN,
    TRIES_FROM_A_CLIENT,
    LoginLimit,
    Sessions,
    WebSession,
)
from tests.rigs.dovecot import MASTER_PASSWORD, MASTER_USER, PASSWORD
from tests.rigs.helpdesk import Visitor, words
from tests.rigs.mail import message

FIELDS = {"entry": "new.example", "threshold": "0.5", "filing": "mark", "move": "", "message": "Subject: x"}


def every_request(app, copy):
    """Each route with each method and choice, aimed at `copy`."""
    found = []
    for rule in app.url_map.iter_rules():
        if rule.endpoint not in ("static", "login.log_in"):
            path = rule.rule.replace("<name>", copy.name)
            choices = re.search(r"<any\((.*)\):\w+>", path)
            paths = [path.replace(choices[0], one) for one in choices[1].split(", ")] if choices else [path]
            found += [(method, one) for one in paths for method in sorted(rule.methods & {"GET", "POST"})]
    assert len(found) > 20
    return sorted(found, key=lambda request: request[1] == "/logout")


def state_of(site, user):
    store = site.filter.store
    preferences = store.preferences.of(user), store.preferences.of("")
    return preferences, store.history.search(Search(user), 99), site.counts(user), store.ledger.position()


def test_no_page_works_without_a_login(site, app):
    copy = site.receive(message(subject="Private"))
    before, stranger = state_of(site, site.user), Visitor(app)
    stranger.client.set_cookie("milterd-session", "made-up")
    stranger.get("/login")
    for method, path in every_request(app, copy):
        page = stranger.get(path) if method == "GET" else stranger.post(path, user=site.user, **FIELDS)
        assert (page.request.path, "Private" in page.text) == ("/login", False), path
    assert state_of(site, site.user) == before


def test_a_user_reaches_nothing_of_another_user_or_of_the_site(site, app, alice):
    bob = site.users[1]
    copy = site.receive(message(subject="Private", sender="secret@example.net"), bob)
    site.filter.store.preferences.put_entry(bob, "secret.example", "allow")
    site.filter.store.preferences.put_entry("", "secret.example", "deny")
    before = state_of(site, bob)
    for method, path in every_request(app, copy)[:-1]:
        for user in (bob, bob.upper(), ""):
            pages = [alice.get(path, user=user, q="e", before="7" * 16)]
            if method == "POST":
                pages = [
                    alice.post(path, user=user, **FIELDS),
                    alice.post(f"{path}?user={user}", remove="secret.example", **FIELDS),
                ]
            for page in pages:
                assert page.status_code == (200 if path in ("/", "/mail") else 404), (path, user)
                assert not re.search("Private|secret", page.text), path
    assert state_of(site, bob) == before


def test_an_administrator_reaches_every_page(site, app, administrator):
    copy = site.receive(message(subject="Private"))
    for method, path in every_request(app, copy):
        send = administrator.get if method == "GET" else administrator.post
        assert send(path, user=site.user, **FIELDS).status_code == 200, path


def test_forwarding_ones_mail_opens_nobody_elses_history(site, tmp_path):
    alice, bob, _ = site.users
    site.receive(message(subject="Private"), alice)
    (tmp_path / "virtual").write_text(f"{bob} {alice}\n")
    site.configure(toml='[addresses]\naliases = "virtual"')
    page = Visitor(site.pages()).log_in(bob)
    assert (page.request.path, "Private" in page.text) == ("/mail", False)


def test_no_form_works_without_its_own_token(site, app, alice, administrator):
    copy = site.receive(message(), site.users[2])
    before = state_of(site, site.users[2])
    for method, path in every_request(app, copy):
        for token in ("", "wrông", alice.token) if method == "POST" else ():
            assert administrator.post(path, token=token, **FIELDS).status_code == 403, path
    assert state_of(site, site.users[2]) == before


def test_the_login_form_needs_its_token_too(site, app):
    assert Visitor(app).post("/login", login=site.user, password=PASSWORD).status_code == 403


def test_only_the_users_own_password_logs_in(site, app):
    for login, password in [
        (site.user, "wrong"),
        (site.user, ""),
        (site.user, MASTER_PASSWORD),
        (f"{site.user}*{MASTER_USER}", MASTER_PASSWORD),
        (f"{site.user}\0{site.users[1]}", PASSWORD),
        ("nobody@example.org", PASSWORD),
    ]:
        assert Visitor(app).log_in(login, password).status_code == 401, login
    for login in (f" {site.user.upper()} ", site.user.partition("@")[0]):
        assert site.user in words(Visitor(app).log_in(login))


def test_a_login_is_refused_after_too_many_wrong_passwords(site, app):
    for number in range(TRIES_FOR_A_LOGIN):
        assert Visitor(app, f"127.0.0.{number + 2}").log_in(site.user.upper(), "wrong").status_code == 401
    assert Visitor(app).log_in(site.user).status_code == 429
    assert Visitor(app).log_in(site.users[1]).status_code == 200


def test_a_client_is_limited_across_names_and_only_for_a_while():
    now = [0]
    limit = LoginLimit(lambda: now[0])
    assert all(limit.admit(f"user{n}", f"2001:db8::{n + 1:x}") for n in range(TRIES_FROM_A_CLIENT))
    limit.forgive("own", "2001:db8::1")
    assert not limit.admit("another", "2001:db8::ffff")
    assert limit.admit("another", "2001:db8:1::1")
    now[0] = LIMIT_SECONDS
    assert limit.admit("another", "2001:db8::ffff")


def test_a_session_ends_when_idle_and_when_old():
    now = [0]
    sessions = Sessions(3600, lambda: now[0])
    idle, busy = (sessions.start(WebSession("a", "a", False)) for _ in range(2))
    for now[0] in range(0, LONGEST_SESSION_SECONDS, 1800):
        assert sessions.resume(busy)
        assert now[0] < 3600 or not sessions.resume(idle)
    now[0] = LONGEST_SESSION_SECONDS
    assert not sessions.resume(busy)


def test_logging_out_ends_the_session_on_the_server(alice):
    cookie = alice.client.get_cookie("milterd-session")
    assert (cookie.http_only, cookie.same_site) == (True, "Lax")
    alice.post("/logout")
    alice.client.set_cookie("milterd-session", cookie.value)
    assert alice.get("/mail").request.path == "/login"


@pytest.mark.parametrize(
    ("back", "reached"),
    [
        ("/filter", "/filter"),
        ("//a.example/", "/mail"),
        ("/\\a.example", "/mail"),
        ("https://a.example", "/mail"),
    ],
)
def test_a_form_leads_back_only_to_our_own_pages(site, app, back, reached):
    assert Visitor(app).log_in(site.user, back=back).request.path == reached


def test_behind_a_web_server_links_keep_its_prefix_and_cookies_its_tls(app):
    headers = {"X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/spam"}
    page = app.test_client().get("/login", headers=headers)
    assert re.match("__Host-.*; Secure", page.headers["Set-Cookie"])
    assert all(url.startswith("/spam/") for url in re.findall(r'(?:href|src|action)="(.*?)"', page.text))


def test_an_address_beyond_loopback_needs_tls(site):
    site.configure(toml='[web]\naddress = "0.0.0.0:8443"\ncertificate = "chain.pem"')
    (site.folder / "milterd.toml").write_text(site.toml.replace('certificate = "chain.pem"', ""))
    with pytest.raises(ConfigError, match="without TLS"):
        load_config(site.folder / "milterd.toml")


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names = set()
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.names |= {tag, *(name for name, _ in attrs)}


def test_markup_in_mail_stays_text_under_a_strict_policy(site, app, administrator):
    markup = "<script>alert(1)</script>'><i onclick=x>{{7*7}}"
    raw = message(
        subject=f'"{markup}\u202e', sender=f'"{markup}" <a@b.example>', headers=f"Message-ID: {markup}\n"
    )
    copy = site.receive(raw.replace(b"Subject: ", b"Subject: \xff\0"), site.users[2])
    pages = [administrator.get(path) for method, path in every_request(app, copy) if method == "GET"]
    pages += [
        administrator.get(path, q=markup, user=markup, show=markup) for path in ("/admin/history", "/filter")
    ]
    pages += [administrator.post("/admin/check", message=f"</textarea>{markup}\n" + raw.decode())]
    pages += [administrator.post("/filter/allow", entry=markup)]
    assert sum(markup in words(page) for page in pages) >= 5
    for page in pages:
        assert page.status_code == 200
        assert not Elements(page.text).names & {"script", "i", "onclick", "style"}
        assert "\u202e" not in page.text
        assert page.headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'self';")
        assert page.headers["Cache-Control"] == "no-store"


def test_a_system_account_has_its_mail_under_each_of_the_hosts_domains(site):
    name, _, domain = site.user.partition("@")
    site.configure(toml=f'[addresses]\nsystem_accounts = true\nlocal_domains = ["host.example", "{domain}"]')
    assert ImapServer(site.config).check_password(site.user, PASSWORD) == f"{name}@host.example"
