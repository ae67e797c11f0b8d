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
        (b"# \xe9", "not UTF-8"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, text)
    assert str(raised.value).startswith(f"{tmp_path}/milterd.toml: ")
    assert cause in str(raised.value)
    assert "\n" not in str(raised.value)
