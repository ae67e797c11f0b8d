"""My mail: the history, one message's reasons, and the buttons that act on it."""

import structlog
from flask import Blueprint, abort, render_template, request, url_for
from werkzeug import Response

from milterd.admin.corrections import GoneError, correct
from milterd.admin.preferences import add_sender, list_to_allow
from milterd.errors import MilterdError
from milterd.filter import Label
from milterd.store.history import Action, Copy, Search, id_named
from milterd.web.context import go_back, person, require_access, sentence, site

log = structlog.get_logger()
routes = Blueprint("mail", __name__)

_PAGE_ROWS = 40
_OUTCOMES = {"spam": "flagged", "good": "passed"}
_ACTIONS = {"missed": Action.JUNKED, "rescued": Action.RESCUED}


@routes.get("/mail")
def my_mail() -> str:
    return history_page("my_mail.html", person().mailbox)


@routes.get("/mail/<name>")
def message(name: str) -> str:
    copy = reachable_copy(name)
    return render_template("message.html", copy=copy, allow_list=list_to_allow(copy))


@routes.post("/mail/<name>/<any(spam, ham):verdict>")
def mark(name: str, verdict: str) -> Response:
    copy, label, page = reachable_copy(name), Label[verdict.upper()], url_for(".message", name=name)
    try:
        moved, learned = correct(site().current_filter(), site().mail_server(), copy, label)
    except MilterdError as error:
        return failure(page, copy, error)
    log.info("corrected on the web", user=copy.mailbox, label=str(label), by=person().login)
    move, lesson = ("Junk", "spam") if label is Label.SPAM else ("the inbox", "good mail")
    effect = "It was sent from this site, so the filter does not learn it as spam."
    if learned:
        site().meter.lesson(is_spam=label is Label.SPAM, is_correction=True)
        effect = f"The filter has learned that this is {lesson}."
    return go_back(page, f"Moved to {move}. " * moved + effect)


@routes.post("/mail/<name>/<any(allow, block):choice>")
def list_sender(name: str, choice: str) -> Response:
    copy, page = reachable_copy(name), url_for(".message", name=name)
    list_name = list_to_allow(copy) if choice == "allow" else "deny"
    try:
        entry = add_sender(site().config, site().store, copy.mailbox, copy, list_name)
    except MilterdError as error:
        return go_back(page, sentence(error), is_error=True)
    return go_back(
        page, f"From now on, mail from {entry.text} is {'allowed' if entry.allows else 'blocked'}."
    )


def history_page(template: str, mailbox: str | None) -> str:
    show = request.args.get("show", "")
    search = Search(
        mailbox,
        text=request.args.get("q", "")[:200],
        outcome=_OUTCOMES.get(show, ""),
        action=_ACTIONS.get(show) if mailbox else None,  # for everyone it would read every row
        before_id=id_named(request.args.get("before", "")),
    )
    found = site().store.history.search(search, _PAGE_ROWS + 1)
    has_older = len(found) > _PAGE_ROWS
    return render_template(template, copies=found[:_PAGE_ROWS], has_older=has_older, search=search, show=show)


def reachable_copy(name: str) -> Copy:
    copy = site().store.history.get(name) or abort(404)
    require_access(copy.mailbox)
    return copy


def failure(page: str, copy: Copy, error: MilterdError) -> Response:
    """A server's own words are for administrators."""
    text = sentence(error)
    if not isinstance(error, GoneError):
        log.warning("a button failed", user=copy.mailbox, cause=str(error))
        if not person().is_administrator:
            text = "Your mailbox cannot be reached just now. Please try again in a minute."
    return go_back(page, text, is_error=True)
