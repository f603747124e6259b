"""The means as a table for a paper or a README: a row for each system, with the best in bold."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from wavlm2audio.errors import InputError
from wavlm2audio.storage import writing

if TYPE_CHECKING:
    from wavlm2audio.evaluation.results import Results

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a row's end, they would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class _Markdown:
    arrows = "↓", "↑"
    bold = "**{}**"

    def text(self, plain: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(plain.split()))

    def table(self, header: list[str], rows: list[list[str]], caption: str) -> list[str]:
        lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
        return [*(f"| {' | '.join(cells)} |" for cells in lines), "", caption]


class _Latex(_Markdown):
    arrows = r"$\downarrow$", r"$\uparrow$"
    bold = r"\textbf{{{}}}"

    def text(self, plain: str) -> str:
        return " ".join(plain.split()).translate(str.maketrans(_LATEX))

    def table(self, header: list[str], rows: list[list[str]], caption: str) -> list[str]:
        head, *body = (" & ".join(cells) + r" \\" for cells in (header, *rows))
        return [
            f"% It needs the booktabs package. {caption}",
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"),
        ]


_STYLES = {".md": _Markdown(), ".tex": _Latex()}


def check_name(path: Path) -> None:
    if path.suffix.lower() not in _STYLES:
        raise InputError(f"The table's name must end in .md or .tex, and {path} does not.")


def write(path: Path, results: "Results") -> None:
    check_name(path)
    style, systems = _STYLES[path.suffix.lower()], results.systems
    header, rows, counts = ["System"], [[style.text(system)] for system in systems], set()
    for name, measure in results.measures.items():
        higher = measure.better == "higher"
        header.append(f"{style.text(measure.label)} {style.arrows[higher]}")
        means = [results.summary(system, name) for system in systems]
        shown = ["-" if m.value is None else f"{m.value:.{measure.digits}f}" for m in means]
        ranked = means[0].count and len(systems) > 1 and name != "dnsmos_reference"
        best = (max if higher else min)(shown, key=float) if ranked else None
        for row, mean, value in zip(rows, means, shown, strict=True):
            cell = style.bold.format(value) if value == best else value
            row.append(cell + mean.interval_text(measure.digits))
        counts.add(means[0].count)
    for row, system in zip(rows, systems, strict=True):
        row.append(str(results.failures(system).total()))
    used = " to ".join(map(str, sorted({min(counts), max(counts)})))
    caption = (
        f"Means and 95% bootstrap intervals over the {used} of {results.clip_count} clips on "
        "which every system has a score."
    )
    writing.write_text(path, "\n".join(style.table([*header, "Failures"], rows, caption)) + "\n")
