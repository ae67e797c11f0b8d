"""Put the routes together, behind the guards that hold for every page."""

import secrets

import structlog
from flask import Flask, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from werkzeug import Response
from werkzeug.exceptions import HTTPException
from werkzeug.middleware.proxy_fix import ProxyFix

from milterd.errors import MilterdError
from milterd.web import administration, display, login, mail, settings
from milterd.web.context import WebSite, site

log = structlog.get_logger()

_LARGEST_FORM = 64 << 10
_LARGEST_ADMINISTRATORS_FORM = 25 << 20  # a pasted message, or a sweep's list
_HEADERS = {
    # The pages have no script at all.
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
        "frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_ERRORS = {
    400: ("That did not work", "The page sent something that milterd cannot use. Go back and try again."),
    403: ("This form has expired", "Nothing was changed. Go back, load the page again, and try once more."),
    404: ("Nothing is here", "The address may be wrong, or the message may have left the history."),
    405: ("That did not work", "This address belongs to a button. Go back and press it there."),
    413: ("That is too large", "Go back and send less."),
    500: ("Something went wrong", "Your mail is not affected. The server's log says what happened."),
    503: ("Not available just now", "Your mail is not affected. Please try again in a minute."),
}


def make_app(served: WebSite) -> Flask:
    app = Flask(__package__)
    app.extensions["milterd"] = served
    app.config.update(MAX_CONTENT_LENGTH=_LARGEST_FORM, MAX_FORM_MEMORY_SIZE=None, MAX_FORM_PARTS=20)
    app.jinja_options = {
        "undefined": StrictUndefined,
        "finalize": display.harmless,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    app.jinja_env.filters.update(display.FILTERS)
    app.jinja_env.globals.update(display.GLOBALS, settings=served.config)
    for routes in (login.routes, mail.routes, settings.routes, administration.routes):
        app.register_blueprint(routes)
    app.before_request(_guard)
    app.after_request(_add_headers)
    app.register_error_handler(Exception, _error_page)
    if not served.config.web.certificate:  # then only a web server on this host can connect
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=1, x_proto=1, x_prefix=1)  # type: ignore[method-assign]
    return app


def _guard() -> Response | None:
    """A new route is closed, and its forms are checked, without its author doing anything."""
    session = g.session = site().sessions.resume(request.cookies.get(login.cookie_name("session"), ""))
    is_reading = request.method in ("GET", "HEAD")
    if request.endpoint == "static":
        return None
    if request.endpoint == "login.log_in":
        expected = request.cookies.get(login.cookie_name("login"), "")
    elif session:
        expected = session.form_token
    else:
        wanted = display.this_page() if is_reading and request.path != "/" else None
        return redirect(url_for("login.log_in", back=wanted), 303)
    if request.blueprint == administration.routes.name:
        if not (session and session.is_administrator):
            abort(404)
        request.max_content_length = _LARGEST_ADMINISTRATORS_FORM
    if not is_reading and not request.routing_exception:
        sent = request.form.get("token", "")
        if not (expected and secrets.compare_digest(sent.encode(), expected.encode())):
            abort(403)
    return None


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers.remove("Date")  # the server adds its own
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _error_page(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        status = error.code or 500
    elif isinstance(error, MilterdError):
        status = 503
        log.error("a page failed", page=request.endpoint, cause=str(error))
    else:
        status = 500
        log.error("a page failed", page=request.endpoint, exc_info=error)
    title, text = _ERRORS.get(status, _ERRORS[400])
    return render_template("error.html", title=title, text=text), status
