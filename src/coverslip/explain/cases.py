"""A prediction in words, and how far off it was."""

from typing import Any

import numpy as np
import pandas as pd

from coverslip.learn.predictor import Card


def _in_words(row: dict[str, Any], card: Card) -> tuple[str, str]:
    if card.kind == "survival":
        known = pd.notna(row["event"])
        truth = f"{'event' if row['event'] else 'censored'} at {row['time']:g}" if known else ""
        return truth, f"predicted {row['risk_group']} risk"
    known = pd.notna(row["label"])
    if not card.classes:
        return f"measured {row['label']:g}" if known else "", f"predicted {row['predicted']:.3g}"
    shown = card.positive or row["predicted"]
    call = f"predicted {row['predicted']} (probability of {shown}: {row[f'prob_{shown}']:.2f})"
    return f"labelled {row['label']}" if known else "", call


def _errors(rows: pd.DataFrame, card: Card) -> pd.Series:
    if card.kind == "survival":
        risk = rows.groupby("fold", dropna=False)["risk"].rank(pct=True)
        gap = risk - rows["time"].astype(float).rank(pct=True, ascending=False)
        # A censored patient can only show that a high risk was wrong.
        return gap.abs().where(rows["event"].fillna(0) == 1, gap.clip(lower=0))
    if not card.classes:
        return (rows["label"].astype(float) - rows["predicted"]).abs()
    chances = rows[[f"prob_{name}" for name in card.classes]].to_numpy()
    own = chances[np.arange(len(rows)), pd.Index(card.classes).get_indexer(rows["label"])]
    return (rows["wrong"] + 1 - own).where(rows["label"].notna())


def described(predictions: pd.DataFrame, card: Card) -> pd.DataFrame:
    """The first repeat's rows, with truth, call, wrong and error."""
    rows = predictions[predictions["repeat"] == 0].reset_index(drop=True)
    rows[["truth", "call"]] = [_in_words(row, card) for row in rows.to_dict("records")]
    rows["wrong"] = bool(card.classes) and rows["label"].notna() & (
        rows["label"] != rows["predicted"]
    )
    return rows.assign(error=_errors(rows, card).fillna(0))
