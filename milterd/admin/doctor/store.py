"""Whether the store opens, is whole, and has been taught."""

from collections.abc import Iterator

from milterd.admin.doctor.finding import Finding
from milterd.config import Config
from milterd.errors import StoreError
from milterd.filter import Label
from milterd.store import Store
from milterd.store.audit import damage, snapshot_agrees

_RESTORE = "stop milterd, and run: milterd store restore BACKUP"


def check_store(config: Config) -> Iterator[Finding]:
    path = config.store.path
    if file := path and next((parent for parent in path.parents if parent.is_file()), None):
        yield Finding("fault", "store", f"{path} cannot be made: {file} is no folder", "check [store] path")
        return
    try:
        with Store.open(config.store, create=False) as store:
            yield from _check_contents(config, store)
    except StoreError as error:
        yield Finding("fault", "store", str(error), _fix(config, str(error)))


def _check_contents(config: Config, store: Store) -> Iterator[Finding]:
    name = config.store.path or store.database.name
    if lost := damage(store.database):
        yield Finding("fault", "store", f"{name}: {lost}", _RESTORE)
        return
    if not snapshot_agrees(store, config.bayes.method):
        text = f"{name}: the saved counts do not agree with the ledger"
        yield Finding("fault", "store", text, "rebuild them: milterd store replay")
        return
    census = store.ledger.census()
    ham, spam = (sum(number for _, taught, _, number, _ in census if taught is label) for label in Label)
    text = f"{name}: {spam:,} spam and {ham:,} ham"
    if ham and spam:
        yield Finding("ok", "store", f"{text}, in {store.database.size() / 1e6:,.1f} MB")
    else:
        fix = "wait for the learner's first pass, or run" if config.imap else "run"
        text += ", so it is untrained and nothing is flagged"
        yield Finding("advice", "store", text, f"{fix}: milterd train --spam PATH --ham PATH")


def _fix(config: Config, cause: str) -> str:
    if "newer milterd" in cause:
        return "install the release that wrote it, or restore an older backup"
    if config.store.url:
        return "check that PostgreSQL runs, and [store] url"
    if "unable to open" in cause or "readonly" in cause:
        return "check [store] path, and run doctor as root or as the store's owner"
    return f"check [store] path; if it is right, {_RESTORE}"
