"""What a run comes to. The fields are the keys of `evaluate --json`; rates are fractions."""

import math
from dataclasses import asdict, dataclass
from typing import Self

from milterd.errors import MilterdError
from milterd.evaluation import measures
from milterd.evaluation.measures import Confusion, Ranking
from milterd.evaluation.replay import Mistake, Run
from milterd.filter import Reason, RuleWorth

WARM_UP = 500


@dataclass(frozen=True)
class Advice:
    """A threshold for a chosen false-positive rate, and what it would have done on this mail."""

    false_positive_rate: float
    threshold: float
    ham_flagged: float
    spam_missed: float
    ham_needed: int  # in fewer than this, the rate is less than one message

    @classmethod
    def of(cls, run: Run, rate: float) -> Self:
        threshold = measures.threshold_for(run.probabilities[~run.is_spam], rate)
        result = Confusion.of(run.is_spam, run.probabilities > threshold)
        return cls(rate, threshold, result.ham_flagged, result.spam_missed, math.ceil(1 / rate))


@dataclass(frozen=True)
class WarmedUp:
    """The filter once it has learned `WARM_UP` messages."""

    ham_flagged: float
    spam_missed: float
    calibration_error: float

    @classmethod
    def of(cls, run: Run) -> Self | None:
        is_spam = run.is_spam[WARM_UP:]
        if not run.protocol.feedback or is_spam.all() or not is_spam.any():
            return None
        result = Confusion.of(is_spam, run.flagged[WARM_UP:])
        error = measures.calibration_error(is_spam, run.probabilities[WARM_UP:])
        return cls(result.ham_flagged, result.spam_missed, error)


@dataclass(frozen=True)
class Summary:
    configuration: str
    protocol: str
    as_installed: bool
    messages: int
    threshold: float
    confusion_matrix: Confusion
    accuracy: float
    precision: float
    recall: float
    f1: float
    spam_missed: float
    ham_flagged: float
    one_minus_roca_percent: float
    one_minus_roca_percent_interval: tuple[float, float]
    spam_missed_at_ham_misfiled: dict[str, float]
    calibration_error: float
    after_warm_up: WarmedUp | None
    recommended: Advice
    worst_mistakes: list[Mistake]
    rules: list[RuleWorth]

    @classmethod
    def of(cls, run: Run, false_positive_rate: float) -> Self:
        confusion, ranking = Confusion.of(run.is_spam, run.flagged), Ranking(run.is_spam, run.log_odds)
        return cls(
            configuration=str(run.config.file or "defaults"),
            protocol=str(run.protocol),
            as_installed=bool(run.protocol.installation),
            messages=len(run.is_spam),
            threshold=run.config.bayes.threshold,
            confusion_matrix=confusion,
            accuracy=confusion.accuracy,
            precision=confusion.precision,
            recall=confusion.recall,
            f1=confusion.f1,
            spam_missed=confusion.spam_missed,
            ham_flagged=confusion.ham_flagged,
            one_minus_roca_percent=100 * ranking.area_above_roc(),
            one_minus_roca_percent_interval=measures.interval(100 * ranking.resampled_areas()),
            spam_missed_at_ham_misfiled={str(rate): ranking.spam_missed(rate) for rate in (0.001, 0.01)},
            calibration_error=measures.calibration_error(run.is_spam, run.probabilities),
            after_warm_up=WarmedUp.of(run),
            recommended=Advice.of(run, false_positive_rate),
            worst_mistakes=run.mistakes,
            rules=sorted(run.rules, key=lambda worth: -abs(worth.log_odds)),
        )

    def as_json(self) -> dict[str, object]:
        mistakes = [vars(m) | {"reasons": list(map(_reason_json, m.reasons))} for m in self.worst_mistakes]
        return asdict(self) | {"worst_mistakes": mistakes, "rules": list(map(_rule_json, self.rules))}


def _reason_json(reason: Reason) -> dict[str, object]:
    return {"source": reason.source, "name": reason.name, "log_odds": reason.log_odds}


def _rule_json(worth: RuleWorth) -> dict[str, object]:
    return {"name": worth.rule.name, "spam": worth.spam, "ham": worth.ham, "log_odds": worth.log_odds}


@dataclass(frozen=True)
class Difference:
    """Configuration B less configuration A, on the same mail."""

    one_minus_roca_percent: float
    one_minus_roca_percent_interval: tuple[float, float]
    mistakes_mended: int
    mistakes_added: int

    @classmethod
    def of(cls, a: Run, b: Run) -> Self:
        if a.positions != b.positions:
            raise MilterdError("the corpus changed between the two runs, so they cannot be compared")
        before, after = Ranking(a.is_spam, a.log_odds), Ranking(b.is_spam, b.log_odds)
        wrong_before, wrong_after = a.flagged != a.is_spam, b.flagged != b.is_spam
        return cls(
            100 * (after.area_above_roc() - before.area_above_roc()),
            measures.interval(100 * (after.resampled_areas() - before.resampled_areas())),
            mistakes_mended=int((wrong_before & ~wrong_after).sum()),
            mistakes_added=int((wrong_after & ~wrong_before).sum()),
        )
