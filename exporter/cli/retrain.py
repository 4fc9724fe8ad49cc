"""`retrain` and `jobs`."""

import json
import signal
import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from exporter.cli.console import DEFAULT_CONFIG, ERROR, FINDING, ConfigFile, OneModel, chosen
from exporter.cli.progress import Ticker
from exporter.durations import format_instant
from exporter.errors import ConfigError, ExporterError
from exporter.values import printable

if TYPE_CHECKING:
    from exporter.state.jobs import Job

_EXIT = {"accepted": 0, "promoted": 0, "handed_off": 0, "rejected": FINDING}


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Output = Annotated[Format, typer.Option("--format", case_sensitive=False)]


def retrain(
    model: Annotated[str, typer.Argument(metavar="MODEL")],
    config: ConfigFile = DEFAULT_CONFIG,
    output: Output = Format.TABLE,
) -> None:
    """Run a retraining job now, whatever the cooldown, and wait for it."""
    from exporter.config.load import load_config
    from exporter.retrain.order import Order
    from exporter.retrain.runner import Runner
    from exporter.state.database import State
    from exporter.state.episodes import load_alarms
    from exporter.state.jobs import Trigger, create_job, interrupt_abandoned, recent_jobs
    from exporter.wiring import wire_all

    settings = load_config(config)
    wired = chosen(wire_all(settings), model)[model]
    if wired.model.retrain is None:
        raise ConfigError(f"models.{model}.retrain: required; give it features, a command or a webhook")
    state, now = State(settings.state.get_secret_value(), settings.folder), time.time()
    interrupt_abandoned(state, now)
    alarms = load_alarms(state, model)
    breaches = tuple(episode for episode in alarms.open if episode.rule in wired.targets)
    runner, earlier = Runner(state), tuple(recent_jobs(state, model))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: runner.stop())
    job = create_job(state, model, Trigger.COMMAND, now, lambda _: "")
    if isinstance(job, str):
        raise ExporterError(f"{model}: {job}; wait for it to end")
    with Ticker(f"{model}: job {job.id} is running"):
        job = runner.run(Order(job, settings, wired, breaches, earlier))
    print(json.dumps(_record(job), indent=2) if output is Format.JSON else _described(job))
    raise typer.Exit(_EXIT.get(job.status, ERROR))


def jobs(
    config: ConfigFile = DEFAULT_CONFIG,
    model: OneModel = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="How many of the newest.")] = 50,
    output: Output = Format.TABLE,
) -> None:
    """List retraining jobs, the newest first."""
    from exporter.config.load import load_config
    from exporter.state.database import State
    from exporter.state.jobs import interrupt_abandoned, recent_jobs

    settings = load_config(config)
    chosen(settings.models, model)
    state = State(settings.state.get_secret_value(), settings.folder)
    interrupt_abandoned(state, time.time())
    found = recent_jobs(state, model, limit)
    if output is Format.JSON:
        print(json.dumps(list(map(_record, found)), indent=2))
    else:
        print("\n\n".join(map(_described, found)) or "No job has run.")


def _record(job: "Job") -> dict[str, Any]:
    times = {"created": job.created, "started": job.started, "finished": job.finished}
    return {
        **{name: getattr(job, name) for name in ("id", "model", "status", "reason", "artifact", "trigger")},
        **{name: moment and format_instant(moment) for name, moment in times.items()},
        **{side: job.details.get(side) for side in ("live", "candidate")},
    }


def _described(job: "Job") -> str:
    lines = [f"{job.id}  {job.model}  {job.status}  {format_instant(job.changed)}  (started by: {job.trigger})"]
    lines += [f"  {text}" for text in (job.reason, job.artifact) if text]
    if live := job.details.get("live"):
        lines.append(f"  {'':32}{'live':>10}{'candidate':>10}")
        for name in live:
            values = (job.details[side][name] for side in ("live", "candidate"))
            lines.append(f"  {name:32}" + "".join(f"{'-':>10}" if v is None else f"{v:10.3f}" for v in values))
    return "\n".join(map(printable, lines))
