"""Prepares the demo's folder, and writes the ordinary config that the daemon reads."""

import json
import secrets
import sys
from pathlib import Path

from exporter.core.durations import format_instant
from exporter.core.errors import ConfigError

MODEL = "loans"
STATE_VARIABLE = "FAIRNESS_DEMO_STATE"

# The files in the demo's folder.
CONFIG = "fairness.yaml"
DATABASE = "demo-lender.db"
DEPLOYED = "demo-deployed.json"  # the card of the model that was promoted last
TOKEN = "demo-token"

PAST = 80  # the seconds for which the lender has been in business when the demo starts
BASELINE = 15  # the first of those seconds, which are the config's baseline
OUTCOME_DELAY = 2  # the seconds from an application to its outcome

_MARK = "# Written by fairness-exporter demo, which replaces it at every start."
_TEMPLATE = """\
{mark}
# A second here stands for about half a day.
listen: {listen}
state: {state}
interval: 2s
retrain_token_file: {token}
sources:
  lender:
    url: sqlite:///{database}
models:
  {model}:
    favorable: positive
    predictions:
      table: applications
      where: decided_at >= {opened}  # differs from run to run, which discards the counts of the last one
      id: id
      person: false  # nobody applies twice
      time: decided_at
      prediction: approved
      version: model_version  # feedback: does each new version widen the gap?
      decision: final_decision  # automation: do reviewers pass the model's errors through?
    outcomes:  # historical: are the outcomes themselves skewed?
      table: repayments  # from the credit bureau, so the refused have them too
      id: application_id
      label: repaid
      favorable: [1]
      matures_after: {matures}s
    attributes:
      community:
        reference: majority
        population: {{majority: 0.55, minority: 0.45}}  # representation: is a group thin in the data?
      age: {{bins: [25, 50]}}
    features: [district, income]  # measurement: does a feature stand in for a group?
    baseline: {{since: "{since}", until: "{until}"}}  # deployment: are these the people it was built for?
    windows: [10s, 1m]
    bucket: 1s
    features_every: 10s
    rules:
      - {{metric: disparate_impact, min: 0.8, attributes: [community]}}
      - {{metric: accuracy_gap, max: 0.1, attributes: [community]}}
    retrain:
      features: [income, debt, district]
      margin: 0.65  # aim at 0.93, so that the recovery is quick to confirm
      cooldown: 10s
      timeout: 2m
      output: models
      promote: [{python}, -P, -m, exporter.demo.deploy]
"""


def write_config(folder: Path, listen: str, opened: int, *, own_state: bool = False) -> Path:
    """Writes the config and a new token, removes the last run's lender, and returns the config's path.

    With `own_state`, the state database's URL is left to an environment variable, since it may hold a password.
    """
    path = folder / CONFIG
    text = _TEMPLATE.format(
        mark=_MARK,
        listen=json.dumps(listen),
        state=f"${{{STATE_VARIABLE}}}" if own_state else "sqlite:///demo-state.db",
        token=TOKEN,
        database=DATABASE,
        model=MODEL,
        opened=opened,
        matures=OUTCOME_DELAY + 2,
        since=format_instant(opened),
        until=format_instant(opened + BASELINE),
        python=json.dumps(sys.executable, ensure_ascii=False),
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.read_bytes().startswith(_MARK.encode()):
            raise ConfigError(f"--dir: {path} is not the demo's own; name an empty folder")
        for name in (DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm", DEPLOYED, TOKEN):
            (folder / name).unlink(missing_ok=True)
        (folder / TOKEN).touch(mode=0o600)
        (folder / TOKEN).write_text(secrets.token_hex(32))
        path.write_text(text)
    except OSError as error:
        raise ConfigError(f"--dir: cannot write in {folder}: {error.strerror}; name another folder") from None
    return path
