from pathlib import Path

import pytest

from milterd.admin import dovecot_snippets as snippets

PAGE = Path(__file__).parents[2] / "docs" / "learning.md"


@pytest.mark.parametrize(
    "lines", [snippets.master_user_settings(), snippets.sieve_settings(), snippets.SIEVE_RULE]
)
def test_the_manual_shows_the_lines_that_the_tests_apply(lines):
    assert f"\n{lines}```" in PAGE.read_text()
