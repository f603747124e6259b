"""The layer study's figure."""

from pathlib import Path

from matplotlib.figure import Figure

from wavlm2audio.evaluation.measures import MEASURES
from wavlm2audio.evaluation.results import Results
from wavlm2audio.storage import writing

_FAMILIES = {
    "last": "Last N, learned fusion",
    "average": "Last N, plain average",
    "layer": "One layer",
}


def plot_layers(results: Results, path: Path) -> None:
    """Quality against the lowest layer that a model reads, and the fusion weights learned."""
    weights: dict[str, dict[int, float]] = results.about["fusion_weights"]
    measures = results.options.measures
    shown = [name for name in measures if name in ("pesq", "stoi")] or list(measures[:2])
    figure = Figure(figsize=(4.2 * (len(shown) + 1), 3.6), layout="constrained")
    *charts, fusion = figure.subplots(1, len(shown) + 1)
    for chart, measure in zip(charts, shown, strict=True):
        for colour, (family, label) in enumerate(_FAMILIES.items()):
            means = {
                min(weights[s]): results.summary(s, measure)
                for s in results.systems
                if s.startswith(family)
            }
            points = sorted(
                (layer, m.value, *(m.interval or (m.value,) * 2))
                for layer, m in means.items()
                if m.count
            )
            if points:
                layers, values, lows, highs = zip(*points, strict=True)
                chart.plot(layers, values, "o-", color=f"C{colour}", label=label)
                chart.vlines(layers, lows, highs, color=f"C{colour}", alpha=0.5)
        chart.set(xlabel="Lowest layer read", ylabel=MEASURES[measure].label)
    for name, learned in weights.items():
        if name.startswith("last") and len(learned) > 1:
            fusion.plot(list(learned), list(learned.values()), "o-", label=f"N = {len(learned)}")
    fusion.set(xlabel="Layer", ylabel="Learned weight", ylim=(0, 1))
    for chart in (charts[0], fusion):
        if chart.get_legend_handles_labels()[0]:
            chart.legend(frameon=False)
    with writing.atomic(path) as scratch:
        figure.savefig(scratch, format="png", dpi=100)
