"""My filter: a mailbox's lists, strictness and filing, and how the filter has done for it."""

from flask import Blueprint, abort, render_template, request, url_for
from werkzeug import Response

from milterd.admin.history import latest_lessons
from milterd.admin.preferences import add_entry, entries_of, parse_threshold, remove_entry, strictness_levels
from milterd.admin.stats import gather_records
from milterd.errors import MilterdError
from milterd.store.preferences import ListName
from milterd.web.context import go_back, person, require_access, sentence, site
from milterd.web.display import DAYS_SHOWN

routes = Blueprint("settings", __name__, url_prefix="/filter")

_LESSONS_SHOWN = 6


@routes.get("")
def my_filter() -> str:
    mailbox, config, store = _chosen_mailbox() or abort(404), site().config, site().store
    preferences = store.preferences.of(mailbox)
    return render_template(
        "my_filter.html",
        mailbox=mailbox,
        record=gather_records(store, DAYS_SHOWN, mailbox).total,
        preferences=preferences,
        levels=strictness_levels(config, preferences.threshold),
        entries=entries_of(config, store, mailbox),
        lessons=latest_lessons(store, mailbox, _LESSONS_SHOWN),
    )


@routes.post("/settings")
def save() -> Response:
    mailbox = _chosen_mailbox() or abort(404)
    try:
        threshold = parse_threshold(request.form["threshold"])
    except MilterdError as error:
        return go_back(url_for(".my_filter"), sentence(error), is_error=True)
    site().store.preferences.put_settings(mailbox, threshold, request.form["filing"] != "mark")
    return go_back(url_for(".my_filter"), "Saved. The settings apply to new mail.")


@routes.post("/<any(allow, block):choice>")
def edit_list(choice: str) -> Response:
    mailbox, config, store, form = _chosen_mailbox(), site().config, site().store, request.form
    allows = choice == "allow"
    allow_list: ListName = "allow_unverified" if "unverified" in form else "allow"
    try:
        if "remove" in form:
            notice = f"Removed {remove_entry(config, store, mailbox, form['remove'], allows=allows)}."
        else:
            entry = add_entry(config, store, mailbox, form["entry"], allow_list if allows else "deny")
            notice = f"From now on, mail from {entry.text} is {'allowed' if allows else 'blocked'}."
    except MilterdError as error:
        return go_back(url_for(".my_filter"), sentence(error), is_error=True)
    return go_back(url_for(".my_filter"), notice)


def _chosen_mailbox() -> str:
    """The person's own, unless `user` names another. An empty name is the site."""
    mailbox = request.values.get("user", person().mailbox)
    require_access(mailbox)
    return mailbox if mailbox.isprintable() else abort(404)
