"""Fits the estimator under given weights. Features are prepared once, however often it is refitted."""

import inspect
import pkgutil
import sys
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from exporter.core.counts import Floats, Ints
from exporter.core.values import MISSING
from exporter.retrain.request import JobError
from exporter.source.training_rows import TrainingRows

MAX_CATEGORIES = 50  # of one feature; the rarest are pooled


def frame(rows: TrainingRows) -> Any:
    return pd.DataFrame({name: pd.Series(values, dtype=values.dtype) for name, values in rows.features.items()})


def predict(model: Any, rows: TrainingRows) -> Ints:
    """Returns a stored model's predictions for these rows."""
    return np.asarray(model.predict(frame(rows)), dtype=np.int64)


def make_estimator(key: str, factory: str | None, folder: Path) -> Any:
    if factory is None:
        return LogisticRegression(max_iter=1000)
    sys.path.append(str(folder))
    try:
        return pkgutil.resolve_name(factory)()
    except (ImportError, AttributeError) as error:
        raise JobError(f"{key}: cannot load {factory}: {error}; install it, or put it beside the config") from None


def preparation(rows: TrainingRows, categorical: Collection[str]) -> Any:
    texts = [name for name, values in rows.features.items() if values.dtype == object]
    coded = [name for name in categorical if name not in texts]
    numbers = [name for name in rows.features if name not in (*texts, *coded)]
    encoder = OneHotEncoder(
        handle_unknown="infrequent_if_exist", min_frequency=10, max_categories=MAX_CATEGORIES, sparse_output=False
    )
    # Whoever calls the model may write missing text as NaN or as None.
    blanks = [SimpleImputer(missing_values=v, strategy="constant", fill_value=MISSING) for v in (np.nan, None)]
    # The filler also makes floats of codes, so that None and "7" are to the encoder what NaN and 7 are.
    filler = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(filler, StandardScaler()), numbers),
            ("texts", make_pipeline(*(b.set_params(keep_empty_features=True) for b in blanks), encoder), texts),
            ("codes", make_pipeline(clone(filler), clone(encoder)), coded),
        ]
    )


def _steps(estimator: Any) -> list[Any]:
    """A pipeline's steps, with those of a pipeline at its end in place of it."""
    if not isinstance(estimator, Pipeline):
        return [estimator]
    return [*(step for _, step in estimator.steps[:-1]), *_steps(estimator.steps[-1][1])]


def matching_threshold(scores: Floats, weight: Floats, rate: float) -> float:
    """The threshold at which the share of positive predictions is nearest to `rate`."""
    levels, index = np.unique(-scores, return_inverse=True)
    shares = np.cumsum(np.bincount(index, weight)) / weight.sum()
    last = int(np.abs(shares - rate).argmin())
    return -float(levels[last : last + 2].mean())


@dataclass(frozen=True)
class Fit:
    estimator: Any  # the last step
    weights: Floats  # of the training rows
    threshold: float
    predictions: Ints  # on the validation rows


class Learner:
    """It is never shown the holdout."""

    def __init__(
        self,
        key: str,
        estimator: Any,
        training: TrainingRows,
        validation: TrainingRows,
        categorical: Collection[str] = (),
        threshold: float | None = None,
    ) -> None:
        """Without a `threshold`, each fit gets the one that matches the live model's selection rate."""
        self.training, self.validation, self._threshold = training, validation, threshold
        *before, self._last = _steps(estimator)
        self._about = f"{key}: {type(self._last).__name__}"
        if not hasattr(self._last, "fit"):
            raise JobError(f"{self._about} is no scikit-learn classifier")
        parameters = inspect.signature(self._last.fit).parameters.values()
        if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
            raise JobError(f"{self._about} takes no sample_weight, so it cannot be reweighted; choose another")
        if not isinstance(estimator, Pipeline):
            before = [preparation(training, categorical)]
        self._prepare = make_pipeline(*before or ["passthrough"])
        self._training = self._prepare.fit_transform(frame(training), training.label)
        self._validation = frame(validation)
        self._validation = self._prepare.transform(self._validation) if before else self._validation

    def fit(self, weights: Floats) -> Fit:
        training, validation = self.training, self.validation
        combined = weights * training.weight
        estimator = self._fitted(combined / combined.mean())
        scores = getattr(estimator, self._method(estimator))(self._validation)
        scores = scores[:, 1] if scores.ndim == 2 else scores
        threshold = self._threshold
        if threshold is None:
            rate = float(np.average(validation.prediction, weights=validation.weight))
            threshold = matching_threshold(scores, validation.weight, rate)
        return Fit(estimator, weights, threshold, (scores >= threshold).astype(np.int64))

    def model(self, fit: Fit) -> Any:
        """It predicts 1 or 0 from raw columns, and holds nothing but scikit-learn's classes and the user's."""
        pipeline = Pipeline([*self._prepare.steps, ("classifier", fit.estimator)])
        return FixedThresholdClassifier(pipeline, threshold=fit.threshold, response_method=self._method(fit.estimator))

    def _fitted(self, weights: Floats) -> Any:
        with warnings.catch_warnings():
            # CalibratedClassifierCV only warns of it, and then the weights change nobody's rank.
            warnings.filterwarnings("error", ".* does not appear to accept sample_weight", UserWarning)
            try:
                return clone(self._last).fit(self._training, self.training.label, sample_weight=weights)
            except UserWarning:
                raise JobError(
                    f"{self._about} cannot pass sample_weight on to what it wraps; wrap a pipeline's last step alone"
                ) from None

    def _method(self, fitted: Any) -> str:
        """A StackingClassifier has neither until it is fitted."""
        for name in ("predict_proba", "decision_function"):
            if hasattr(fitted, name):
                return name
        raise JobError(f"{self._about} has neither predict_proba nor decision_function; choose another")
