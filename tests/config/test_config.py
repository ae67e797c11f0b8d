import os

import pytest

from milterd.config import load_config
from milterd.errors import ConfigError

CLEAN = """workers = 2
[store]
path = "dätä/my counts.db"
[[listen]]
protocol = "milter"
address = "127.0.0.1:8891"
[bayes]
method = "textbook"
"""


def load(tmp_path, text):
    (tmp_path / "milterd.toml").write_bytes(text.encode() if isinstance(text, str) else text)
    return load_config(tmp_path / "milterd.toml")


def test_relative_paths_start_from_the_files_folder(tmp_path):
    assert load(tmp_path, CLEAN).store.path == tmp_path / "dätä/my counts.db"
    assert load(tmp_path, "").store.path == tmp_path / "counts.db"


def test_a_tilde_is_read_as_the_shell_reads_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert load(tmp_path, 'store.path = "~/a"').store.path == tmp_path / "home/a"
    assert load(tmp_path, 'store.path = "~no-such-user/a"').store.path == tmp_path / "~no-such-user/a"


def test_the_systems_configuration_keeps_its_store_where_the_service_can_write(tmp_path, monkeypatch):
    monkeypatch.setattr("milterd.config.loading.SYSTEM_CONFIG", tmp_path / "milterd.toml")
    assert str(load(tmp_path, "").store.path) == "/var/lib/milterd/counts.db"


def test_another_users_file_in_the_current_folder_is_used_only_when_it_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mine = load(tmp_path, CLEAN)
    assert load_config() == mine
    os.chown("milterd.toml", 4242, 4242)
    with pytest.raises(ConfigError, match="belongs to another user"):
        load_config()
    assert load_config(tmp_path / "milterd.toml") == mine


def test_a_file_as_people_save_it_gives_the_same_settings(tmp_path):
    typed = CLEAN.replace("[bayes]", "[Bayes]").replace("textbook", "TextBook").replace("workers", "Workers")
    assert load(tmp_path, "\ufeff" + typed.replace("\n", "  \r\n\r\n")) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("worker = 1", 'unknown key "worker"; did you mean "workers"?'),
        ("workers = true", "workers: expected a whole number, not True"),
        ("workers = 0", "workers must be at least 1, not 0"),
        ("workers = 1\nWorkers = 2", '"workers" is set twice'),
        ("workers = ", "Invalid value"),
        ("store = 1", "store: expected a table"),
        ("[bayes]\nthreshold = nan", "threshold must be at least 0.5"),
        ("[bayes]\nsmoothing = inf", "smoothing must be at most"),
        ("[bayes]\nsmoothing = 0", 'needs method = "textbook"'),
        ('[features]\nsources = ["word"]', 'did you mean "words"?'),
        ('[[listen]]\nprotocol = "smtp"', 'listen 1: "address" is missing'),
        ('[dkim]\nresolver = "a..b:53"', "neither host:port nor"),
        (b"# \xe9", "not UTF-8"),
        ("workers =\xa01", "NO-BREAK SPACE"),
        ("[store]\r\npath = “a.db”", "LEFT DOUBLE QUOTATION MARK"),
        ('[store]\npath = "a\\d"', "'single quotes'"),
        ('[store]\npath = ""', "path: '' is not a path"),
        ('[store]\npath = "a\\u0000"', "is not a path"),
        pytest.param("[bayes]\nthreshold = " + "9" * 400, "too large", id="past a float"),
        pytest.param("workers = " + "9" * 5000, "digits", id="endless digits"),
        pytest.param("workers = " + "[" * 5000, "recursion", id="endless brackets"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, text)
    assert str(raised.value).startswith(f"{tmp_path}/milterd.toml: ")
    assert cause in str(raised.value)
    assert "\n" not in str(raised.value)
