"""The demo, from a package installed outside the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

from tests.servers import Exporter, find_program, free_port

ROOT = Path(__file__).parents[2]


class Installed(Exporter):
    def arguments(self):
        return self._arguments


def run(*arguments, cwd):
    done = subprocess.run(arguments, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_demo_serves_metrics_and_stops_cleanly(tmp_path, origin):
    source, environment = tmp_path / "source", tmp_path / "environment"
    for name in ("exporter", "grafana", "migrations"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    if origin == "git":
        git = (find_program("git"), "-c", "user.name=test", "-c", "user.email=test@example.com")
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy the checkout"]):
            run(*git, *arguments, cwd=source)
        package = f"git+{source.as_uri()}"
    else:
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source, cwd=tmp_path)
        [package] = tmp_path.glob("*.whl")
    venv.create(environment, symlinks=True)
    python = environment / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", package, cwd=tmp_path)
    shutil.rmtree(source)
    # The tests' libraries are borrowed by path, which leaves out the hook that finds the checkout.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run(python, "-c", "import exporter; print(exporter.__file__)", cwd=tmp_path)

    port = free_port()
    with Installed(environment / "bin/fairness-exporter", "demo", "--listen", f"127.0.0.1:{port}", port=port) as demo:
        scrape = demo.scrape_until(lambda scrape: scrape.value("fairness_up") == 1)
        assert scrape.value("fairness_disparate_impact", group="minority", window="1m") > 0.8
        assert "loans" in demo.get("/")
        [lender] = psutil.Process(demo.process.pid).children()
        assert demo.stop() == 0
        assert not lender.is_running()
        assert "Traceback" not in demo.log
