"""One HTML page that needs nothing else: no script, and no request to anywhere. All text in it is escaped."""

import base64
import html
import re
from collections.abc import Iterator, Sequence

from milterd.errors import MilterdError
from milterd.evaluation import outline
from milterd.evaluation.replay import Mistake, Run
from milterd.evaluation.summary import Difference, Summary

try:
    from milterd.evaluation.charts import Chart, charts
except ImportError as error:
    raise MilterdError(f"--report needs {error.name}: pip install '.[report]'") from None

# What steers a terminal, or makes text read backwards; and bytes that were not UTF-8.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>milterd evaluation</title>
<link rel="icon" href="data:,">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2126; background: #fff; }
main { max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h2 { margin: 2.2rem 0 .8rem; border-bottom: 2px solid #1c2126; }
p { margin: .25rem 0; }
.columns { display: grid; gap: 0 2.5rem;
  grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr)); }
.results { display: flex; flex-wrap: wrap; gap: 0 2.5rem; }
.results > * { flex: 1 1 auto; }
.results > :last-child { flex-basis: 20rem; }
.table { overflow-x: auto; margin-bottom: 1.2rem; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #dde1e5; text-align: left; }
th { background: #f1f3f5; }
.number { text-align: right; white-space: nowrap; }
figure { margin: 0 0 1.2rem; }
img { width: 100%; }
article { padding: .6rem 0; border-bottom: 1px solid #dde1e5; }
.quiet { color: #59636d; }
.spam, .ham { display: inline-block; margin: .15rem .3rem 0 0; padding: 0 .4rem;
  border-radius: 3px; font-size: 13px; }
.spam { background: #fbe3d2; }
.ham { background: #d3f0e6; }
</style>
</head>
<body><main>
<h1>milterd evaluation</h1>"""


def page(runs: Sequence[Run], summaries: Sequence[Summary], difference: Difference | None) -> str:
    sides = outline.sides(summaries)
    return "\n".join(
        [
            _HEAD,
            *map(_paragraph, outline.introduction(summaries)),
            '<h2>Results</h2><div class="results">',
            _table(outline.measures_table(summaries)),
            "<div>",
            *(_table(outline.confusion_table(*side)) for side in sides),
            *map(_paragraph, outline.conclusions(summaries, difference)),
            '</div></div><h2>Curves</h2><div class="columns">',
            *map(_figure, charts(runs)),
            "</div>",
            *(part for side in sides for part in _mistakes(*side)),
            "<h2>What each rule is worth</h2>",
            *(part for side in sides for part in _rules(*side)),
            "</main></body></html>\n",
        ]
    )


def _text(text: str) -> str:
    """<bdi> keeps right-to-left text from reordering the page around it."""
    return f"<bdi>{html.escape(_CONTROLS.sub(_REPLACEMENT, text))}</bdi>"


def _paragraph(text: str) -> str:
    return f"<p>{_text(text)}</p>"


def _table(table: outline.TextTable) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        styles = [' class="number"' * (side == ">") for side in table.align]
        cells = [f"<{tag}{style}>{_text(cell)}</{tag}>" for cell, style in zip(cells, styles, strict=True)]
        return f"<tr>{''.join(cells)}</tr>\n"

    rows = "".join(row("td", cells) for cells in table.rows)
    return f'<div class="table"><table>{row("th", table.heading)}{rows}</table></div>'


def _figure(chart: Chart) -> str:
    return (
        f'<figure><figcaption><b>{chart.title}.</b> <span class="quiet">{chart.caption}</span></figcaption>'
        f'<img alt="{chart.title}" src="data:image/svg+xml;base64,{base64.b64encode(chart.svg).decode()}">'
        "</figure>"
    )


def _mistakes(side: str, summary: Summary) -> Iterator[str]:
    yield f"<h2>{side}Worst mistakes</h2>"
    if summary.worst_mistakes:
        yield '<p class="quiet">With the strongest reasons, in log-odds: positive points to spam.</p>'
        yield from map(_mistake, summary.worst_mistakes)
    else:
        yield _paragraph("None to show.")


def _mistake(mistake: Mistake) -> str:
    reasons = "".join(
        f'<span class="{"spam" if reason.log_odds > 0 else "ham"}">{reason.log_odds:+.2f} '
        f"{_text(outline.shortened(reason.name, 80))}</span>"
        for reason in mistake.reasons
    )
    return (
        f"<article><p><b>{outline.mistake_kind(mistake.label).capitalize()} at {mistake.probability:.4f}</b> "
        f"{_text(outline.shortened(mistake.subject, 200) or '(no subject)')}</p>"
        f'<p class="quiet">{_text(mistake.name)} {_text(outline.shortened(mistake.sender, 100))}</p>'
        f"{reasons}</article>"
    )


def _rules(side: str, summary: Summary) -> Iterator[str]:
    table = outline.rules_table(side, summary)
    if table.rows:
        yield _table(table)
    if silent := [worth.rule.name for worth in summary.rules if not (worth.spam or worth.ham)]:
        yield f"<details><summary>{side}Rules that never fired: {len(silent)}</summary>"
        yield f"{_paragraph(', '.join(silent))}</details>"
    elif not table.rows:
        yield _paragraph(f"{side}No rules are in use.")
