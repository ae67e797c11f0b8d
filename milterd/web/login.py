"""Logging in with the mail password, which IMAP checks, and logging out."""

import secrets
import threading

import structlog
from flask import Blueprint, g, make_response, redirect, render_template, request, url_for
from werkzeug import Response

from milterd.errors import MilterdError
from milterd.web.context import go_back, person, site
from milterd.web.sessions import LIMIT_SECONDS, WebSession

log = structlog.get_logger()
routes = Blueprint("login", __name__)

_LONGEST_LOGIN = 320
# An IMAP server answers a wrong password slowly, and those waits must not take up every thread.
_checking = threading.Semaphore(4)


def cookie_name(purpose: str) -> str:
    """With `__Host-`, no other host of the domain can plant the cookie."""
    return f"{'__Host-' * request.is_secure}milterd-{purpose}"


@routes.get("/")
def home() -> Response:
    return redirect(_first_page(), 303)


@routes.route("/login", methods=["GET", "POST"])
def log_in() -> Response:
    if request.method != "POST":
        return _form()
    if not _checking.acquire(blocking=False):
        return _form("Many people are logging in just now. Please try again.", 429)
    try:
        return _try(request.form.get("login", "")[:_LONGEST_LOGIN], request.form.get("password", ""))
    except MilterdError as error:
        log.error("cannot check a password", cause=str(error))
        return _form("The mail server cannot be reached just now. Please try again in a minute.", 503)
    finally:
        _checking.release()


@routes.post("/logout")
def log_out() -> Response:
    site().sessions.end(request.cookies[cookie_name("session")])
    return _with_cookie(redirect(url_for(".log_in"), 303), "session", "")


def _try(typed: str, password: str) -> Response:
    server, limit, client = site().mail_server(), site().login_limit, request.remote_addr or ""
    login = server.full_name(typed)
    if not limit.admit(login, client):
        return _form(f"Too many tries. Please wait {LIMIT_SECONDS // 60} minutes, and try again.", 429)
    mailbox = server.check_password(login, password)
    if not mailbox:
        # Not the name: people type their password there by mistake.
        log.warning("web login failed", client=client)
        return _form("That name and password do not match. Use those of your mail program.", 401)
    limit.forgive(login, client)
    log.info("web login", user=login, client=client)
    administrators = map(server.full_name, site().config.web.administrators)
    g.session = WebSession(login, mailbox, login in administrators)
    return _with_cookie(go_back(_first_page()), "session", site().sessions.start(g.session))


def _first_page() -> str:
    return url_for("admin.overview" if person().is_administrator else "mail.my_mail")


def _form(problem: str = "", status: int = 200) -> Response:
    token = request.cookies.get(cookie_name("login")) or secrets.token_urlsafe()
    g.session = None
    page = render_template("login.html", token=token, problem=problem)
    return _with_cookie(make_response(page, status), "login", token)


def _with_cookie(response: Response, purpose: str, value: str) -> Response:
    lifetime = None if value else 0
    response.set_cookie(
        cookie_name(purpose), value, lifetime, secure=request.is_secure, httponly=True, samesite="Lax"
    )
    return response
