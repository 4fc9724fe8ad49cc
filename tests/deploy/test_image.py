"""The steps of the Dockerfile's build stage, without a container engine."""

import os
import shutil
import subprocess
import sys

from exporter.grafana.files import files
from tests.deploy.validators import DEPLOY

ROOT = DEPLOY.parent


def test_the_build_context_installs_a_package_that_writes_its_dashboards(tmp_path):
    context, site = tmp_path / "context", tmp_path / "site"
    context.mkdir()
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!") and (kept := ROOT / line[1:]):
            (shutil.copytree if kept.is_dir() else shutil.copy)(kept, context / kept.name)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site, context]
    subprocess.run(install, check=True)

    def modules(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.py")}

    # The editable install would quietly supply whatever the wheel lacks.
    assert modules(site / "exporter/grafana") == modules(ROOT / "grafana")
    assert modules(site / "exporter") >= modules(ROOT / "exporter")
    command = [site / "bin/fairness-exporter", "dashboards", "out"]
    subprocess.run(command, check=True, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert {name: (tmp_path / "out" / name).read_text(encoding="utf-8") for name in files()} == files()
