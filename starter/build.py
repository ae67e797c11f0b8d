"""Build the starter model's file from labelled mail. starter/README.md has the command and the sources."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from scipy import sparse

from milterd.classifier import FIELD_SHIFT, Features, Field, Floats, Keys, Label, probability
from milterd.classifier.params import Params
from milterd.classifier.starter import ROWS, WEIGHT_UNIT, StarterCounts, weighted_ratios
from milterd.config import Config
from milterd.config.scoring import BayesSettings, FeatureSettings
from milterd.filter import Filter
from milterd.message.sources import Mail, mail_in, read_index

HERE = Path(__file__).parent
PATH = click.Path(path_type=Path, exists=True)

LEAST_MESSAGES = 3
# The weights are the mean of this many shuffled runs, since each depends on its order.
RUNS = 4
MOST_WEIGHT = 0.25
# Two texts that share this much of their word pairs are near copies.
NEAR_COPY = 0.4


class Stress(NamedTuple):
    """How often a message is taught, and how far on its side it must score to be no error."""

    times: int = 1
    margin: float = 0.0


# Receipts and notices are scarce in the corpora, and flagging them is the starter's worst mistake.
ORDINARY = Stress(8, 12.0)
# But the corpora have little spam that is not English, so the same stress would make a whole language good.
ORDINARY_NOT_ENGLISH = USUAL = Stress()
# Recent spam is scarce too, and it is what poses as those notices.
RECENT_SPAM, OLD_SPAM = Stress(2), Stress(1, -2.0)


class Example(NamedTuple):
    label: Label
    features: Features
    stress: Stress


def written_mail() -> Iterator[tuple[bytes, Stress]]:
    for file in sorted(HERE.glob("ordinary_mail/*.txt")):
        stress = ORDINARY if file.name.startswith("en-") else ORDINARY_NOT_ENGLISH
        for message in file.read_text(encoding="utf-8").split("\n%%\n"):
            subject, _, text = message.strip().partition("\n")
            yield f"Subject: {subject}\nContent-Type: text/plain; charset=utf-8\n\n{text}\n".encode(), stress


def word_pairs(examples: Sequence[Example]) -> sparse.csr_array:
    keys = [one.features.keys[one.features.keys >> FIELD_SHIFT == Field.PAIRS] for one in examples]
    columns, starts = np.concatenate(keys) & 0xFFFFFF, np.cumsum([0, *map(len, keys)])
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), (len(keys), 1 << 24))


def without_spam_like(examples: Sequence[Example], others: Sequence[Example]) -> list[Example]:
    spam = [one for one in examples if one.label]
    ours, theirs = word_pairs(spam), word_pairs([one for one in others if one.label])
    shared = (ours @ theirs.T).tocoo()
    either = np.diff(ours.indptr)[shared.row] + np.diff(theirs.indptr)[shared.col] - shared.data
    copies = set(shared.row[shared.data >= NEAR_COPY * either].tolist())
    return [one for one in examples if not one.label] + [
        one for at, one in enumerate(spam) if at not in copies
    ]


def common_keys(examples: Sequence[Example]) -> Keys:
    """Of keys that would share a row of the table, the one that most messages had."""
    texts = {one.features.keys.tobytes(): one.features.keys for one in examples}
    keys, messages = np.unique(np.concatenate(list(texts.values())), return_counts=True)
    ranked = keys[np.argsort(-messages, kind="stable")[: np.count_nonzero(messages >= LEAST_MESSAGES)]]
    return np.sort(ranked[np.unique(ranked & ROWS - 1, return_index=True)[1]])


def even_emphases(features: Features, params: Params) -> Floats:
    """As the score has them: each field has the same say, whatever its length."""
    fields = features.keys >> FIELD_SHIFT
    squares = (1 + params.repeat_gain * np.log(features.repeats, dtype=float)) ** 2
    lengths = np.bincount(fields, squares)
    return np.sqrt(squares / (lengths[fields] * np.count_nonzero(lengths)))


def count(examples: Sequence[Example]) -> StarterCounts:
    """Each message weighs the model's error on it, as a site's lessons do."""
    params, keys = Params(), common_keys(examples)
    seen, totals = np.zeros((len(keys), 2), np.int32), np.zeros((2, 2), np.int32)
    lessons = []
    for label, features, (times, margin) in examples:
        rows = np.minimum(keys.searchsorted(features.keys), len(keys) - 1)
        known = keys[rows] == features.keys
        seen[rows[known], label] += times
        totals[0, label] += times
        lessons += [(label, rows[known], even_emphases(features, params)[known], margin)] * times
    leaning, emphasis = StarterCounts(keys, seen, seen, totals).leaning_and_emphasis()

    chance, runs = random.Random(0), []
    for _ in range(RUNS):
        chance.shuffle(lessons)
        weights = np.zeros((len(keys) + 1, 2))  # the last row has the totals
        for label, rows, emphases, margin in lessons:
            score = emphases * emphasis[rows] @ (leaning[rows] + weighted_ratios(weights[rows], weights[-1]))
            error = probability(margin - label.sign * score)
            if error >= params.least_error:
                weights[np.append(rows, -1), label] += min(error, MOST_WEIGHT)
        runs.append(weights)
    mean = np.rint(WEIGHT_UNIT * np.mean(runs, axis=0)).astype(np.int32)
    totals[1] = mean[-1]
    return StarterCounts(keys, seen, mean[:-1], totals)


@click.command()
@click.argument("corpora", nargs=-1, required=True, type=PATH)
@click.option("--old", multiple=True, type=PATH, help="A corpus whose spam is not like today's.")
@click.option("--ordinary", multiple=True, type=PATH, help="A folder of receipts, notices and newsletters.")
@click.option("--without", type=PATH, help="Leave out this corpus, and near copies of its spam.")
@click.option("--output", type=click.Path(path_type=Path), default=HERE.parent / "milterd/starter.npz")
def main(
    corpora: Sequence[Path], old: Sequence[Path], ordinary: Sequence[Path], without: Path | None, output: Path
) -> None:
    text_only = FeatureSettings(("words", "pairs", "subject"))
    with Filter.scratch(Config(features=text_only, bayes=BayesSettings(starter=False))) as reader:

        def read(corpus: Path) -> list[Example]:
            stresses = USUAL, OLD_SPAM if corpus in old else RECENT_SPAM
            return [
                Example(Label(spam), reader.read(path.read_bytes()).features, stresses[spam])
                for spam, path in read_index(corpus)
            ]

        used = [corpus for corpus in (*corpora, *old) if not (without and corpus.samefile(without))]
        examples = [example for corpus in used for example in read(corpus)]
        found = [
            (mail.raw, ORDINARY) for folder in ordinary for mail in mail_in(folder) if isinstance(mail, Mail)
        ]
        examples += [
            Example(Label.HAM, reader.read(raw).features, stress) for raw, stress in (*found, *written_mail())
        ]
        counts = count(without_spam_like(examples, read(without)) if without else examples)
    output.write_bytes(counts.to_bytes())
    click.echo(f"{output}: {len(counts.keys):,} features, {output.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
