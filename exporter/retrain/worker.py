"""Does a job's work inside the job's own process: trains and promotes a model, or hands the job off."""

import json
import os
import sys
import traceback
from dataclasses import asdict, replace

from exporter.core.errors import ExporterError
from exporter.retrain.handoff import hand_off, run_command
from exporter.retrain.request import JobRequest, JobResult
from exporter.state.jobs import JobStatus


def work(request: JobRequest) -> None:
    """Does the job, and answers with job results on standard output, as lines of JSON.

    Each `running` result says what is under way, in case the process dies before it can give another.
    """
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an estimator prints is no answer

    def answer(result: JobResult) -> JobResult:
        print(json.dumps(asdict(result), allow_nan=False), file=answers, flush=True)
        return result

    stage = answer(JobResult(JobStatus.RUNNING, "training" if request.retrain.features else "handing off"))
    try:
        result = _train(request) if request.retrain.features else hand_off(request)
        if result.status is JobStatus.ACCEPTED and request.retrain.promote:
            stage = answer(replace(result, status=JobStatus.RUNNING, reason="promoting"))
            card = json.loads(request.artifact.with_suffix(".json").read_text())
            run_command(request, "promote", request.retrain.promote, card)
            result = replace(result, status=JobStatus.PROMOTED)
    except ExporterError as error:
        result = replace(stage, status=JobStatus.FAILED, reason=str(error))
    except MemoryError:
        result = replace(stage, status=JobStatus.FAILED, reason=f"out of memory; lower {request.key}.max_rows")
    except Exception as error:  # noqa: BLE001 - a user's estimator may raise anything
        traceback.print_exc()
        result = replace(stage, status=JobStatus.FAILED, reason=f"{type(error).__name__} while {stage.reason}: {error}")
    sys.stdout.flush()
    answer(result)


def _train(request: JobRequest) -> JobResult:
    """Runs the built-in trainer, which is imported only now because a hand-off needs no scikit-learn."""
    from exporter.retrain.trainer.train import train

    return train(request)
