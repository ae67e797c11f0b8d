"""The few strongest reasons for a verdict, in plain words. Cheap enough to work out for every message."""

from milterd.classifier import Field, Mark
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
_PHRASES = {field: (f"{words} good mail", f"{words} spam") for field, words in _GROUPS.items()}

#: Log-odds toward spam, to a tenth, and a sentence.
PlainReason = tuple[float, str]


def plain_reasons(reading: Reading, verdict: Verdict) -> list[PlainReason]:
    """The policy's one reason, or else the classifier's few strongest."""
    if verdict.reason:
        return [(DECIDED_LOG_ODDS if verdict.flagged else -DECIDED_LOG_ODDS, verdict.reason)]
    if not (score := verdict.score):
        return []
    groups = score.fields.copy()
    groups[Field.WORDS] = groups.get(Field.WORDS, 0.0) + groups.pop(Field.PAIRS, 0.0)
    found = [(term, _PHRASES[field][term > 0]) for field, term in groups.items()]
    found += [
        (term, _name(mark, reading)) for mark, term in score.marks.items() if abs(term) >= _LEAST_LOG_ODDS
    ]
    if score.core:
        found.append((score.core, "It starts like spam, whatever follows"))
    if score.correction:
        moved = "to" if score.correction > 0 else "out of"
        found.append((score.correction, f"It is much like a message that you moved {moved} Junk"))
    found.sort(key=lambda reason: -abs(reason[0]))
    return [(round(term, 1), text) for term, text in found[:_MOST] if abs(term) >= _LEAST_LOG_ODDS]


def _name(mark: Mark, reading: Reading) -> str:
    for rule in reading.rules:
        if rule.fingerprint == mark.check:
            return rule.description or rule.name
    return next(one.text for one in (*SIGNS, *result_marks(reading.results)) if one.mark == mark)
