"""A config as people really save it gives the same result, or a message that names the cause."""

import pytest

from exporter.config.load import load_config
from exporter.core.errors import ConfigError

PLAIN = """\
sources:
  db:
    url: sqlite:///log.db
models:
  loans:
    favorable: positive
    predictions:
      table: log
      time: ts
      score: p
      threshold: 0.5
    attributes:
      région: {}
    windows: [30d]
    min_group_size: 50
    rules:
      - {metric: disparate_impact, min: 0.8}
"""


@pytest.fixture
def load(tmp_path):
    def run(content):
        path = tmp_path / "fairness.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return run


def changed(old, new):
    assert old in PLAIN
    return PLAIN.replace(old, new)


SAME = {
    "BOM": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + PLAIN).encode("utf-16-be"),
    "CRLF": changed("\n", "\r\n"),
    "CR": changed("\n", "\r"),
    "comments": changed("\n", "  # why: ${UNSET}\n\n"),
    "document marks": f"---\n{PLAIN}...\n",
    "merge": "x-base: &base {table: other, time: ts}\n" + changed("time: ts", "<<: *base"),
    "alias": "x-windows: &long [30d]\n" + changed("[30d]", "*long"),
    "quoted numbers": changed("50", '"50"').replace("0.8", "'0.8'").replace("0.5", '"0.5"'),
    "other numerals": changed("50", "050").replace("0.8", "0.80").replace("0.5", "5e-1"),
    "words for a duration": changed("30d", "30 days"),
    "scalar for a list": changed("[30d]", "30D"),
    "mapping for a list": changed("- {metric", "{metric"),
    "list for a mapping": changed("région: {}", "- région"),
    "key without a value": changed("région: {}", "région:") + "    outcomes:\n",
    "capitals": changed("positive", "Positive"),
    "variable": changed("size: 50", "size: ${SIZE}"),
}
REFUSED = {
    "duplicate": (PLAIN + "    windows: [7d]\n", 'line 18: duplicate key "windows", first on line 14'),
    "duplicate beside a merge": (
        "x-base: &base {id: id}\n" + changed("time: ts", "<<: *base\n      time: a\n      time: b"),
        'duplicate key "time"',
    ),
    "Windows-1252": (PLAIN.encode("cp1252"), "save it as UTF-8"),
    "no-break space": (changed("url: ", "url:\u00a0").replace("db\n", "db\n    timeout: 5m\n"), "no-break spaces"),
    "no-break space after a lone key": (changed("url: ", "url:\u00a0"), "a no-break space follows a key"),
    "pasted with its fence": (f"```yaml\n{PLAIN}```\n", "line 1: found a backtick"),
    "tab": (changed("    url", "\turl"), "line 3: found a tab"),
    "indentation": (changed("    windows", "   windows"), "line 14: the indentation"),
    "open quote": (changed("table: log", "table: 'log"), "line 8: a quote is not closed"),
    "open bracket": (changed("[30d]", "[30d"), "line 14: a bracket is not closed"),
    "bare cron": (PLAIN + "    schedule: */5 * * * *\n", "line 18: .*put the value in quotes"),
    "bare variable in brackets": (changed("0.8", "${SIZE}"), "line 17: .*put the value in quotes"),
    "template": (changed("size: 50", "size: {{ size }}"), "line 15: .*put the value in quotes"),
    "Windows path": (changed("sqlite:///log.db", '"sqlite:///C:\\data"'), "line 3: .*use single quotes"),
    "two documents": (f"{PLAIN}---\n{PLAIN}", "line 18: a second document"),
    "empty": ("# nothing\n", 'must hold "sources" and "models"'),
    "unset variable": (changed("log.db", "${UNSET}"), "sources.db.url: the environment variable UNSET is not set"),
    "variable of a shell": (
        PLAIN + "retrain_token: ${SIZE:?it must be set}\n",
        "retrain_token: .*no default or prefix",
    ),
    "variable with a prefix": (changed("table: log", "table: ${env:SIZE}"), "table: .*no default or prefix"),
    "home of nobody": (PLAIN + "retrain_token_file: ~no-such-user/token\n", "retrain_token_file: starts with ~"),
    "months": (changed("30d", "3M"), "windows.0: .*write days for months"),
    "no unit": (changed("30d", "30"), "windows.0: .*write a number with a unit"),
    "percentage": (changed("0.8", "80%"), "rules.0.min: must be a valid number"),
    "decimal comma": (changed("0.5", "0,5"), "threshold: .*decimal point"),
    "spelling": (changed("favorable", "favourable"), 'favourable: unknown key; did you mean "favorable"'),
    "true for a number": (changed("size: 50", "size: true"), "min_group_size: must be a"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_config_in_another_form_gives_the_same_result(load, monkeypatch, form):
    monkeypatch.setenv("SIZE", "50")
    assert load(SAME[form]) == load(PLAIN)


@pytest.mark.parametrize("form", REFUSED)
def test_a_fault_is_named_with_its_place(load, form):
    content, message = REFUSED[form]
    with pytest.raises(ConfigError, match=message):
        load(content)


def test_names_that_look_like_something_else_stay_as_written(load):
    options = "{reference: NO, map: {010: on, 10: ten, 1.10: 0x1f, 1.1: 1e3, 1_000: 12:30, 2026-02-30: 1.0}}"
    attribute = load(changed("{}", options)).models["loans"].attributes["région"]
    assert attribute.reference == "no"
    assert attribute.map == {
        "010": "on",
        "10": "ten",
        "1.10": "0x1f",
        "1.1": "1e3",
        "1_000": "12:30",
        "2026-02-30": "1",
    }


def test_a_doubled_dollar_keeps_a_variable_for_the_shell(load):
    retrain = "    retrain: {command: [sh, -c, 'train $${A} $${B:-1}']}\n"
    assert load(PLAIN + retrain).models["loans"].retrain.command[-1] == "train ${A} ${B:-1}"


def test_numbers_in_a_webhooks_body_stay_numbers(load):
    retrain = "    retrain: {webhook: {url: 'https://ci.example/run', body: {rates: [0.50, 1e-3]}}}\n"
    assert load(PLAIN + retrain).models["loans"].retrain.webhook.body == {"rates": [0.5, 0.001]}


def test_paths_start_at_the_config(load, tmp_path):
    config = load(changed("log.db", "log.db\n    password_file: secrets/db"))
    assert config.sources["db"].password_file == tmp_path / "secrets/db"
