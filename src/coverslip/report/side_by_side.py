"""Several labels of one cohort, such as a pathologist's and one from RNA, beside each other."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from coverslip.report.findings import Findings
from coverslip.report.gallery import COLOURS, GUIDE, Gallery, short
from coverslip.stats.raters import agreement_of_two
from coverslip.store.folder import OutputFolder, file_name


def _draw(figure: Figure, findings: list[Findings], pairs: list[str]) -> None:
    splits = list(findings[0].best.scores)
    panels = figure.subplots(1, len(splits), sharex=True, sharey=True, squeeze=False)[0]
    shifts, marks = np.linspace(-0.25, 0.25, 2 * len(findings) + 1)[1::2] * 1.5, {}
    for axes, split in zip(panels, splits, strict=True):
        for found, shift, colour in zip(findings, shifts, COLOURS, strict=False):
            for validation in filter(lambda own: split in own.scores, found.validations):
                scores, y = validation.scores[split], pairs.index(validation.name) + shift
                folds = scores.by_fold if split == "cv" else np.empty(0)
                axes.scatter(folds, [y] * len(folds), 14, colour, alpha=0.4, linewidths=0)
                axes.hlines(y, scores.main.ci_low, scores.main.ci_high, colour, linewidth=1)
                (marks[found.target.name],) = axes.plot(scores.main.value, y, "s", color=colour)
        axes.axvline(0.5, **GUIDE)
        axes.set_title(findings[0].design(split).removeprefix("the "), loc="left", size=10)
        axes.set(xlabel="AUROC")
    panels[0].set_yticks(range(len(pairs)), list(map(short, pairs)))
    panels[0].set(ylim=(len(pairs) - 0.5, -0.5))
    figure.legend(marks.values(), list(map(short, marks)), loc="outside upper center", ncols=4)


def _agreement(one: Findings, other: Findings) -> dict[str, Any] | None:
    """Among the patients who have just one value of each."""
    sides = []
    for target in (one.target, other.target):
        shares = (target.units["label"] == target.positive).groupby(target.patients).mean()
        sides.append(shares[shares.isin([0, 1])])
    first, second = sides[0].align(sides[1], "inner")
    if not one.target.positive or not other.target.positive or len(first) < 2:
        return None
    return {"targets": (one.target, other.target)} | agreement_of_two(
        first.to_numpy(), second.to_numpy(), 0
    )


def side_by_side(
    findings: list[Findings], out: OutputFolder, formats: Iterable[str]
) -> list[dict[str, Any]]:
    """A section for each cohort that has several targets of classes."""
    sections = []
    for cohort in dict.fromkeys(found.target.cohort for found in findings):
        own = [f for f in findings if f.target.cohort == cohort and f.target.classes][
            : len(COLOURS)
        ]
        if len(own) < 2:
            continue
        pairs = list(dict.fromkeys(v.name for found in own for v in found.validations))
        gallery = Gallery(out, file_name(cohort), formats)
        with gallery.figure("side-by-side", 10, 1.3 + 0.22 * len(pairs) * len(own)) as figure:
            _draw(figure, own, pairs)
        agreements = list(filter(None, (_agreement(*two) for two in combinations(own, 2))))
        where = f" in {cohort}" * bool(own[0].target.by)
        sections.append({"where": where, "agreements": agreements, "charts": gallery.pictures})
    return sections
