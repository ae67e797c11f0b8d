"""The report's charts, as SVG. No text from mail reaches them."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from milterd.evaluation.measures import Ranking, reliability
from milterd.evaluation.outline import SIDES
from milterd.evaluation.replay import Run

_SIDE_COLOURS = ("#0072b2", "#e69f00")
_HAM_COLOUR, _SPAM_COLOUR = "#009e73", "#d55e00"
_POINTS = 300


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: bytes


def charts(runs: Sequence[Run]) -> Iterator[Chart]:
    yield Chart("ROC curve", "Every threshold's two errors. Lower left is better.", _draw(_roc, runs))
    yield Chart("Learning curve", "1-ROCA% of all the mail scored so far.", _draw(_learning, runs))
    yield Chart(
        "Reliability curve",
        "The diagonal is ideal. Dots grow with mail.",
        _draw(_reliability, runs),
    )
    for side, run in zip(SIDES, runs, strict=False):
        title = f"Score histogram, {side}" if len(runs) > 1 else "Score histogram"
        yield Chart(title, "The less the classes overlap, the better.", _svg(_histogram(_axes(), run)))


def _axes() -> Axes:
    axes = Figure(figsize=(5, 3.4), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _svg(axes: Axes) -> bytes:
    image = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(image, format="svg", metadata={"Date": None})
    return image.getvalue()


def _draw(plot: Callable[[Axes, Run, str, str], None], runs: Sequence[Run]) -> bytes:
    axes = _axes()
    for run, side, colour in zip(runs, SIDES, _SIDE_COLOURS, strict=False):
        plot(axes, run, side, colour)
    if len(runs) > 1:
        axes.legend(frameon=False)
    return _svg(axes)


def _percent_scale(axes: Axes, name: str) -> None:
    """Logarithmic, since the errors that matter are rare, but with room for 0."""
    getattr(axes, f"set_{name}scale")("symlog", linthresh=0.01, linscale=0.4)
    ticks = [0, 0.01, 0.1, 1, 10, 100]
    getattr(axes, f"{name}axis").set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set(**{f"{name}lim": (-0.001, 110)})


def _roc(axes: Axes, run: Run, side: str, colour: str) -> None:
    misfiled, missed = Ranking(run.is_spam, run.log_odds).roc()
    axes.plot(100 * misfiled, 100 * missed, color=colour, label=side)
    _percent_scale(axes, "x")
    _percent_scale(axes, "y")
    axes.set(xlabel="ham misfiled, %", ylabel="spam missed, %")


def _learning(axes: Axes, run: Run, side: str, colour: str) -> None:
    both_seen = max(run.is_spam.argmax(), run.is_spam.argmin()) + 1
    ends = np.unique(np.linspace(both_seen, len(run.is_spam), _POINTS).astype(int))
    areas = [100 * Ranking(run.is_spam[:end], run.log_odds[:end]).area_above_roc() for end in ends]
    axes.plot(ends, areas, color=colour, label=side)
    _percent_scale(axes, "y")
    axes.set(xlabel="messages scored", ylabel="1-ROCA%")


def _reliability(axes: Axes, run: Run, side: str, colour: str) -> None:
    stated, observed, sizes = reliability(run.is_spam, run.probabilities)
    axes.plot([0, 1], [0, 1], color="#999999", linestyle=":", zorder=1)
    axes.plot(stated, observed, color=colour, label=side)
    axes.scatter(stated, observed, s=12 + 120 * np.sqrt(sizes / sizes.max()), color=colour, zorder=3)
    axes.set(xlabel="probability given", ylabel="share that was spam")


def _histogram(axes: Axes, run: Run) -> Axes:
    # The rare extremes are gathered in the outermost bars.
    low, high = np.percentile(np.append(run.log_odds, [-1, 1]), [0.1, 99.9])
    scores, edges = run.log_odds.clip(low, high), np.linspace(low, high, 61).tolist()
    for label, chosen, colour in (("ham", ~run.is_spam, _HAM_COLOUR), ("spam", run.is_spam, _SPAM_COLOUR)):
        axes.hist(scores[chosen], edges, color=colour, alpha=0.65, label=label, log=True)
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.set(xlabel="log-odds", ylabel="messages")
    axes.legend(frameon=False)
    return axes
