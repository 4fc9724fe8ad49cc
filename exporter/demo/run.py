"""Runs the simulated lender and the daemon together, and narrates what the daemon reports as it happens."""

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
from exporter.state.jobs import ACTIVE_STATUSES, Job, JobStatus, recent_jobs

_WELCOME = """\
A simulated lender approves loans with a scikit-learn model. Soon it will start to refit that model on its own
books, in which everyone that it refused counts as a bad loan. The story takes a minute or two.

  Status page  {url}/
  Metrics      {url}/metrics
  Config       {config} (the retraining token is in {token} beside it)
"""

_ATTRIBUTE, _GROUP, _METRIC = "community", "minority", "disparate_impact"
# Each is a source of bias, the metric that shows it, that metric's attribute, group and feature, and the wording.
_BIAS_SOURCES = (
    ("Historical", "base_rate_gap", _ATTRIBUTE, _GROUP, "", "the minority's repayment rate is {:.2f} lower"),
    ("Representation", "representation_ratio", _ATTRIBUTE, _GROUP, "", "it applies at {:.2f} of its share of the town"),
    ("Measurement", "proxy_strength", _ATTRIBUTE, "", "district", "district gives it away, with a strength of {:.2f}"),
    ("Deployment", "unseen_group_share", "age", "", "", "{:.0%} of applicants are younger than any in the baseline"),
    ("Automation", "error_pass_through_rate", _ATTRIBUTE, _GROUP, "", "reviewers let {:.0%} of its errors stand"),
)
_MIN_PREDICTIONS = 500  # for the group, before a version is mentioned


def run_demo(folder: Path, listen: str, state: str | None) -> None:
    """Runs the demo in `folder` until it is stopped. `state` is the URL of a state database to use, if any."""
    began = time.time()
    opened = int(began) - PAST
    if state is not None:
        os.environ[STATE_VARIABLE] = state
    config = write_config(folder, listen, opened, own_state=state is not None)
    logging.getLogger("exporter").setLevel(logging.ERROR)  # the narrator says the rest
    daemon = Daemon(config)
    print(_WELCOME.format(url=daemon.server.url, config=config, token=TOKEN), flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the daemon has its own handlers
    # The lender is a process of its own, as a real one is. It ends when its standard input closes.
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
    """Prints the narrator's news twice a second, until the demo is `over`."""
    narrator = Narrator()
    while not over.wait(0.5):
        report = daemon.publisher.model_states().get(MODEL)
        if report and report.health.up:
            jobs, episodes = [], []
            with suppress(StateError):  # the daemon logs it
                jobs = [job for job in recent_jobs(daemon.state, MODEL) if job.created >= began]
                episodes = [episode for episode in recent_episodes(daemon.state, MODEL) if episode.started >= began]
            minutes, seconds = divmod(int(time.time() - began), 60)
            for line in narrator.news(report.evaluation, episodes, jobs):
                print(f"{minutes}:{seconds:02}  {line}", flush=True)


Remark = tuple[object, str]  # a topic, which is told only once, and the line that tells it


class Narrator:
    """The narrator turns what the daemon reports into a story. It knows nothing that the daemon does not."""

    def __init__(self) -> None:
        self._told: set[object] = set()

    def news(self, evaluation: Evaluation, episodes: Sequence[Episode], jobs: Sequence[Job]) -> Iterator[str]:
        """Yields the lines that have not been told yet. `episodes` and `jobs` are this run's, the newest first."""
        if not evaluation.verdicts:
            return
        for topic, line in (*_opening(evaluation), *_feedback_loop(evaluation), *_breaches(episodes), *_jobs(jobs)):
            if topic not in self._told:
                self._told.add(topic)
                yield line


def _opening(evaluation: Evaluation) -> Iterator[Remark]:
    """Yields how fair the model is at first, and the sources of bias that can be measured."""
    impact = _value(evaluation, _METRIC, _ATTRIBUTE, _GROUP)
    status = "is already past its limit" if any(verdict.past.any() for verdict in evaluation.verdicts) else "is fair"
    yield "start", f"The model {status}: the minority is approved {impact:.2f} as often, and the limit is 0.80."
    for source, metric, attribute, group, feature, wording in _BIAS_SOURCES:
        value = _value(evaluation, metric, attribute, group, feature)
        if not math.isnan(value):
            yield source, f"  {source} bias: {wording.format(value)} ({metric})."


def _value(evaluation: Evaluation, metric: str, attribute: str, group: str, feature: str = "") -> float:
    """Returns a metric's value in the longest window, or NaN if it has none."""
    for table in evaluation.tables:
        if (table.scope.attribute, table.scope.feature) == (attribute, feature) and metric in table.results:
            return float(table.results[metric].value[-1, table.groups.index(group)])
    return math.nan


def _feedback_loop(evaluation: Evaluation) -> Iterator[Remark]:
    """Yields each new version of the model, the signals of a feedback loop, and whether the gap is widening."""
    for result in evaluation.versions:
        impact = result.disparate_impact
        of_minority = (result.scope.attribute, result.group) == (_ATTRIBUTE, _GROUP)
        if of_minority and result.predictions >= _MIN_PREDICTIONS and math.isfinite(impact):
            yield result.version, f"Model {result.version} is live, with a disparate impact of {impact:.2f}."
    for feedback in evaluation.signals:
        if feedback.holds and (feedback.scope.attribute, feedback.group) == (_ATTRIBUTE, _GROUP):
            yield feedback.name, f"  Feedback bias: {feedback.name} is consistent with a feedback loop."
    widening = {(subject.metric, subject.group) for subject, holds in evaluation.widening.items() if holds}
    if (_METRIC, _GROUP) in widening:
        yield "widening", "Warning: the gap is widening."


def _breaches(episodes: Sequence[Episode]) -> Iterator[Remark]:
    for episode in reversed(episodes):
        subject = episode.subject
        topic = (subject, episode.started)
        line = f"Breach confirmed: {subject.metric} is {episode.value or 0:.2f} for the {subject.group}"
        yield topic, f"{line}, on {episode.rows:,.0f} of its applications."
        if episode.ended:
            line = f"Breach {episode.end_reason}, after {episode.ended - episode.started:.0f} seconds."
            yield (topic, "ended"), f"{line} The demo goes on until Ctrl-C."


def _jobs(jobs: Sequence[Job]) -> Iterator[Remark]:
    for job in reversed(jobs):
        yield job.id, f"Retraining job {job.id} started, on the bureau's outcomes for everyone, the refused included."
        if job.status not in ACTIVE_STATUSES:
            yield (job.id, job.status), f"Job {job.status}: {job.reason}."
        if job.status is JobStatus.PROMOTED:
            yield job.artifact, f"  The lender now serves {job.artifact}, and has stopped its own refits."
