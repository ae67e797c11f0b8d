"""These use the real model, which the first run downloads."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants, try_to_load_from_cache

from milterd.classifier import Label
from milterd.config import Config
from milterd.config.scoring import FeatureSettings
from milterd.errors import ConfigError
from milterd.features.embeddings import Embedder
from milterd.filter import Filter
from milterd.message.read import read_message

SPAM = [
    "You have won a million dollars in our lottery. Claim your prize today.",
    "Buy cheap pills without a prescription from our online pharmacy.",
    "Earn a fortune from home, with no experience needed.",
]
HAM = [
    "The meeting has moved to Thursday, so please bring the agenda.",
    "The build fails since the last commit to the parser.",
    "Grandma is coming for dinner, can you cook the pasta?",
]
# None shares a word with the lines above.
REWORDED_SPAM = [
    "Lucky sweepstakes winner! Collect huge jackpot cash",
    "Discount medication, drugs shipped overnight",
    "Get rich quickly: easy income working remotely",
]
REWORDED_HAM = [
    "Conference call rescheduled until Friday",
    "Compiler error after merging that patch",
    "Mother visits tonight; make spaghetti",
]


def mail(text):
    return f"Content-Type: text/plain; charset=utf-8\n\n{text}\n".encode()


def tokens(embedder, text):
    return set(embedder.tokens(read_message(mail(text))))


@pytest.fixture(scope="module")
def embedder():
    return Embedder(FeatureSettings(), download=True)


@pytest.fixture
def model_folder(embedder, tmp_path):
    cached = Path(try_to_load_from_cache(FeatureSettings().embedding_model, "tokenizer.json")).parent
    shutil.copy(cached / "tokenizer.json", tmp_path)
    shutil.copy(cached / "onnx/model_quantized.onnx", tmp_path / "model.onnx")
    return tmp_path


def test_a_rewording_shares_more_features_than_any_other_text(embedder):
    originals = [tokens(embedder, text) for text in SPAM + HAM]
    for number, text in enumerate(REWORDED_SPAM + REWORDED_HAM):
        shared = [len(tokens(embedder, text) & original) for original in originals]
        assert shared.index(max(shared)) == number


def test_reworded_spam_is_told_from_ham_after_one_example_and_explained():
    with Filter.scratch(Config(features=FeatureSettings(sources=("words", "embeddings")))) as filter:
        for spam, ham in zip(SPAM, HAM, strict=True):
            filter.learn(mail(spam), Label.SPAM)
            filter.learn(mail(ham), Label.HAM)
        assert all(filter.score(mail(text)).log_odds > 0 for text in REWORDED_SPAM)
        assert all(filter.score(mail(text)).log_odds < 0 for text in REWORDED_HAM)
        assert filter.explain(mail(REWORDED_SPAM[0])).reasons[0].source == "embeddings"


def test_a_folder_and_the_cache_give_the_same_features_without_a_download(embedder, model_folder):
    for settings in (FeatureSettings(), FeatureSettings(embedding_folder=model_folder)):
        assert tokens(Embedder(settings, download=False), SPAM[0]) == tokens(embedder, SPAM[0])


def test_a_message_with_no_text_has_no_features(embedder):
    assert tokens(embedder, "") == set()


@pytest.mark.parametrize("text", ["x" * 1_000_000, "! " * 100_000, "[SEP] \0 日本語 🙂"], ids=len)
def test_odd_text_gives_as_many_features_as_any(embedder, text):
    assert len(tokens(embedder, text)) == len(tokens(embedder, SPAM[0])) == 256


def test_the_daemon_is_refused_a_model_that_is_not_downloaded(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ConfigError, match="is not downloaded, and the daemon downloads nothing"):
        Embedder(FeatureSettings(), download=False)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["tokenizer.json", "model.onnx"])
def test_a_damaged_or_missing_file_is_one_line_that_names_the_folder(model_folder, name):
    settings = FeatureSettings(embedding_folder=model_folder)
    (model_folder / name).write_text("damaged")
    with pytest.raises(ConfigError, match=rf"\A{model_folder}: not a usable embedding model: .+\Z"):
        Embedder(settings, download=False)
    (model_folder / name).unlink()
    with pytest.raises(ConfigError, match=f"{model_folder}: no embedding model here"):
        Embedder(settings, download=False)
