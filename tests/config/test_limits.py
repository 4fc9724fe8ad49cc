"""Past a limit the refusal is clear, and comes within a cap on memory and processor time."""

import json
import os
import resource
import subprocess
import sys

import pytest

from exporter.config.load import parse_config
from exporter.config.resolve import resolve_models
from tests.stores import MODEL, merged

SOURCES = {"db": {"url": "sqlite:///absent.db"}}


def config(changes):
    return json.dumps({"sources": SOURCES, "models": {"m": merged(MODEL, changes)}})


def chain(link):
    """Returns YAML in which each anchor holds the one before it nine times."""
    return "x-0: &a0 {k: v}\n" + "".join(f"x-{n}: &a{n} {link % ', '.join([f'*a{n - 1}'] * 9)}\n" for n in range(1, 40))


PAST = {
    "size": ("# padding\n" * 60_000, "past the limit of 512 KiB"),
    "nesting": ("a: " + "[" * 200_000, "nested past the limit of 20 levels"),
    "aliases": (chain("[%s]"), "past the limit of 200,000 values"),
    "merges": (chain("{<<: [%s]}"), "past the limit of 200,000 values"),
    "cycle": ("models: &a {m: *a}", "past the limit of 200,000 values in 20 levels"),
    "long text": (f"x-a: &a {'x' * 200_000}\nmodels: [{'*a, ' * 50_000}]", "past the limit"),
    "models": (
        f"x-m: &m {json.dumps(MODEL)}\nsources: {json.dumps(SOURCES)}\nmodels:\n"
        + "".join(f"  m{n}: *m\n" for n in range(501)),
        "models: has more than the limit of 500 entries",
    ),
    "groups": (config({"max_groups": 10**9}), "max_groups: must be less than or equal to 1000"),
    "attributes": (config({"attributes": [f"a{n}" for n in range(31)]}), "attributes: has more than the limit of 30"),
    "buckets": (config({"bucket": "1s", "windows": ["1y"]}), "past the limit of 50,000 buckets; lengthen it"),
    "duration": (config({"windows": ["999999999y"]}), "past the limit of 20 years"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (512 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refusal(path):
    command = [sys.executable, "-m", "exporter", "check", "-c", path]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, env=environment)
    assert result.returncode == 2, result
    [message] = [line for line in result.stderr.splitlines() if not line.endswith(" s so far)")]
    return message


@pytest.mark.parametrize("limit", PAST)
def test_a_config_past_a_limit_is_refused(tmp_path, limit):
    content, words = PAST[limit]
    (tmp_path / "fairness.yaml").write_text(content)
    assert words in refusal(tmp_path / "fairness.yaml")


def test_a_huge_file_is_not_read_to_its_end(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(4 << 30)
    assert "past the limit of 512 KiB" in refusal(tmp_path / "huge")


def test_the_most_models_are_accepted(tmp_path):
    document = {"sources": SOURCES, "models": {f"m{n}": MODEL for n in range(500)}}
    assert len(resolve_models(parse_config(document, tmp_path))) == 500
