from importlib.resources import files

import numpy as np

from milterd.classifier import Features, Label
from milterd.classifier.starter import ROWS, Starter, StarterCounts
from milterd.classifier.vocabulary import TEXT_END
from starter.build import USUAL, Example, count, without_spam_like


def example(label, *words):
    keys = np.array(sorted(words), np.uint32) | 2 << 29
    return Example(label, Features(keys, np.ones(len(keys), np.uint8), keys > 0, (), frozenset()), USUAL)


def test_the_bundled_file_is_small_and_holds_counts_of_text_alone():
    data = files("milterd").joinpath("starter.npz").read_bytes()
    counts = StarterCounts.from_bytes(data)
    assert len(data) < 3_000_000
    assert counts.keys.max() < TEXT_END
    assert counts.seen.sum(axis=1).min() >= 3
    assert len(np.unique(counts.keys % ROWS)) == len(counts.keys)


def test_a_built_starter_knows_only_what_three_different_messages_had():
    spam = [example(Label.SPAM, 1, 100 + n, 7 if n < 2 else 200 + n) for n in range(5)]
    ham = [example(Label.HAM, 2, 300 + n) for n in range(5)] + [example(Label.HAM, 8)] * 5
    starter = Starter(StarterCounts.from_bytes(count(spam + ham).to_bytes()))
    keys = example(Label.HAM, 1, 2, 7, 8).features.keys
    assert np.sign(starter.get(keys, keys % ROWS)).tolist() == [1, -1, 0, 0]


def test_a_starter_for_testing_leaves_out_near_copies_of_the_spam_that_it_is_tested_on():
    copy, other, ham = (
        example(Label.SPAM, *range(10)),
        example(Label.SPAM, *range(8, 30)),
        example(Label.HAM, 1),
    )
    kept = without_spam_like([copy, other, ham], [example(Label.SPAM, *range(1, 11))])
    assert [len(one.features.keys) for one in kept] == [1, 22]
