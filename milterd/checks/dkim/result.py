"""The old names, until their last users have moved to `Results`."""

from milterd.checks.results import NO_RESULTS, Result, Results

UNCHECKED = NO_RESULTS


def DkimResult(word: str, domain: str = "", aligned: bool = False) -> Results:  # noqa: N802
    return Results(dkim=Result(word, domain, aligned))
