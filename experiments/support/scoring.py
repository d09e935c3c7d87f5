"""Scoring predictors on a corpus whose rows are not independent: each network gives a whole grid of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

NETWORK = ["architecture", "seed"]


class Estimate(NamedTuple):
    value: float
    low: float  # to `high`: the 95% interval
    high: float


class NetworkBootstrap:
    """Resamples whole networks, within each architecture. The table needs the columns of `NETWORK`."""

    def __init__(self, table: pd.DataFrame, draws: int = 2000, seed: int = 0) -> None:
        networks = table.groupby(NETWORK)
        self.rows = list(networks.indices.values())
        architectures = np.array([architecture for architecture, _ in networks.indices])
        random = np.random.default_rng(seed)
        self.weights = np.ones((1 + draws, len(self.rows)))  # the first row is the table as it is
        for architecture in np.unique(architectures):
            own = architectures == architecture
            # Drawing one fewer than there are keeps the variance unbiased when they are few (Rao and Wu).
            count, drawn = own.sum(), max(1, own.sum() - 1)
            self.weights[1:, own] = random.multinomial(drawn, np.full(count, 1 / count), draws) * count / drawn

    def share(self, hits: pd.Series, among: pd.Series) -> Estimate:
        top, bottom = ([flags.to_numpy()[rows].sum() for rows in self.rows] for flags in (hits & among, among))
        return _estimate(self.weights @ top, self.weights @ bottom)

    def auc(self, score: pd.Series, outcome: pd.Series) -> Estimate:
        """The chance that a row with the outcome scores above one without. An undefined score ranks lowest."""
        scores, truth = score.fillna(-np.inf).to_numpy(), outcome.to_numpy()
        good, bad = ([np.sort(scores[rows][truth[rows] == side]) for rows in self.rows] for side in (True, False))
        wins = [[(b.searchsorted(g, "left") + b.searchsorted(g, "right")).sum() / 2 for b in bad] for g in good]
        pairs = (self.weights @ list(map(len, good))) * (self.weights @ list(map(len, bad)))
        return _estimate(((self.weights @ wins) * self.weights).sum(1), pairs)


def held_out_scores(table: pd.DataFrame, features: pd.DataFrame, outcome: pd.Series) -> pd.Series:
    """Each row's probability of `outcome`, by a logistic regression that saw neither its architecture nor its seed."""
    scores = pd.Series(np.nan, table.index)
    for (architecture, seed), rows in table.groupby(NETWORK).groups.items():
        others = (table["architecture"] != architecture) & (table["seed"] != seed)
        if outcome[others].nunique() == 2:
            model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
            scores[rows] = model.fit(features[others], outcome[others]).predict_proba(features.loc[rows])[:, 1]
    return scores


def _estimate(top: np.ndarray, bottom: np.ndarray) -> Estimate:
    if bottom[0] == 0:
        return Estimate(np.nan, np.nan, np.nan)
    ratios = top[bottom > 0] / bottom[bottom > 0]
    return Estimate(ratios[0], *np.percentile(ratios, [2.5, 97.5]))
