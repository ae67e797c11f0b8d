import subprocess
import sys

import pytest

from tests.rigs.learning import SPAM_CORRECTION, Site


@pytest.fixture
def site(dovecot, tmp_path):
    site = Site(dovecot, tmp_path, toml='[log]\nlevel = "debug"')
    yield site
    site.close()


def sync(folder):
    command = [sys.executable, "-m", "milterd", "--config", folder / "milterd.toml", "sync"]
    return subprocess.run(command, capture_output=True, text=True)


def test_moves_count_when_sync_exits_and_a_folder_name_stays_text_in_its_log(site):
    site.create(folder := "Junk/\u202eforged")
    site.sync()
    site.append(folder, raw := site.writer.write())
    done = sync(site.folder)
    assert (done.returncode, done.stdout) == (0, "Mailboxes read: 1. Learned 1 spam and 0 ham.\n")
    assert site.lesson(raw) == SPAM_CORRECTION
    assert r"Junk/\u202eforged" in done.stderr


def test_a_wrong_password_is_logged_with_its_cause_and_without_the_password(site):
    (site.folder / "imap.secret").write_text("mistyped")
    done = sync(site.folder)
    assert done.returncode == 1
    assert "login failed" in done.stderr
    assert "Authentication failed" in site.status().error
    assert "mistyped" not in done.stderr + site.status().error
    assert "Traceback" not in done.stderr


def test_without_imap_settings_sync_says_so_and_makes_no_store(tmp_path):
    (tmp_path / "milterd.toml").touch()
    done = sync(tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "milterd.toml: there is no [imap] table" in done.stderr
    assert not (tmp_path / "counts.db").exists()
