"""An evaluation in words and tables, the same for the terminal and the report.

Cells may hold text from mail: whoever shows them escapes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from milterd.evaluation.summary import WARM_UP, Advice, Difference, Summary

SIDES = "AB"
_NO_INSTALLATION = "The filter was told every label. An installed one is not: try --as-installed."


@dataclass(frozen=True)
class TextTable:
    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str  # `<` or `>` for each column


def percent(rate: float) -> str:
    return f"{100 * rate:.2f}%"


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def sides(summaries: Sequence[Summary]) -> list[tuple[str, Summary]]:
    """Each summary with what opens its lines: "A: " and "B: " in a comparison, else nothing."""
    return [(f"{side}: " * (len(summaries) > 1), s) for side, s in zip(SIDES, summaries, strict=False)]


def introduction(summaries: Sequence[Summary]) -> list[str]:
    first = summaries[0]
    matrix = first.confusion_matrix
    return [
        f"{first.messages:,} messages ({matrix.spam:,} spam, {matrix.ham:,} ham), {first.protocol}.",
        *(f"{side or 'Configuration: '}{summary.configuration}" for side, summary in sides(summaries)),
        *([] if first.as_installed else [_NO_INSTALLATION]),
    ]


def confusion_table(side: str, summary: Summary) -> TextTable:
    matrix = summary.confusion_matrix
    rows = [
        ("spam", f"{matrix.true_positives:,}", f"{matrix.false_negatives:,}"),
        ("ham", f"{matrix.false_positives:,}", f"{matrix.true_negatives:,}"),
    ]
    return TextTable((f"{side}Confusion matrix at {summary.threshold}", "flagged", "passed"), rows, "<>>")


def measures_table(summaries: Sequence[Summary]) -> TextTable:
    columns = [_measures(summary) for summary in summaries]
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    return TextTable(
        ("Measure", *(SIDES if len(summaries) > 1 else ["value"])), rows, "<" + ">" * len(columns)
    )


def _measures(summary: Summary) -> dict[str, str]:
    rows = {
        "spam missed": percent(summary.spam_missed),
        "ham flagged": percent(summary.ham_flagged),
        "accuracy": percent(summary.accuracy),
        "precision": percent(summary.precision),
        "recall": percent(summary.recall),
        "F1": percent(summary.f1),
        "1-ROCA%": f"{summary.one_minus_roca_percent:.4f}",
        "1-ROCA%, 95% interval": "{:.4f} to {:.4f}".format(*summary.one_minus_roca_percent_interval),
    }
    for rate, missed in summary.spam_missed_at_ham_misfiled.items():
        rows[f"spam missed at {100 * float(rate):g}% of ham misfiled"] = percent(missed)
    rows["calibration error"] = f"{summary.calibration_error:.4f}"
    if later := summary.after_warm_up:
        rows[f"after the first {WARM_UP}: ham flagged"] = percent(later.ham_flagged)
        rows[f"after the first {WARM_UP}: spam missed"] = percent(later.spam_missed)
        rows[f"after the first {WARM_UP}: calibration error"] = f"{later.calibration_error:.4f}"
    return rows


def conclusions(summaries: Sequence[Summary], difference: Difference | None) -> list[str]:
    lines = _comparison(difference) if difference else []
    lines += [side + _advice(summary.recommended) for side, summary in sides(summaries)]
    ham, needed = summaries[0].confusion_matrix.ham, summaries[0].recommended.ham_needed
    if ham < needed:
        lines.append(f"That is a rough guide: the rate takes {needed:,} ham to show, and this is {ham:,}.")
    return lines


def _advice(advice: Advice) -> str:
    aim = f"at most {100 * advice.false_positive_rate:g}% of ham"
    if advice.threshold == 1:
        return f"No threshold flags spam and {aim}: too much ham has probability 1."
    return (
        f"To flag {aim}, set threshold = {advice.threshold} "
        f"({percent(advice.ham_flagged)} of ham flagged, {percent(advice.spam_missed)} of spam missed)."
    )


def _comparison(difference: Difference) -> list[str]:
    low, high = difference.one_minus_roca_percent_interval
    finding = "B ranks better" if high < 0 else "A ranks better" if low > 0 else "No clear difference"
    return [
        f"{finding}: B's 1-ROCA% less A's is {difference.one_minus_roca_percent:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f}).",
        f"B mends {difference.mistakes_mended:,} of A's mistakes and adds {difference.mistakes_added:,}.",
    ]


def mistakes_table(side: str, summary: Summary) -> TextTable:
    rows = [
        (mistake_kind(m.label), f"{m.probability:.4f}", m.name, shortened(m.subject, 50))
        for m in summary.worst_mistakes
    ]
    return TextTable((f"{side}Worst mistakes", "probability", "message", "subject"), rows, "<><<")


def mistake_kind(label: str) -> str:
    return "ham flagged" if label == "ham" else "spam missed"


def rules_table(side: str, summary: Summary) -> TextTable:
    rows = [
        (
            worth.rule.name,
            f"{worth.spam:,}",
            f"{worth.ham:,}",
            f"{worth.log_odds:+.2f}",
            worth.rule.description,
        )
        for worth in summary.rules
        if worth.spam or worth.ham
    ]
    return TextTable((f"{side}Rule", "in spam", "in ham", "log-odds", "what it looks for"), rows, "<>>><")
