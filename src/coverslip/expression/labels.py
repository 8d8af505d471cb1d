"""The groups and scores beside a pathologist's label."""

import numpy as np
import pandas as pd

from coverslip.cohort.targets import plainly_positive
from coverslip.errors import CoverslipError, some
from coverslip.ledger import Ledger
from coverslip.stats.comparisons import holm
from coverslip.stats.raters import agreement_of_two


def read_label(
    values: pd.Series, name: str, positive: str | None, table_name: str, ledger: Ledger
) -> tuple[pd.Series, tuple[str, str]]:
    """By sample, whether it is present; and the words for absent and present."""
    classes = sorted(set().union(*values))
    present = plainly_positive(classes, positive) if len(classes) == 2 else None
    if not present or (positive and present.casefold() != positive.casefold()):
        raise CoverslipError(
            f"{table_name}: {name!r} holds {some(map(repr, classes)) or 'nothing'}. It needs two "
            "classes, and --positive for the one that goes with high scores."
        )
    for sample in values.index[values.map(len) > 1]:
        ledger.exclude(sample, "label", f"scored, but not compared: its rows differ in {name!r}")
    ledger.rule(f"{name} {present!r} is set against the high group.")
    classes.remove(present)
    return values[values.map(len) == 1].map(lambda own: own[0] == present), (classes[0], present)


def concordance(labelled: pd.DataFrame, seed: int) -> pd.DataFrame:
    """`labelled` has cohort, group and present. A row for each cohort, and for several together."""
    parts = dict(list(labelled.groupby("cohort")))
    parts |= {"all": labelled} if len(parts) > 1 else {}
    names = {"neither": "absent_low", "second_only": "absent_high"}
    names |= {"first_only": "present_low", "both": "present_high"}
    return pd.DataFrame(
        {"cohort": name}
        | agreement_of_two(own["present"].to_numpy(), (own["group"] == "high").to_numpy(), seed)
        for name, own in parts.items()
    ).rename(columns=names)


def welch_tests(labelled: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    from scipy.stats import ttest_ind

    tables = []
    for name, own in labelled.groupby("cohort"):
        present, absent = (scores.loc[own.index[own["present"] == v]] for v in (True, False))
        if min(len(present), len(absent)) > 1:
            test = ttest_ind(present, absent, equal_var=False)
            limits, p_holm = test.confidence_interval(), np.full(scores.shape[1], np.nan)
            p_holm[np.isfinite(test.pvalue)] = holm(test.pvalue[np.isfinite(test.pvalue)])
            columns = {"cohort": name, "gene_set": scores.columns}
            columns |= {"present": len(present), "absent": len(absent)}
            columns |= {"difference": (present.mean() - absent.mean()).to_numpy()}
            columns |= {"ci_low": limits.low, "ci_high": limits.high, "t": test.statistic}
            tables.append(pd.DataFrame(columns | {"p": test.pvalue, "p_holm": p_holm}))
    return pd.concat(tables, ignore_index=True).dropna() if tables else pd.DataFrame()
