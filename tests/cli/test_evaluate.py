import json
import re

import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.generate import generate, write_corpus

HOSTILE = "<script>document.title='taken'</script><img src=x>\x1b[2J"


@pytest.fixture
def milterd(tmp_path, command):
    """Runs in a folder that holds `milterd.toml` and `corpus`."""
    write_corpus(tmp_path / "corpus", generate("small", 150))
    return command


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_scores_follow_the_index_and_give_the_printed_measures(milterd, tmp_path):
    result = strict_json(milterd("evaluate", "corpus", "--scores", "scores", "--json").stdout)
    labels, scores = zip(*map(str.split, (tmp_path / "scores").read_text().splitlines()), strict=True)
    assert list(labels) == (tmp_path / "corpus/index").read_text().split()[::2]
    area = 100 * (1 - roc_auc_score([label == "spam" for label in labels], list(map(float, scores))))
    assert result["one_minus_roca_percent"] == pytest.approx(area)
    matrix, text = result["confusion_matrix"], milterd("evaluate", "corpus").stdout
    assert re.search(rf"\nspam +{matrix['true_positives']} +{matrix['false_negatives']}\n", text)
    assert re.search(rf"\n1-ROCA% +{area:.4f}\n", text)
    assert result["worst_mistakes"][0]["name"] in text


def test_the_recommended_threshold_does_what_it_says(milterd, tmp_path):
    arguments = ("evaluate", "corpus", "--json", "--false-positive-rate", "2%")
    advice = strict_json(milterd(*arguments).stdout)["recommended"]
    (tmp_path / "milterd.toml").write_text(f"[bayes]\nthreshold = {advice['threshold']}\n")
    result = strict_json(milterd(*arguments).stdout)
    matrix = result["confusion_matrix"]
    assert matrix["false_positives"] <= 0.02 * (matrix["false_positives"] + matrix["true_negatives"])
    assert result["recall"] == pytest.approx(1 - advice["spam_missed"])


def test_the_live_store_is_neither_made_nor_read_nor_changed(milterd, tmp_path):
    without_store = milterd("evaluate", "corpus").stdout
    assert not (tmp_path / "counts.db").exists()
    milterd("train", "--corpus", "corpus")
    files = {path: path.read_bytes() for path in tmp_path.glob("counts.db*")}
    assert files
    assert milterd("evaluate", "corpus").stdout == without_store
    assert {path: path.read_bytes() for path in tmp_path.glob("counts.db*")} == files


def test_a_comparison_tells_a_worse_configuration_from_an_equal_one(milterd, tmp_path):
    (tmp_path / "blind.toml").write_text('[features]\nsources = ["dkim"]\n')
    assert "A ranks better" in milterd("evaluate", "corpus", "--compare", "blind.toml").stdout
    assert (
        "B ranks better"
        in milterd(*["--config", "blind.toml", "evaluate", "corpus", "--compare", "milterd.toml"]).stdout
    )
    same = strict_json(milterd("evaluate", "corpus", "--compare", "milterd.toml", "--json").stdout)
    assert same["difference"] == {
        "one_minus_roca_percent": 0,
        "one_minus_roca_percent_interval": [0, 0],
        "mistakes_mended": 0,
        "mistakes_added": 0,
    }


def test_certain_verdicts_still_give_json_and_a_report(milterd, tmp_path):
    (tmp_path / "milterd.toml").write_text('[bayes]\nmethod = "textbook"\nsmoothing = 0\n')
    done = milterd("evaluate", "corpus", "--json", "--report", "report.html")
    assert strict_json(done.stdout)["messages"] == 150
    assert "Warning" not in done.stderr


def test_text_from_mail_stays_text_in_the_terminal_and_in_a_browser(milterd, tmp_path):
    (tmp_path / "milterd.toml").write_text("[bayes]\nstarter = false\n")  # so that it is a mistake to show
    (tmp_path / "<b>spam").write_text(f"Subject: {HOSTILE}\n\n{HOSTILE}\n")
    arguments = ("--spam", "<b>spam", "--ham", "corpus/data", "--report", "report.html")
    printed = milterd("evaluate", *arguments).stdout
    assert "<script>" in printed
    assert "\x1b" not in printed
    report = tmp_path / "report.html"
    assert report.stat().st_mode & 0o077 == 0
    page = report.read_text()
    assert "&lt;script&gt;" in page
    assert "&lt;b&gt;spam" in page
    assert "<script" not in page
    assert [source[:5] for source in re.findall(r'<img [^>]*src="?([^">]*)', page)] == ["data:"] * 4


def test_an_unreadable_message_is_named_and_the_run_goes_on(milterd, tmp_path):
    (tmp_path / "corpus/data/000007").unlink()
    done = milterd("evaluate", "corpus", "--json", "--folds", "2")
    assert done.stderr.count("000007") == 1
    result = strict_json(done.stdout)
    assert (result["messages"], list(result["unreadable"])) == (149, ["corpus/data/000007"])


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ("\n", "corpus: no messages"),
        ("spam data/000001\nspam data/000002\n", "corpus: only spam"),
        ("spam data/000001\njunk data/000002\n", 'index:2: expected "spam PATH"'),
        ("spam data/000001\nham data/gone\n", "could be read has no ham"),
    ],
)
def test_a_corpus_that_cannot_be_measured_names_the_cause_and_spoils_no_file(milterd, tmp_path, index, cause):
    (tmp_path / "corpus/index").write_text(index)
    (tmp_path / "scores").write_text("earlier")
    assert cause in milterd("evaluate", "corpus", "--scores", "scores", status=1).stderr
    assert (tmp_path / "scores").read_text() == "earlier"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("", 2, "either CORPUS"),
        ("corpus --spam corpus", 2, "either CORPUS"),
        ("--ham corpus/data", 1, "only ham"),
        ("corpus --hold-out 20", 2, "write 0.2 or 20%"),
        ("corpus --hold-out 0.2 --folds 2", 2, "not both"),
        ("corpus --report gone/report.html", 1, "gone/report.html: no such folder"),
    ],
)
def test_wrong_arguments_name_the_cause(milterd, arguments, status, cause):
    assert cause in milterd("evaluate", *arguments.split(), status=status).stderr
