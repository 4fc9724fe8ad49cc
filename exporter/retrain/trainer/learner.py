"""Fits the estimator under given sample weights. The features are preprocessed once, however often it is refitted."""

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


@dataclass(frozen=True)
class Fit:
    """A fit is the estimator as it was trained under one set of weights, with its decision threshold."""

    estimator: Any  # the last step
    weights: Floats  # of the training rows
    threshold: float
    predictions: Ints  # on the validation rows


class Learner:
    """A learner fits an estimator to the training rows, and sets its threshold on the validation rows.

    It is never shown the holdout.
    """

    def __init__(
        self,
        key: str,
        estimator: Any,
        training: TrainingRows,
        validation: TrainingRows,
        categorical: Collection[str] = (),
        threshold: float | None = None,
    ) -> None:
        """Preprocesses the rows. Without a `threshold`, each fit matches the live model's selection rate."""
        self.training = training
        self.validation = validation
        self._threshold = threshold
        *transformers, self._classifier = _steps(estimator)
        self._error_prefix = f"{key}: {type(self._classifier).__name__}"
        if not hasattr(self._classifier, "fit"):
            raise JobError(f"{self._error_prefix} is no scikit-learn classifier")
        parameters = inspect.signature(self._classifier.fit).parameters.values()
        if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters):
            raise JobError(f"{self._error_prefix} takes no sample_weight, so it cannot be reweighted; choose another")
        if not isinstance(estimator, Pipeline):
            transformers = [default_preprocessing(training, categorical)]
        self._preprocessing = make_pipeline(*(transformers or ["passthrough"]))
        self._training_inputs = self._preprocessing.fit_transform(feature_frame(training), training.label)
        self._validation_inputs = feature_frame(validation)
        if transformers:
            self._validation_inputs = self._preprocessing.transform(self._validation_inputs)

    def fit(self, weights: Floats) -> Fit:
        """Returns the fit under these weights, which are multiplied by the training rows' own."""
        training, validation = self.training, self.validation
        combined = weights * training.weight
        estimator = self._fitted(combined / combined.mean())
        scores = getattr(estimator, self._response_method(estimator))(self._validation_inputs)
        if scores.ndim == 2:
            scores = scores[:, 1]  # the probability of the positive class
        threshold = self._threshold
        if threshold is None:
            rate = float(np.average(validation.prediction, weights=validation.weight))
            threshold = _matching_threshold(scores, validation.weight, rate)
        return Fit(estimator, weights, threshold, (scores >= threshold).astype(np.int64))

    def model(self, fit: Fit) -> Any:
        """Returns the model to store, which predicts 1 or 0 from raw columns.

        It holds nothing but scikit-learn's classes and the user's.
        """
        pipeline = Pipeline([*self._preprocessing.steps, ("classifier", fit.estimator)])
        method = self._response_method(fit.estimator)
        return FixedThresholdClassifier(pipeline, threshold=fit.threshold, response_method=method)

    def _fitted(self, weights: Floats) -> Any:
        """Returns a copy of the classifier, fitted with these sample weights."""
        with warnings.catch_warnings():
            # CalibratedClassifierCV only warns when it drops the weights, and then they change nobody's rank.
            warnings.filterwarnings("error", ".* does not appear to accept sample_weight", UserWarning)
            try:
                return clone(self._classifier).fit(self._training_inputs, self.training.label, sample_weight=weights)
            except UserWarning:
                raise JobError(
                    f"{self._error_prefix} cannot pass sample_weight on to what it wraps; "
                    "wrap a pipeline's last step alone"
                ) from None

    def _response_method(self, fitted: Any) -> str:
        """Returns the name of the method that gives scores. A StackingClassifier has none until it is fitted."""
        for name in ("predict_proba", "decision_function"):
            if hasattr(fitted, name):
                return name
        raise JobError(f"{self._error_prefix} has neither predict_proba nor decision_function; choose another")


def feature_frame(rows: TrainingRows) -> Any:
    """Returns the rows' raw features as a pandas frame, which is what a model is given."""
    return pd.DataFrame({name: pd.Series(values, dtype=values.dtype) for name, values in rows.features.items()})


def predict(model: Any, rows: TrainingRows) -> Ints:
    """Returns a stored model's predictions for these rows."""
    return np.asarray(model.predict(feature_frame(rows)), dtype=np.int64)


def make_estimator(key: str, factory: str | None, folder: Path) -> Any:
    """Returns an estimator from the user's `MODULE:FUNCTION`, or a logistic regression if there is none."""
    if factory is None:
        return LogisticRegression(max_iter=1000)
    sys.path.append(str(folder))
    try:
        return pkgutil.resolve_name(factory)()
    except (ImportError, AttributeError) as error:
        raise JobError(f"{key}: cannot load {factory}: {error}; install it, or put it beside the config") from None


def default_preprocessing(rows: TrainingRows, categorical: Collection[str]) -> Any:
    """Returns the transformer that goes before an estimator which is no pipeline.

    It imputes and scales numbers, and one-hot encodes text and the `categorical` numbers.
    """
    texts = [name for name, values in rows.features.items() if values.dtype == object]
    coded = [name for name in categorical if name not in texts]
    numbers = [name for name in rows.features if name not in (*texts, *coded)]
    encoder = OneHotEncoder(
        handle_unknown="infrequent_if_exist", min_frequency=10, max_categories=MAX_CATEGORIES, sparse_output=False
    )
    # Whoever calls the model may write missing text as NaN or as None.
    text_imputers = [
        SimpleImputer(missing_values=blank, strategy="constant", fill_value=MISSING, keep_empty_features=True)
        for blank in (np.nan, None)
    ]
    # The imputer also makes floats of codes, so that None and "7" are to the encoder what NaN and 7 are.
    imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(imputer, StandardScaler()), numbers),
            ("texts", make_pipeline(*text_imputers, encoder), texts),
            ("codes", make_pipeline(clone(imputer), clone(encoder)), coded),
        ]
    )


def _steps(estimator: Any) -> list[Any]:
    """Returns an estimator's steps. A pipeline at the end of a pipeline is replaced by its own steps."""
    if not isinstance(estimator, Pipeline):
        return [estimator]
    return [*(step for _, step in estimator.steps[:-1]), *_steps(estimator.steps[-1][1])]


def _matching_threshold(scores: Floats, weight: Floats, rate: float) -> float:
    """Returns the threshold at which the weighted share of positive predictions is nearest to `rate`.

    It lies halfway between the lowest score that is accepted and the next one.
    """
    negated, index = np.unique(-scores, return_inverse=True)  # the highest score first
    shares = np.cumsum(np.bincount(index, weight)) / weight.sum()
    last = int(np.abs(shares - rate).argmin())
    return -float(negated[last : last + 2].mean())
