"""The inside of a job's process."""

import json
import os
import sys
import traceback
from dataclasses import asdict, replace

from exporter.errors import ExporterError
from exporter.retrain.handoff import hand_off, run_command
from exporter.retrain.order import Order, Outcome
from exporter.state.jobs import Status


def work(order: Order) -> None:
    """Answers in lines of JSON. Each `running` one says what is under way, in case it is the last."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an estimator prints is no answer

    def answer(outcome: Outcome) -> Outcome:
        print(json.dumps(asdict(outcome), allow_nan=False), file=answers, flush=True)
        return outcome

    stage = answer(Outcome(Status.RUNNING, "training" if order.retrain.features else "handing off"))
    try:
        outcome = _train(order) if order.retrain.features else hand_off(order)
        if outcome.status is Status.ACCEPTED and order.retrain.promote:
            stage = answer(replace(outcome, status=Status.RUNNING, reason="promoting"))
            card = json.loads(order.artifact.with_suffix(".json").read_text())
            run_command(order, "promote", order.retrain.promote, card)
            outcome = replace(outcome, status=Status.PROMOTED)
    except ExporterError as error:
        outcome = replace(stage, status=Status.FAILED, reason=str(error))
    except MemoryError:
        outcome = replace(stage, status=Status.FAILED, reason=f"out of memory; lower {order.key}.max_rows")
    except Exception as error:  # noqa: BLE001 - a user's estimator may raise anything
        traceback.print_exc()
        outcome = replace(stage, status=Status.FAILED, reason=f"{type(error).__name__} while {stage.reason}: {error}")
    sys.stdout.flush()
    answer(outcome)


def _train(order: Order) -> Outcome:
    from exporter.retrain.trainer import train  # a hand-off has no use for scikit-learn

    return train(order)
