"""Whether the store opens, is whole, and has been taught."""

import shutil
from collections.abc import Iterator

from milterd.admin.control import is_serving
from milterd.admin.doctor.finding import Finding
from milterd.config import Config
from milterd.errors import NewerStoreError, NoStoreError, StoreAccessError, StoreError
from milterd.filter import Label
from milterd.store import Store
from milterd.store.audit import damage, snapshot_agrees
from milterd.store.connect import closed_on_error, connect_existing
from milterd.store.upgrade import all_steps, steps_applied

_LEAST_FREE_BYTES = 1_000_000
_RESTORE = "stop milterd, and run: milterd store restore BACKUP"


def check_store(config: Config) -> Iterator[Finding]:
    path = config.store.path
    if file := path and next((parent for parent in path.parents if parent.is_file()), None):
        yield Finding("fault", "store", f"{path} cannot be made: {file} is no folder", "check [store] path")
        return
    try:
        with closed_on_error(connect_existing(config.store, to_read=True)) as database:
            is_outdated = steps_applied(database) != all_steps()
        with Store.reading(database) as store:
            yield from _check_contents(config, store)
    except NoStoreError as error:
        yield _missing(config, error)
        return
    except StoreError as error:
        yield Finding("fault", "store", str(error), _fix(config, error))
        return
    if is_outdated:
        fix = "make a backup, then restart milterd, which upgrades it"
        yield Finding("advice", "store", f"{database.name}: an older milterd wrote this store", fix)
    if path and shutil.disk_usage(path).free < _LEAST_FREE_BYTES:
        yield Finding("fault", "store", f"{path}: the disk is full, so nothing is learned", "free some space")


def _missing(config: Config, error: NoStoreError) -> Finding:
    if is_serving(config.file):
        fix = f"{_RESTORE}; or restart milterd, to begin again with an empty store"
        return Finding("fault", "store", f"{error}, though milterd is running: it was removed", fix)
    return Finding(
        "advice", "store", f"{error} yet, so it is untrained and nothing is flagged", _teach(config)
    )


def _teach(config: Config) -> str:
    run = "wait for the learner's first pass, or run" if config.imap else "run"
    return f"{run}: milterd train {'' if _has_starter(config) else '--spam PATH '}--ham PATH"


def _has_starter(config: Config) -> bool:
    """It stands in for the site's own spam."""
    return config.bayes.starter and config.bayes.method == "default"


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
    if ham and (spam or _has_starter(config)):
        yield Finding("ok", "store", f"{text}, in {store.database.size() / 1e6:,.1f} MB")
    else:
        yield Finding("advice", "store", f"{text}, so it is untrained and nothing is flagged", _teach(config))


def _fix(config: Config, error: StoreError) -> str:
    if isinstance(error, NewerStoreError):
        return "install the release that wrote it, or restore an older backup"
    if config.store.url:
        return "check that PostgreSQL runs, and [store] url"
    if isinstance(error, StoreAccessError):
        return "check [store] path and the disk's free space, and run doctor as root or as the store's owner"
    return f"check [store] path; if it is right, {_RESTORE}"
