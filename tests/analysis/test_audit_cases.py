"""Small inputs with their right answers. Each row of a case is [how many, g, pred, label]."""

import json
from pathlib import Path

import pytest

from exporter.core.errors import ConfigError
from tests.stores import DAY, NOW, at

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())


def fill(store, rows):
    kinds = [{type(row[column]) for row in rows} for column in (1, 2, 3)]
    kinds = ["text" if str in kind else "float" if float in kind else "int" for kind in kinds]
    typed = [
        [
            str(value) if kind == "text" and value is not None else value
            for kind, value in zip(kinds, row[1:], strict=True)
        ]
        for row in rows
        for _ in range(row[0])
    ]
    columns = {"id": "int", "ts": "time", **dict(zip(("g", "pred", "label"), kinds, strict=True))}
    store.create("predictions", columns, [(index, at(NOW - DAY), *row) for index, row in enumerate(typed)])


@pytest.mark.parametrize("case", [case for case in CASES if "expect" in case], ids=lambda case: case["name"])
def test_audit_gives_the_right_answer(store, case):
    fill(store, case["rows"])
    result = store.audit(case.get("model"))
    groups = {group["group"]: group for group in result["groups"]}
    assert bool(groups) == bool(case["expect"])
    for name, expected in case["expect"].items():
        assert {metric: groups[name][metric] for metric in expected} == pytest.approx(expected, abs=6e-4)
    if "findings" in case:
        assert sorted([f["metric"], f["group"]] for f in result["findings"]) == sorted(case["findings"])


@pytest.mark.parametrize("case", [case for case in CASES if "error" in case], ids=lambda case: case["name"])
def test_a_wrong_config_is_diagnosed(store, case):
    fill(store, case["rows"])
    with pytest.raises(ConfigError) as raised:
        store.audit(case.get("model"))
    for text in case["error"]:
        assert text in str(raised.value)
