"""The demo's story on a simulated clock, and the care that it takes of its folder."""

from contextlib import closing

import pytest

from exporter.config.load import load_config
from exporter.config.resolve import resolve_models
from exporter.core.errors import ConfigError
from exporter.daemon.job_scheduler import JobScheduler
from exporter.demo.config_file import MODEL, PAST, write_config
from exporter.demo.lender import Lender
from exporter.demo.run import Narrator
from exporter.source.connection import open_sources
from exporter.state.alarms import recent_episodes
from exporter.state.database import StateDatabase
from exporter.state.jobs import recent_jobs
from tests.servers import run_command
from tests.stores import NOW, Watch


def test_the_story_runs_from_fair_through_a_breach_to_recovery_and_shows_six_sources_of_bias(tmp_path):
    opened = int(NOW) - PAST
    config = load_config(write_config(tmp_path, "127.0.0.1:0", opened))
    state, narrator, told = StateDatabase(config.state.get_secret_value(), tmp_path), Narrator(), []
    watch = Watch(resolve_models(config)[MODEL], open_sources(config)[MODEL], NOW, state)
    retraining = JobScheduler(state, watch.publisher, lambda: watch.now)
    retraining.apply_config(config, {MODEL: watch.monitor})
    with closing(Lender(tmp_path, opened)) as lender:
        lender.begin_refitting(NOW)
        while watch.now < NOW + 120 and not any("Breach cleared" in line for line in told):
            lender.work_until(watch.now + 4)
            watch.refresh(4)
            retraining.tick()
            retraining.wait(120)
            told += narrator.news(watch.monitor.evaluation, recent_episodes(state, MODEL), recent_jobs(state, MODEL))
    story = "\n".join(told)
    chapters = ["model is fair", "gap is widening", "Breach confirmed", "started", "Job promoted", "Breach cleared"]
    assert [chapter for chapter in chapters if chapter in story] == sorted(chapters, key=story.find), story
    for source in ("Historical", "Representation", "Measurement", "Deployment", "Automation", "Feedback"):
        assert f"{source} bias" in story, story
    assert len(recent_jobs(state, MODEL)) == 1


def test_someone_elses_config_is_not_overwritten(tmp_path):
    (tmp_path / "fairness.yaml").write_text("mine")
    with pytest.raises(ConfigError, match="not the demo's own"):
        write_config(tmp_path, "127.0.0.1:0", 0)
    assert (tmp_path / "fairness.yaml").read_text() == "mine"


def test_the_state_url_is_not_written_down(tmp_path):
    done = run_command("demo", "--dir", tmp_path, "--listen", "127.0.0.1:0", "--state", "mysql://me:canary@127.0.0.1/x")
    assert (done.returncode, done.stderr.startswith("error: state:")) == (2, True)
    assert "canary" not in done.stderr + (tmp_path / "fairness.yaml").read_text()
