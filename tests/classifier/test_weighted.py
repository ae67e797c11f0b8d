import numpy as np
import pytest

from milterd.classifier.weighted import familiarity


@pytest.mark.parametrize(("known", "heard"), [(0, 0), (1, 0.0016), (25, 1), (100, 1)])
def test_a_personal_model_is_heard_as_far_as_it_knows_the_message(known, heard):
    counts = np.zeros((100, 2), np.int32)
    counts[:known, 1] = 5000
    assert familiarity(np.full(100, 0.1), counts) == pytest.approx(heard)
