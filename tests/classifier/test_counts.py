from collections import Counter

import numpy as np
import pytest

from milterd.classifier import Label
from milterd.classifier.counts import HashedCounts, SketchedCounts, SortedCounts


@pytest.mark.parametrize("kind", [HashedCounts, SortedCounts])
def test_a_table_holds_exactly_what_was_added(kind):
    chance = np.random.default_rng(0)
    universe = np.append(chance.integers(1, 2**32, 60_000, np.uint32), np.uint32(2**32 - 1))
    table, expected = kind(), Counter()
    for _ in range(60):
        additions = [
            (np.unique(chance.choice(universe, chance.integers(900))), Label(chance.integers(2)), amount)
            for amount in chance.integers(-2500, 2500, 3).tolist()
        ]
        for keys, label, amount in additions:
            expected.update({(key, label): amount for key in keys.tolist()})
            if kind is HashedCounts:
                table.add(keys, label, amount)
        if kind is SortedCounts:
            table.add_all(additions)
    assert table.get(universe).tolist() == [[expected[key, 0], expected[key, 1]] for key in universe.tolist()]


def test_keys_that_contend_for_the_same_places_all_find_one():
    table = HashedCounts(mix=0x9E3779B1)
    candidates = np.arange(1, 40_000_000, dtype=np.uint32)[::7]
    rivals = candidates[np.max(table._places(candidates), axis=0) < 8]
    assert len(rivals) > 8
    table.add(rivals, Label.SPAM, 3)
    assert table.get(rivals).tolist() == [[0, 3]] * len(rivals)


def test_a_sketch_is_undone_exactly_even_where_keys_share_a_row():
    sketch, keys = SketchedCounts(), np.array([5, 5 + SketchedCounts.ROWS, 9], np.uint32)
    sketch.add(keys, Label.HAM, 1)
    assert sketch.get(sketch.rows(keys)).tolist() == [[1, 0]] * 3
    sketch.add(keys, Label.HAM, -1)
    assert not sketch.counts.any()
