"""Which tallies and measures a model's config asks for."""

import hashlib
import json

from exporter.config.model import Model
from exporter.tallies import TOTAL, Kind, Measure, Tally


def measures_of(model: Model) -> tuple[Measure, ...]:
    measures = [Measure.ROWS]
    if model.predictions.sample_rate:
        measures += [Measure.WEIGHT, Measure.WEIGHT_2]
    if model.predictions.score:
        measures += [Measure.SCORED, Measure.SCORE, Measure.SCORE_2]
    if model.task == "regression":
        measures += [Measure.SCORE, Measure.SCORE_2]
        if model.outcomes:
            measures += [Measure.ERROR, Measure.ERROR_ABS, Measure.ERROR_2, Measure.ERROR_4]
    return tuple(measures)


def tallies_of(model: Model) -> tuple[Tally, ...]:
    """The tallies that are kept by bucket."""
    given = {
        Kind.OUTCOMES: True,
        Kind.DECISIONS: model.predictions.decision,
        Kind.VERSIONS: model.predictions.version,
        Kind.STRATA: model.control,
    }
    overall = [TOTAL, Tally(Kind.DECISIONS)] if model.predictions.decision else [TOTAL]
    return (
        *overall,
        *(Tally(kind, name) for kind, value in given.items() if value for name in model.groupings),
        *(Tally(Kind.NON_ANSWERS, name) for name in model.attributes),
    )


def fingerprint(model: Model, *also: object) -> str:
    """Changes with whatever changes the meaning of a model's numbers, and not with the order of its keys."""
    meaning = model.model_dump(
        include={
            "task": True,
            "favorable": True,
            "predictions": True,
            "outcomes": True,
            "attributes": {"__all__": {"column", "sql", "bins", "map"}},
            "split_by": True,
            "control": True,
            "bucket": True,
        },
        exclude={"predictions": {"complete_after"}, "outcomes": {"matures_after", "representative"}},
        exclude_defaults=True,
        warnings=False,
    )
    meaning["intersections"] = sorted(model.intersections)
    return hashlib.sha256(json.dumps([meaning, *also], sort_keys=True).encode()).hexdigest()
