"""Scores over a set of clips: means, intervals and files."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wavlm2audio import __version__
from wavlm2audio.corpus import tables
from wavlm2audio.evaluation.measures import MEASURES, ClipScores, Options
from wavlm2audio.storage import writing


@dataclass(frozen=True)
class Mean:
    """With a 95% percentile bootstrap interval over clips, where there are two or more."""

    value: float | None
    interval: tuple[float, float] | None
    count: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Mean":
        if len(values) < 2:
            return cls(values[0] if values else None, None, len(values))
        from scipy.stats import bootstrap

        random, method = np.random.default_rng(0), "percentile"
        drawn = bootstrap([values], np.mean, n_resamples=2000, batch=100, method=method, rng=random)
        low, high = map(float, drawn.confidence_interval)
        return cls(float(np.mean(values)), (low, high), len(values))

    def text(self, digits: int, sign: str = "") -> str:
        if self.value is None:
            return "- (n=0)"
        interval = " [{:.{d}f}, {:.{d}f}]".format(*self.interval, d=digits) if self.interval else ""
        return f"{self.value:{sign}.{digits}f}{interval} (n={self.count})"


@dataclass(frozen=True)
class Results:
    options: Options
    systems: list[str]
    clips: list[ClipScores]
    unpaired: list[Path] = field(default_factory=list)
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def mean(self) -> dict[str, float | None]:
        """Of the first system."""
        return {name: self.summary(self.systems[0], name).value for name in self.options.measures}

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(clip.error for clip in self.clips if clip.error))

    def _values(self, system: str, measure: str) -> dict[str, float]:
        values = {clip.clip: clip.values[measure] for clip in self.clips if clip.system == system}
        return {name: value for name, value in values.items() if value is not None}

    def summary(self, system: str, measure: str) -> Mean:
        return Mean.of(list(self._values(system, measure).values()))

    def difference(self, system: str, measure: str) -> Mean:
        """From the first system, clip by clip."""
        first, other = self._values(self.systems[0], measure), self._values(system, measure)
        return Mean.of([other[name] - value for name, value in first.items() if name in other])

    def table(self) -> list[list[str]]:
        """A header, then a row for each measure."""
        first, *others = self.systems
        rows = [
            ["Mean [95% interval]", *self.systems, *(f"{name} minus {first}" for name in others)]
        ]
        for name in self.options.measures:
            measure = MEASURES[name]
            means = [self.summary(system, name).text(measure.digits) for system in self.systems]
            changes = [self.difference(system, name).text(measure.digits, "+") for system in others]
            rows.append([f"{measure.label}, {measure.better} is better", *means, *changes])
        return rows

    def notes(self) -> list[str]:
        measures, notes = set(self.options.measures), []
        if measures & {"f0_rmse", "f0_corr", "vuv_f1"}:
            notes.append(f"Pitch: CREPE {self.options.crepe}, every 10 ms.")
        if "cer" in measures:
            notes.append(f"Transcripts: {self.options.whisper}.")
        blanks = Counter(blank for clip in self.clips for blank in clip.blanks.items())
        notes += [f"No {name} for {count} clip(s): {why}." for (name, why), count in blanks.items()]
        return notes + [f"Unpaired: {path}" for path in self.unpaired]

    def _about(self, system: str) -> dict[str, Any]:
        means = {name: self.summary(system, name) for name in self.options.measures}
        about = {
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
                }
                for c in self.clips
            ],
        }
        writing.write_text(
            Path(path), json.dumps(document, indent=2, default=str, allow_nan=False) + "\n"
        )

    def write_csv(self, path: Path | str) -> None:
        def row(clip: ClipScores) -> dict[str, object]:
            notes = clip.error or "; ".join(f"{name}: {why}" for name, why in clip.blanks.items())
            return {"clip": clip.clip, "system": clip.system, **clip.values, "notes": notes}

        columns = ["clip", "system", *self.options.measures, "notes"]
        tables.write(Path(path), columns, map(row, self.clips), ",")
