"""The few strongest reasons for a verdict, in plain words. Cheap enough to work out for every message."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from milterd.classifier import FIELD_SHIFT, Field, Keys, Mark
from milterd.classifier.interface import Score
from milterd.features.sender_marks import SIGNS, result_marks
from milterd.filter.verdict import DECIDED_LOG_ODDS, Reading, Verdict

_MOST = 5
_LEAST_LOG_ODDS = 0.3
_GROUPS = {
    Field.WORDS: "Its wording is like that of",
    Field.SUBJECT: "Its subject is like those of",
    Field.HEADERS: "Its sender and mail program are like those of",
    Field.ROUTE: "It came by a route like that of",
    Field.LINKS: "Its links are like those in",
    Field.MEANING: "What it says is like",
}
_STARTS = np.array([field << FIELD_SHIFT for field in _GROUPS], np.uint32)
_PHRASES = [(f"{words} good mail", f"{words} spam") for words in _GROUPS.values()]


class PlainReason(NamedTuple):
    log_odds: float  # toward spam
    text: str


def plain_reasons(reading: Reading, verdict: Verdict) -> list[PlainReason]:
    """The policy's one reason, or else the classifier's few strongest."""
    if verdict.reason:
        return [PlainReason(DECIDED_LOG_ODDS if verdict.flagged else -DECIDED_LOG_ODDS, verdict.reason)]
    names = {Mark(rule.fingerprint): rule.description or rule.name for rule in reading.rules}
    names.update((one.mark, one.text) for one in (*SIGNS, *result_marks(reading.results)))
    return strongest_reasons(verdict.score, reading.features.keys, names) if verdict.score else []


def strongest_reasons(score: Score, keys: Keys, mark_names: Mapping[Mark, str]) -> list[PlainReason]:
    edges = [*keys.searchsorted(_STARTS).tolist(), len(keys)]
    groups = [group for group in range(len(_GROUPS)) if edges[group] < edges[group + 1]]
    sums = np.add.reduceat(score.keys, [edges[group] for group in groups]).tolist() if groups else []
    found = [(term, _PHRASES[group][term > 0]) for group, term in zip(groups, sums, strict=True)]
    found += [(term, mark_names[mark]) for mark, term in score.marks.items() if mark in mark_names]
    found.append((score.core, "It starts like spam, whatever follows"))
    moved = "to" if score.correction > 0 else "out of"
    found.append((score.correction, f"It is much like a message that you moved {moved} Junk"))
    found.sort(key=lambda reason: -abs(reason[0]))
    return [PlainReason(*reason) for reason in found[:_MOST] if abs(reason[0]) >= _LEAST_LOG_ODDS]
