"""Scores over a set of clips: means, intervals and files."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wavlm2audio import __version__
from wavlm2audio.corpus import tables
from wavlm2audio.evaluation import paper_tables
from wavlm2audio.evaluation.measures import ClipScores, Measure, Options, chosen
from wavlm2audio.storage import writing


@dataclass(frozen=True)
class Mean:
    """With a 95% percentile bootstrap interval over clips, where there are two or more."""

    value: float | None
    interval: tuple[float, float] | None
    count: int

    @classmethod
    def of(cls, statistic: Callable[[Any], float], count: int) -> "Mean":
        """`statistic` takes the numbers of some clips."""
        clips = np.arange(count)
        if count < 2:
            return cls(statistic(clips) if count else None, None, count)
        from scipy.stats import bootstrap

        how: dict[str, Any] = {"method": "percentile", "rng": np.random.default_rng(0)}
        drawn = bootstrap([clips], statistic, n_resamples=2000, batch=100, vectorized=False, **how)
        low, high = map(float, drawn.confidence_interval)
        return cls(statistic(clips), (low, high), count)

    def interval_text(self, digits: int) -> str:
        return " [{:.{d}f}, {:.{d}f}]".format(*self.interval, d=digits) if self.interval else ""

    def text(self, digits: int, sign: str = "") -> str:
        if self.value is None:
            return "- (n=0)"
        return f"{self.value:{sign}.{digits}f}{self.interval_text(digits)} (n={self.count})"


@dataclass(frozen=True)
class Results:
    options: Options
    systems: list[str]
    clips: list[ClipScores]
    unpaired: list[Path] = field(default_factory=list)
    about: dict[str, Any] = field(default_factory=dict)
    _summaries: dict[tuple[str, str], Mean] = field(default_factory=dict, repr=False, compare=False)

    @property
    def mean(self) -> dict[str, float | None]:
        """Of the first system."""
        return {name: self.summary(self.systems[0], name).value for name in self.options.measures}

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(clip.error for clip in self.clips if clip.error))

    @cached_property
    def measures(self) -> dict[str, Measure]:
        return chosen(self.options)

    def failures(self, system: str) -> Counter[str]:
        """How many of its outputs failed, for each reason."""
        return Counter(c.failure for c in self.clips if c.system == system and c.failure)

    def _pooled(self, system: str, measure: str) -> tuple[Callable[[Any], float], int]:
        """Over the clips on which every system has a value."""
        scored = [clip for clip in self.clips if clip.values[measure] is not None]
        systems = Counter(clip.clip for clip in scored)
        own = [c for c in scored if c.system == system and systems[c.clip] == len(self.systems)]
        values = np.array([clip.values[measure] for clip in own])
        companions = np.array([clip.companions.get(measure, 1) for clip in own])
        return lambda at: self.measures[measure].pool(values[at], companions[at]), len(own)

    def summary(self, system: str, measure: str) -> Mean:
        if (system, measure) not in self._summaries:
            self._summaries[system, measure] = Mean.of(*self._pooled(system, measure))
        return self._summaries[system, measure]

    def difference(self, system: str, measure: str) -> Mean:
        """From the first system, clip by clip."""
        (first, count), (other, _) = (self._pooled(s, measure) for s in (self.systems[0], system))
        return Mean.of(lambda at: other(at) - first(at), count)

    def table(self) -> list[list[str]]:
        """A header, then a row for each measure, and one for any failures."""
        first, *others = self.systems
        rows = [
            ["Mean [95% interval]", *self.systems, *(f"{name} minus {first}" for name in others)]
        ]
        for name, measure in self.measures.items():
            means = [self.summary(system, name).text(measure.digits) for system in self.systems]
            changes = [self.difference(system, name).text(measure.digits, "+") for system in others]
            rows.append([f"{measure.label}, {measure.better} is better", *means, *changes])
        if any(failed := list(map(self.failures, self.systems))):
            cells = (", ".join(f"{n} {why}" for why, n in f.most_common()) or "0" for f in failed)
            rows.append([f"Failures, of {self.clip_count} clips", *cells, *[""] * len(others)])
        return rows

    @property
    def clip_count(self) -> int:
        return len({clip.clip for clip in self.clips})

    def notes(self) -> list[str]:
        measures, notes = set(self.options.measures), []
        if measures & {"f0_rmse", "f0_corr", "vuv_f1"}:
            notes.append(f"Pitch: CREPE {self.options.crepe}, every 10 ms.")
        if measures & {"cer", "wer"}:
            against = "the given text" if self.options.has_text else "its own of the reference"
            notes.append(f"Transcripts: {self.options.whisper}, against {against}.")
        if any(clip.failure for clip in self.clips):
            notes.append("The means leave out every clip on which any system failed.")
        once = dict.fromkeys((c.clip, blank) for c in self.clips for blank in c.blanks.items())
        blanks = Counter(blank for _, blank in once)
        notes += [f"No {name} for {count} clip(s): {why}." for (name, why), count in blanks.items()]
        return notes + [f"Unpaired: {path}" for path in self.unpaired]

    def write_table(self, path: Path | str) -> None:
        """As Markdown or LaTeX, by the name's suffix."""
        paper_tables.write(Path(path), self)

    def _about(self, system: str) -> dict[str, Any]:
        means = {name: self.summary(system, name) for name in self.options.measures}
        about: dict[str, Any] = {
            "failures": self.failures(system),
            "mean": {name: mean.value for name, mean in means.items()},
            "interval": {name: mean.interval for name, mean in means.items()},
            "count": {name: mean.count for name, mean in means.items()},
        }
        if system == self.systems[0]:
            return about
        return about | {
            "difference": {name: asdict(self.difference(system, name)) for name in means}
        }

    def write_json(self, path: Path | str) -> None:
        systems = {system: self._about(system) for system in self.systems}
        document = {
            "settings": {"version": __version__, **asdict(self.options), **self.about},
            **systems[self.systems[0]],
            "systems": systems,
            "unpaired": self.unpaired,
            "clips": [
                {
                    "clip": c.clip,
                    "system": c.system,
                    **c.values,
                    "blanks": c.blanks,
                    "error": c.error,
                    "failure": c.failure,
                }
                for c in self.clips
            ],
        }
        writing.write_text(
            Path(path), json.dumps(document, indent=2, default=str, allow_nan=False) + "\n"
        )

    def write_csv(self, path: Path | str) -> None:
        def row(clip: ClipScores) -> dict[str, object]:
            blanks = "; ".join(f"{name}: {why}" for name, why in clip.blanks.items())
            notes = clip.error or clip.failure or blanks
            return {"clip": clip.clip, "system": clip.system, **clip.values, "notes": notes}

        columns = ["clip", "system", *self.options.measures, "notes"]
        tables.write(Path(path), columns, map(row, self.clips), ",")
