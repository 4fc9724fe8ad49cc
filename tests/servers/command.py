"""This project's own commands, run as a user would run them."""

import os
import subprocess
import sys
from urllib.error import HTTPError

from prometheus_client.parser import text_string_to_metric_families

from tests.servers.server import Server
from tests.servers.waiting import wait_until
from tests.servers.web import fetch

_PROGRAM = (sys.executable, "-m", "exporter")


def run_command(*arguments, env=None, cwd=None, timeout=300):
    """Runs a command to its end. The result has `returncode`, `stdout` and `stderr`."""
    return subprocess.run(
        [*_PROGRAM, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=timeout,
        capture_output=True,
        text=True,
    )


class Scrape:
    """A parsed exposition. `class` is a Python keyword, so pass that label as `**{"class": ...}`."""

    def __init__(self, text):
        self.text = text
        self.samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def select(self, name, /, **labels):
        """The samples of this name that have at least these labels."""
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def value(self, name, /, **labels):
        """The value of the one matching sample, or None when it is absent."""
        found = self.select(name, **labels)
        if len(found) > 1:
            raise LookupError(f"{len(found)} series of {name} match {labels}: {found}")
        return found[0].value if found else None


class Command(Server):
    """A command in the background, with both its streams in `log`. Starting does not wait for anything."""

    def __init__(self, *arguments, port=None, env=None, cwd=None):
        super().__init__(port)
        self._arguments = arguments
        self.env = env or {}
        self.cwd = cwd

    def arguments(self):
        return [*_PROGRAM, *self._arguments]

    def process_options(self):
        return {"cwd": self.cwd or self.folder, "env": {**os.environ, "PYTHONUNBUFFERED": "1", **self.env}}

    def ready(self):
        return True

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, timeout=60):
        """The exit status."""
        return self.process.wait(timeout)

    def wait_for_log(self, text, timeout=60):
        wait_until(lambda: text in self.log, timeout, what=f"{text!r} in the log")


class Exporter(Command):
    """A command that serves HTTP. Starting waits until it answers.

    `Exporter("run", "-c", path)` expects `listen: ${LISTEN}` in the config, or else the config's `port=`.
    For the demo: `Exporter("demo", "--listen", f"127.0.0.1:{port}", port=port)`.
    """

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.env = {"LISTEN": self.address, **self.env}
        self.url = f"http://{self.address}"

    def ready(self):
        try:
            self.get("/-/healthy")
        except HTTPError as error:
            error.close()  # Unhealthy is an answer too.
        return True

    def get(self, path):
        return fetch(self.url + path)

    def scrape(self):
        return Scrape(self.get("/metrics"))

    def scrape_until(self, condition, timeout=60):
        """The first scrape for which `condition(scrape)` is true."""
        try:
            return wait_until(lambda: condition(s := self.scrape()) and s, timeout, what="a matching scrape")
        except TimeoutError as error:
            error.add_note(self.log[-4000:])
            raise
