"""Runs the lender, the daemon and the narrator together.

Tells what the daemon reports, as it happens. It knows nothing that the daemon does not.
"""

import logging
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from exporter.alarms.episodes import Episode
from exporter.alarms.evaluation import Evaluation
from exporter.core.errors import ExporterError, StateError
from exporter.daemon.service import Daemon
from exporter.demo.config_file import MODEL, PAST, STATE_VARIABLE, TOKEN, write_config
from exporter.state.alarms import recent_episodes
from exporter.state.jobs import ACTIVE, Job, JobStatus, recent_jobs

_WELCOME = """\
A simulated lender approves loans with a scikit-learn model. Soon it will start to refit that model on its own
books, in which everyone that it refused counts as a bad loan. The story takes a minute or two.

  Status page  {url}/
  Metrics      {url}/metrics
  Config       {config} (the retraining token is in {token} beside it)
"""

_ATTRIBUTE, _GROUP, _METRIC = "community", "minority", "disparate_impact"
_SOURCES = (
    ("Historical", "base_rate_gap", _ATTRIBUTE, _GROUP, "", "the minority's repayment rate is {:.2f} lower"),
    ("Representation", "representation_ratio", _ATTRIBUTE, _GROUP, "", "it applies at {:.2f} of its share of the town"),
    ("Measurement", "proxy_strength", _ATTRIBUTE, "", "district", "district gives it away, with a strength of {:.2f}"),
    ("Deployment", "unseen_group_share", "age", "", "", "{:.0%} of applicants are younger than any in the baseline"),
    ("Automation", "error_pass_through_rate", _ATTRIBUTE, _GROUP, "", "reviewers let {:.0%} of its errors stand"),
)
_ENOUGH = 500  # of the group's predictions, before a version is spoken of


def run_demo(folder: Path, listen: str, state: str | None) -> None:
    began = time.time()
    opened = int(began) - PAST
    if state is not None:
        os.environ[STATE_VARIABLE] = state
    config = write_config(folder, listen, opened, own_state=state is not None)
    logging.getLogger("exporter").setLevel(logging.ERROR)  # the narrator says the rest
    daemon = Daemon(config)
    print(_WELCOME.format(url=daemon.server.url, config=config, token=TOKEN), flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the daemon has its own handlers
    # A process of its own, as a real lender is. It ends when its standard input closes.
    lender = subprocess.Popen(
        [sys.executable, "-P", "-m", "exporter.demo.lender", folder, str(opened)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        start_new_session=True,
    )
    over = threading.Event()
    with lender, suppress(KeyboardInterrupt):
        try:
            assert lender.stdout is not None
            if not lender.stdout.readline():
                raise ExporterError("the simulated lender could not start; its message is above")
            threading.Thread(target=_narrate, args=(daemon, began, over), daemon=True).start()
            daemon.run(hangup_reloads=False)  # closing its terminal ends the demo
        finally:
            over.set()
            lender.terminate()


def _narrate(daemon: Daemon, began: float, over: threading.Event) -> None:
    narrator = Narrator()
    while not over.wait(0.5):
        if (report := daemon.publisher.reports().get(MODEL)) and report.health.up:
            jobs, episodes = [], []
            with suppress(StateError):  # the daemon logs it
                jobs = [job for job in recent_jobs(daemon.state, MODEL) if job.created >= began]
                episodes = [episode for episode in recent_episodes(daemon.state, MODEL) if episode.started >= began]
            minutes, seconds = divmod(int(time.time() - began), 60)
            for line in narrator.news(report.evaluation, episodes, jobs):
                print(f"{minutes}:{seconds:02}  {line}", flush=True)


def _value(
    evaluation: Evaluation, metric: str, attribute: str, group: str, feature: str = "", window: int = -1
) -> float:
    for table in evaluation.tables:
        if (table.scope.attribute, table.scope.feature) == (attribute, feature) and metric in table.results:
            return float(table.results[metric].value[window, table.groups.index(group)])
    return float("nan")


class Narrator:
    def __init__(self) -> None:
        self._told: set[object] = set()

    def news(self, evaluation: Evaluation, episodes: Sequence[Episode], jobs: Sequence[Job]) -> Iterator[str]:
        """What has not been told yet. `episodes` and `jobs` are this run's, the newest first."""
        if not evaluation.verdicts:
            return
        for topic, line in (*_opening(evaluation), *_loop(evaluation), *_breaches(episodes), *_jobs(jobs)):
            if topic not in self._told:
                self._told.add(topic)
                yield line


def _opening(evaluation: Evaluation) -> Iterator[tuple[object, str]]:
    impact = _value(evaluation, _METRIC, _ATTRIBUTE, _GROUP)
    standing = "is already past its limit" if any(v.past.any() for v in evaluation.verdicts) else "is fair"
    yield "start", f"The model {standing}: the minority is approved {impact:.2f} as often, and the limit is 0.80."
    for source, metric, attribute, group, feature, words in _SOURCES:
        if (value := _value(evaluation, metric, attribute, group, feature)) == value:
            yield source, f"  {source} bias: {words.format(value)} ({metric})."


def _loop(evaluation: Evaluation) -> Iterator[tuple[object, str]]:
    for result in evaluation.versions:
        ours = (result.scope.attribute, result.group) == (_ATTRIBUTE, _GROUP)
        if ours and result.predictions >= _ENOUGH and math.isfinite(impact := result.disparate_impact):
            yield result.version, f"Model {result.version} is live, with a disparate impact of {impact:.2f}."
    for found in evaluation.signals:
        if found.holds and (found.scope.attribute, found.group) == (_ATTRIBUTE, _GROUP):
            yield found.name, f"  Feedback bias: {found.name} is consistent with a feedback loop."
    if any(holds and (s.metric, s.group) == (_METRIC, _GROUP) for s, holds in evaluation.widening.items()):
        yield "widening", "Warning: the gap is widening."


def _breaches(episodes: Sequence[Episode]) -> Iterator[tuple[object, str]]:
    for episode in reversed(episodes):
        subject, topic = episode.subject, (episode.subject, episode.started)
        line = f"Breach confirmed: {subject.metric} is {episode.value or 0:.2f} for the {subject.group}"
        yield topic, f"{line}, on {episode.rows:,.0f} of its applications."
        if episode.ended:
            line = f"Breach {episode.end_reason}, after {episode.ended - episode.started:.0f} seconds."
            yield (topic, "ended"), f"{line} The demo goes on until Ctrl-C."


def _jobs(jobs: Sequence[Job]) -> Iterator[tuple[object, str]]:
    for job in reversed(jobs):
        yield job.id, f"Retraining job {job.id} started, on the bureau's outcomes for everyone, the refused included."
        if job.status not in ACTIVE:
            yield (job.id, job.status), f"Job {job.status}: {job.reason}."
        if job.status is JobStatus.PROMOTED:
            yield job.artifact, f"  The lender now serves {job.artifact}, and has stopped its own refits."
