"""Settings for what is read from a message, how it is scored, and where lessons are kept."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from milterd.config.schema import setting

Source = Literal[
    "words", "pairs", "subject", "headers", "links", "rules", "dkim", "senders", "tfidf", "embeddings"
]
Method = Literal["default", "textbook"]


@dataclass(frozen=True)
class StoreSettings:
    path: Path | None = setting(None, "The SQLite file. Left out: `counts.db` beside the configuration.")
    url: str | None = setting(None, "A `postgresql://` URL, in place of `path`, for several MX hosts.")
    keep_days: int = setting(365, "Days that a lesson is kept. Corrections stay 3 times as long.", at_least=1)
    max_lessons: int = setting(
        100_000, "With more lessons, the oldest are removed. Corrections go last.", at_least=10
    )
    max_megabytes: int = setting(
        180,
        "If the lessons take more room than this, the oldest are removed. Lessons from 0.1.0 do not count.",
        at_least=1,
    )
    personal_memory_mb: int = setting(256, "Megabytes for the users' own models, in each worker.", at_least=1)

    def __post_init__(self) -> None:
        if self.path and self.url:
            raise ValueError("set path or url, not both")
        if self.url and not self.url.startswith(("postgresql://", "postgres://")):
            raise ValueError("url must start with postgresql://")


@dataclass(frozen=True)
class FeatureSettings:
    sources: tuple[Source, ...] = setting(
        ("words", "pairs", "subject", "headers", "links", "rules", "dkim", "senders", "tfidf"),
        "Where features come from.",
    )
    embedding_model: str = setting(
        "Xenova/all-MiniLM-L6-v2", "For `embeddings`: a model's name on Hugging Face."
    )
    embedding_folder: Path | None = setting(None, "For `embeddings`: a folder that holds the model.")

    def __post_init__(self) -> None:
        if not self.sources:
            raise ValueError("sources is empty, so there would be nothing to score")


@dataclass(frozen=True)
class BayesSettings:
    method: Method = setting("default", "`textbook` counts each message once and does not calibrate.")
    smoothing: float | None = setting(
        None, "What is added to every count. Left out: 1 for `textbook`, else 0.3.", at_least=0, at_most=1000
    )
    starter: bool = setting(True, "`false` scores without the starter model, from the site's own mail alone.")
    threshold: float = setting(0.9, "Mail above this probability is flagged.", at_least=0.5, at_most=1)
    flag: bool = setting(True, "`false` runs beside another filter: its `X-Spam-Flag` stays and we add none.")

    def __post_init__(self) -> None:
        if self.smoothing == 0 and self.method == "default":
            raise ValueError('smoothing = 0 needs method = "textbook"')
