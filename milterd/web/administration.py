"""The administrators' pages. `app` lets nobody else reach a route of this blueprint."""

import structlog
from flask import Blueprint, render_template, request, url_for
from werkzeug import Response

from milterd.addresses import Mailboxes
from milterd.admin.corrections import teach_site
from milterd.admin.health import unreadable_mailboxes
from milterd.admin.message_check import check_message
from milterd.admin.preferences import add_sender, entries_of
from milterd.admin.stats import gather_records
from milterd.admin.sweep import sweep
from milterd.admin.users import list_users
from milterd.errors import MilterdError
from milterd.store.history import Search
from milterd.web.context import go_back, person, sentence, site
from milterd.web.display import DAYS_SHOWN
from milterd.web.mail import failure, history_page, reachable_copy

log = structlog.get_logger()
routes = Blueprint("admin", __name__, url_prefix="/admin")

_USERS_SHOWN = 200


@routes.get("")
def overview() -> str:
    total, days, _ = gather_records(site().store, DAYS_SHOWN, None)
    return render_template(
        "overview.html",
        record=total,
        days=days,
        findings=site().findings.get(),
        unreadable=unreadable_mailboxes(site().store),
    )


@routes.get("/history")
def history() -> str:
    return history_page("history.html", _typed_mailbox())


@routes.get("/users")
def users() -> str:
    found = list_users(site().store, site().mail_server(), DAYS_SHOWN, request.args.get("q", ""))
    return render_template("users.html", users=found[:_USERS_SHOWN], count=len(found))


@routes.get("/lists")
def site_lists() -> str:
    return render_template("site_lists.html", entries=entries_of(site().config, site().store, ""))


@routes.post("/campaign/<name>/<any(teach, block):choice>")
def campaign(name: str, choice: str) -> Response:
    """Make the whole site flag mail like this one, and go on to the sweep."""
    copy, page = reachable_copy(name), url_for("mail.message", name=name)
    try:
        if choice == "block":
            entry = add_sender(site().config, site().store, "", copy, "deny")
            return go_back(
                url_for(".sweep_page", q=copy.details.sender), f"{entry.text} is blocked for everyone."
            )
        if teach_site(site().current_filter(), site().mail_server(), copy):
            return go_back(
                url_for(".sweep_page"), "The site's filter has learned it, and now flags such mail."
            )
    except MilterdError as error:
        return failure(page, copy, error)
    notice = "Learned, but that is not yet enough to flag it. Teach another copy, or block the sender."
    return go_back(url_for(".history", q=copy.details.subject), notice)


@routes.route("/sweep", methods=["GET", "POST"])
def sweep_page() -> str | Response:
    if request.method != "POST":
        return render_template("sweep.html", reports=None, moved=False)
    move = "move" in request.form
    search = Search(_typed_mailbox(), text=request.form.get("q", "")[:200])
    only = set(request.form.getlist("copy")) if move else None
    try:
        reports = list(sweep(site().current_filter(), site().mail_server(), search, move=move, only=only))
    except MilterdError as error:
        return go_back(url_for(".sweep_page"), sentence(error), is_error=True)
    if move:
        log.info("swept to Junk", messages=sum(len(report.catches) for report in reports), by=person().login)
    return render_template("sweep.html", reports=reports, moved=move)


@routes.get("/rules")
def rules() -> str:
    worths = sorted(site().current_filter().rule_worth(), key=lambda worth: -(worth.spam + worth.ham))
    return render_template("rules.html", worths=worths)


@routes.route("/check", methods=["GET", "POST"])
def check() -> str:
    upload = request.files.get("file")
    raw = upload.read() if upload else request.form.get("message", "").lstrip().encode()
    copy = check_message(site().current_filter(), raw, _typed_mailbox()) if raw else None
    return render_template("check.html", copy=copy)


def _typed_mailbox() -> str | None:
    typed = request.values.get("user", "").strip()
    return (
        Mailboxes(site().config.addresses).mailbox(site().mail_server().full_name(typed)) if typed else None
    )
