"""Accuracy figures that `milterd evaluate` does not give: wrong labels, several users, corrections.

python -m benchmarks.accuracy SCENARIO CORPUS...
"""

import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from milterd.config import Config
from milterd.config.scoring import BayesSettings, FeatureSettings
from milterd.evaluation.measures import Ranking, calibration_error, interval
from milterd.filter import Filter, Label, Origin, Verdict
from milterd.filter.order import interleaved
from milterd.message.headers import replace_headers
from milterd.message.sources import read_index

Mail = list[tuple[Label, bytes]]
Corpora = dict[str, Mail]
Scored = Sequence[tuple[Label, Verdict]]

# The bundled starter was built from the public corpora, so it would know the answers.
DEFAULT = Config(bayes=BayesSettings(starter=False))
WARM_UP = 500
LEAKING_HEADERS = frozenset(
    ("received", "to", "cc", "date", "message-id", "x-original-date", "x-apparently-to")
)


def ranking(scored: Scored) -> Ranking:
    return Ranking(np.array([bool(label) for label, _ in scored]), np.array([v.log_odds for _, v in scored]))


def roca(scored: Scored) -> str:
    return f"{100 * ranking(scored).area_above_roc():.4f}"


def wrong(scored: Scored, label: Label) -> str:
    errors = [verdict.flagged != label for truth, verdict in scored if truth is label]
    return f"{sum(errors)}/{len(errors)} ({100 * np.mean(errors):.2f}%)"


def errors(scored: Scored) -> str:
    return f"ham flagged {wrong(scored, Label.HAM)}, spam missed {wrong(scored, Label.SPAM)}"


def online(mail: Mail, config: Config = DEFAULT, flip_every: int = 0, users: Sequence[str] = ()) -> Scored:
    """Score each message, then learn it."""
    scored = []
    with Filter.scratch(config) as spam_filter:
        for number, (label, raw) in enumerate(mail, 1):
            reading, user = spam_filter.read(raw), users[number - 1] if users else None
            scored.append((label, spam_filter.score(reading, user)))
            spam_filter.learn(
                reading, label.other if flip_every and number % flip_every == 0 else label, user
            )
    return scored


def headline(corpora: Corpora) -> None:
    for name, mail in corpora.items():
        scored = online(mail)
        ranks, later = ranking(scored), scored[WARM_UP:]
        low, high = interval(100 * ranks.resampled_areas())
        miscalibration = calibration_error(
            np.array([bool(label) for label, _ in later]), np.array([v.probability for _, v in later])
        )
        print(f"{name}: 1-ROCA% {roca(scored)} ({low:.3f} to {high:.3f}), ECE {miscalibration:.4f}")
        print(f"  spam missed at 0.1% and 1%: {ranks.spam_missed(0.001):.2%}, {ranks.spam_missed(0.01):.2%}")
        print(f"  first {WARM_UP}: {errors(scored[:WARM_UP])}\n  after: {errors(later)}")
        print(f"  every 33rd label wrong: {roca(online(mail, flip_every=33))}")


def leaks(corpora: Corpora) -> None:
    without_headers = with_sources(tuple(s for s in DEFAULT.features.sources if s != "headers"))
    for name, mail in corpora.items():
        stripped = [(label, b"".join(replace_headers(raw, LEAKING_HEADERS, []))) for label, raw in mail]
        print(f"{name}: without dates, recipients and routes {roca(online(stripped))}")
        print(f"  without the headers source too {roca(online(stripped, without_headers))}")


def with_sources(sources: tuple[str, ...]) -> Config:
    return replace(DEFAULT, features=FeatureSettings(sources=sources))


def sources(corpora: Corpora) -> None:
    usual = DEFAULT.features.sources
    choices = {f"without {one}": tuple(s for s in usual if s != one) for one in usual if one != "dkim"}
    choices["with embeddings"] = (*usual, "embeddings")
    for title, chosen in {"default": usual, **choices}.items():
        start = time.process_time()
        runs = [online(mail, with_sources(chosen)) for mail in corpora.values()]
        cost = 1000 * (time.process_time() - start) / sum(map(len, runs))
        print(
            title,
            *(f"{roca(run)} (first 200: {roca(run[:200])})" for run in runs),
            f"{cost:.2f} ms",
            sep=" | ",
        )


def shared_site(corpora: Corpora) -> None:
    """Each corpus is one user's mailbox."""
    everything = [(name, one) for name, mail in corpora.items() for one in mail]
    users, mail = zip(*(everything[at] for at in interleaved([name for name, _ in everything])), strict=True)
    print("site plus person", roca(online(list(mail), users=users)))
    print("site alone", roca(online(list(mail))))
    print("person alone", roca([one for own in corpora.values() for one in online(own)]))


def near_copy(raw: bytes, chance: random.Random) -> bytes:
    """Another Message-ID, and every tenth word replaced."""
    head, _, body = raw.partition(b"\n\n")
    head = re.sub(rb"(?im)^message-id:.*", b"Message-ID: <%d@example.net>" % chance.getrandbits(40), head)
    body = re.sub(rb"(?<= )[a-z]+(?= )", lambda word: word[0] if chance.random() > 0.1 else b"other", body)
    return head + b"\n\n" + body + b"\nref %d\n" % chance.getrandbits(30)


def corrections(corpora: Corpora) -> None:
    """A site trained on 1,500 messages; then one user junks missed spam, and another junks good mail."""
    for name, mail in corpora.items():
        chance = random.Random(0)
        with Filter.scratch(DEFAULT) as spam_filter:
            spam_filter.train(mail[:1500])
            ham = [spam_filter.read(raw) for label, raw in mail[1500:] if label is Label.HAM]
            missed = [raw for label, raw in mail[1500:] if label and not spam_filter.score(raw).flagged][:20]
            flagged = [wrong([(Label.HAM, spam_filter.score(one)) for one in ham], Label.HAM)]
            caught = 0
            for raw in missed:
                spam_filter.learn(raw, Label.SPAM, "user", Origin.CORRECTION)
                caught += spam_filter.score(near_copy(raw, chance), "user").flagged
            flagged.append(wrong([(Label.HAM, spam_filter.score(one, "user")) for one in ham], Label.HAM))
            for reading in ham[:1000]:
                spam_filter.learn(reading, Label.SPAM, "vandal", Origin.CORRECTION)
            flagged.append(wrong([(Label.HAM, spam_filter.score(one)) for one in ham], Label.HAM))
        print(f"{name}: near copies caught {caught}/{len(missed)}; ham flagged before {flagged[0]},")
        print(
            f"  for that user after {flagged[1]}, for others after 1,000 good ones were junked {flagged[2]}"
        )


SCENARIOS: dict[str, Callable[[Corpora], None]] = {
    run.__name__.replace("_", "-"): run for run in (headline, leaks, sources, shared_site, corrections)
}


@click.command()
@click.argument("scenario", type=click.Choice(list(SCENARIOS)))
@click.argument("corpora", nargs=-1, required=True, type=click.Path(path_type=Path))
def main(scenario: str, corpora: tuple[Path, ...]) -> None:
    SCENARIOS[scenario](
        {one.name: [(Label(spam), path.read_bytes()) for spam, path in read_index(one)] for one in corpora}
    )


if __name__ == "__main__":
    main()
