"""A small biased log, and a config that refreshes it every second."""

import json
import time

from tests.stores import at, merged

LIVE = {"outcomes": {"table": "outcomes", "id": "pid", "inserted_at": "loaded"}, "windows": ["1d"]}


def fill(store):
    """Group a is favored 8 times in 10, and group b 4 times."""
    rows = [(i, at(time.time() - 7200), "ab"[i % 2], int(i // 2 % 10 < (8, 4)[i % 2])) for i in range(1000)]
    store.create("predictions", {"id": "int", "ts": "time", "g": "text", "pred": "int"}, rows)
    store.create("outcomes", {"pid": "int", "label": "int", "loaded": "time"})


def write_config(store, changes=None, **top):
    document = store.document(merged(LIVE, changes or {}), listen="${LISTEN}", interval="1s")
    path = store.folder / "fairness.yaml"
    path.write_text(json.dumps(merged(document, top)))
    return path


def impact(scrape, model="m"):
    return scrape.value("fairness_disparate_impact", model=model, group="b")


def is_up(scrape):
    return scrape.value("fairness_up", model="m") == 1


def is_down(scrape):
    return scrape.value("fairness_up", model="m") == 0
