"""Cox models for a paper: ratios, their tests, and the checks that a reviewer asks for."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from coverslip.stats.cox import CoxFit, Stratified, fit_cox
from coverslip.stats.metrics import Z
from coverslip.stats.survival import concordant_pairs, kaplan_meier

SEPARATED, REDUNDANT = "separation: no finite estimate", "no variation of its own"
_ENDLESS = 30  # a standard error, for one SD of a column, that only a runaway estimate has


@dataclass(frozen=True)
class Sample:
    time: np.ndarray
    event: np.ndarray
    strata: np.ndarray
    efron: bool = True

    def __getitem__(self, rows: np.ndarray) -> "Sample":
        return replace(self, time=self.time[rows], event=self.event[rows], strata=self.strata[rows])


class Hazards:
    """One model. A column that adds nothing to those before it is left out of the fit."""

    def __init__(self, x: np.ndarray, sample: Sample) -> None:
        self._sample, self._spread = sample, np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
        self._likelihood = Stratified(sample.time, sample.event, sample.strata, efron=sample.efron)
        x = (x - x.mean(axis=0)) / self._spread
        information = self._likelihood.derivatives(x, np.zeros(x.shape[1]))[1]
        self.used: list[int] = []
        for column in range(x.shape[1]):
            tried = [*self.used, column]
            if np.linalg.eigvalsh(information[np.ix_(tried, tried)])[0] > 1e-7:
                self.used = tried
        self._x = x[:, self.used]
        self.fit: CoxFit = fit_cox(self._x, self._likelihood)

    def ratios(self) -> pd.DataFrame:
        """For one unit of each column."""
        table = pd.DataFrame({"coef": self.fit.beta, "se": self.fit.errors}, self.used)
        endless = ~(table["se"] < _ENDLESS)
        table = (
            table.mask(endless, axis=0).reindex(range(len(self._spread))).div(self._spread, axis=0)
        )
        coef, error = table["coef"], table["se"]
        flags = endless.map({True: SEPARATED, False: ""}).reindex(table.index).fillna(REDUNDANT)
        with np.errstate(over="ignore"):
            limits = {
                "hr": np.exp(coef),
                "ci_low": np.exp(coef - Z * error),
                "ci_high": np.exp(coef + Z * error),
            }
        return table.assign(**limits, p=2 * ndtr(-abs(coef / error)), flag=flags)

    def proportionality(self) -> pd.Series:
        """For each column, the score test that its effect is constant in time.

        That is Grambsch and Therneau's, on the Kaplan-Meier scale of time.
        """
        time, event = self._sample.time, self._sample.event
        when = 1 - kaplan_meier(time, event).before(time)
        when -= when[event].mean()
        (_, plain), (score, crossed), (_, changing) = (
            self._likelihood.derivatives(self._x, self.fit.beta, when**power) for power in range(3)
        )
        variance = np.diag(changing - crossed @ np.linalg.pinv(plain) @ crossed)
        return pd.Series(chdtrc(1, score**2 / np.maximum(variance, 1e-12)), self.used)

    def concordance(self) -> float:
        """Within the strata, on the patients that it was fitted to."""
        risk, sample = self._x @ self.fit.beta, self._sample
        each = (
            concordant_pairs(
                sample.time[rows], sample.event[rows], risk[rows], np.ones((1, rows.sum()))
            )
            for rows in (sample.strata == name for name in np.unique(sample.strata))
        )
        right, comparable = np.sum(list(each), axis=0)[:, 0]
        return float(right / comparable) if comparable else np.nan

    def gain_over(self, smaller: "Hazards") -> float:
        """The p of the likelihood-ratio test."""
        added, gain = (
            len(self.used) - len(smaller.used),
            self.fit.log_likelihood - smaller.fit.log_likelihood,
        )
        return float(chdtrc(added, max(2 * gain, 0))) if added > 0 else np.nan
