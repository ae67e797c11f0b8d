import pytest

from milterd.config import load_config
from milterd.filter import Filter, Label, Origin
from tests.rigs.command import milterd
from tests.rigs.learning import Writer

ALICE, BOB = "alice@example.org", "bob@example.org"


@pytest.fixture
def spam_filter(tmp_path):
    (tmp_path / "milterd.toml").touch()
    with Filter.open(load_config(tmp_path / "milterd.toml")) as opened:
        opened.train(Writer().lessons(20))
        for seed, user in enumerate((ALICE, BOB), 2):
            opened.learn(Writer(seed).write("work"), Label.SPAM, user, Origin.CORRECTION)
            opened.store.imap_state.put(user, "place", b"here")
        yield opened


def test_erase_leaves_no_trace_of_one_user_and_keeps_the_others(spam_filter, tmp_path):
    assert (
        milterd(tmp_path, "store", "erase", "Alice+x@Example.org").stdout
        == f"Erased {ALICE}, with 1 lessons\n"
    )
    assert {lesson.mailbox for lesson in spam_filter.store.ledger.all_live()} == {"", BOB}
    files = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert (ALICE.encode() in files, BOB.encode() in files) == (False, True)


@pytest.mark.parametrize("address", ["", "<>", " "])
def test_an_empty_address_does_not_erase_the_sites_lessons(spam_filter, tmp_path, address):
    milterd(tmp_path, "store", "erase", address, status=1)
    assert len(spam_filter.store.ledger.all_live()) == 42


def test_expire_applies_the_limit_and_keeps_corrections(spam_filter, tmp_path):
    assert milterd(tmp_path, "store", "expire").stdout == "0 lessons expired\n"
    (tmp_path / "milterd.toml").write_text("[store]\nmax_lessons = 10")
    assert milterd(tmp_path, "store", "expire").stdout == "32 lessons expired\n"
    assert {lesson.mailbox for lesson in spam_filter.store.ledger.all_live()} == {"", ALICE, BOB}


@pytest.mark.parametrize("arguments", [["erase", ALICE], ["expire"], ["replay"], ["copy", "new.db"]])
def test_a_missing_store_is_an_error_and_is_not_created(tmp_path, arguments):
    (tmp_path / "milterd.toml").touch()
    assert "there is no store here" in milterd(tmp_path, "store", *arguments, status=1).stderr
    assert not list(tmp_path.glob("*.db"))


def test_erasing_someone_whose_mail_now_goes_to_a_colleague_leaves_the_colleague(spam_filter, tmp_path):
    (tmp_path / "virtual").write_text(f"{ALICE} {BOB}\n")
    (tmp_path / "milterd.toml").write_text('addresses.aliases = "virtual"')
    done = milterd(tmp_path, "store", "erase", ALICE)
    assert {lesson.mailbox for lesson in spam_filter.store.ledger.all_live()} == {"", BOB}
    assert f"{ALICE} is an alias of {BOB}" in done.stderr
