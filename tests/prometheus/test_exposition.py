"""prometheus-client's parsers read our text back to the samples that we meant to write."""

import io
import math

import numpy as np
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from prometheus_client.parser import text_string_to_metric_families as parse_exposition

from exporter.core.durations import format_instant
from exporter.daemon.publisher import Publisher
from exporter.prometheus import exposition, gauges
from exporter.prometheus.gauges import HELP, PREFIX, Gauge
from tests.stores import DAY, HOUR, NOW

GROUPS = ('a "quoted" name', "back\\slash\\", "two\nlines", "not a newline: \\n", 'x",y="z"} 1 # {', "100%s %d é 日本")
SEGMENTS = ('north\\"', "{south},=")
VERSIONS = ("v1\\", '"v2"')
TARGET = {"job": 'a "job"\n', "instance": "host\\:1\r\t"}
COLUMNS = {
    **dict.fromkeys(("id", "ts", "pred", "label", "decision"), "int"),
    **dict.fromkeys(("g", "h", "tenant", "version", "product"), "text"),
    **dict.fromkeys(("score", "rate", "x"), "float"),
}
MODEL = {
    "min_group_size": 30,
    "windows": ["7d", "20d"],
    "bucket": "1d",
    "split_by": "tenant",
    "control": "product",
    "predictions": {"score": "score", "decision": "decision", "version": "version", "sample_rate": "rate"},
    "attributes": {"g": {}, "h": {"reference": "p", "population": {"p": 0.5, "q": 0.5}}},
    "intersections": [["g", "h"]],
    "features": ["x"],
    "baseline": {"since": format_instant(NOW - 20 * DAY), "until": format_instant(NOW - 10 * DAY)},
    "rules": [{"metric": "disparate_impact", "min": 0.8}, {"metric": "proxy_strength", "max": 0.5}],
}


@pytest.fixture
def evaluation(sqlite):
    """The first group is approved a third as often as the others, and a few predictions are unusable."""
    rng = np.random.default_rng(0)

    def pick(values):
        return values[rng.integers(len(values))]

    def row(number):
        group, score = pick(GROUPS), float(rng.random())
        approved = int(score > (0.8 if group == GROUPS[0] else 0.4))
        integers = number, int(NOW - rng.uniform(0, 20 * DAY)), approved if number % 100 else 7, pick((0, 1)), approved
        texts = group, pick(("p", "q", "n/a")), pick(SEGMENTS), pick(VERSIONS), pick(("car", "home"))
        return *integers, *texts, score, pick((0.5, 1.0)), float(rng.random())

    sqlite.create("predictions", COLUMNS, map(row, range(6000)))
    watch = sqlite.watch(MODEL)
    watch.monitor.refresh()
    return watch.monitor.evaluation


def intended(evaluation, monkeypatch, extra=None):
    """Returns {(name, labels): value} for an evaluation, with label values that have never been escaped or parsed."""
    texts = []

    def numbered(name, value):
        """Writes a value's place in `texts` instead of the value, which leaves nothing to escape."""
        if not value:
            return ""
        texts.append(value)
        return f'{name}="{len(texts) - 1}"'

    def labels_of(text):
        pairs = (pair.replace('"', "").split("=") for pair in text.split(","))
        return frozenset((name, texts[int(value)] if value.isdigit() else value) for name, value in pairs)

    with monkeypatch.context() as patch:
        patch.setattr(gauges, "_label", numbered)
        for cached in ("_group_text", "_series_labels"):
            patch.setattr(gauges, cached, getattr(gauges, cached).__wrapped__)
        samples = gauges.evaluation_samples(evaluation, extra)
    return {
        (PREFIX + name, labels_of(labels)): value
        for name, family in samples.items()
        for labels, value in zip(*family.present(), strict=True)
    }


def samples_of(families):
    """Returns the samples of parsed families, each of which must be a gauge that comes once with its help text."""
    families = list(families)
    assert len({family.name for family in families}) == len(families)
    for family in families:
        assert (family.type, family.documentation) == ("gauge", HELP[family.name.removeprefix(PREFIX)])
    return [sample for family in families for sample in family.samples]


def assert_same(samples, expected):
    values = {(sample.name, frozenset(sample.labels.items())): sample.value for sample in samples}
    assert len(values) == len(samples)
    assert values.keys() == expected.keys()
    assert [key for key, value in values.items() if not math.isclose(value, expected[key], rel_tol=1e-14)] == []


def label_values(samples, label):
    return {sample.labels[label] for sample in samples if label in sample.labels}


def test_the_exposition_is_read_back_to_the_same_samples(evaluation, monkeypatch):
    text = exposition.join([exposition.render(gauges.evaluation_samples(evaluation))]).decode()
    samples = samples_of(parse_exposition(text))
    assert_same(samples, intended(evaluation, monkeypatch))
    assert label_values(samples, "group") >= set(GROUPS)
    assert label_values(samples, "segment") == set(SEGMENTS)
    assert label_values(samples, "version") == set(VERSIONS)
    names = {sample.name.removeprefix(PREFIX) for sample in samples if sample.value}
    assert names >= {"breach", "rule_bound", "withheld", "unusable_rows", "non_answer_rows", "logged_predictions"}
    assert names >= {"proxy_strength", "population_shift", "representation_ratio", "decision_disparate_impact"}


def test_a_backfill_is_read_back_to_the_same_samples_at_every_time(evaluation, monkeypatch):
    monkeypatch.setattr(exposition, "_POINTS_IN_MEMORY", 1)  # Each series is then joined from several runs.
    times = [int(NOW), int(NOW) + HOUR]
    output = io.BytesIO()
    exposition.write_openmetrics([(evaluation, [time]) for time in times], TARGET, output)
    samples = samples_of(parse_openmetrics(output.getvalue().decode()))
    expected = intended(evaluation, monkeypatch, TARGET)
    assert {sample.timestamp.sec for sample in samples} == set(times)
    for time in times:
        assert_same([sample for sample in samples if sample.timestamp.sec == time], expected)
    assert all(TARGET.items() <= sample.labels.items() for sample in samples)


def test_gauges_of_several_models_and_of_the_daemon_are_read_back_without_what_is_not_finite():
    publisher = Publisher()
    values = dict(zip(GROUPS, (0.1, -2.5e-300, 1.5e300, 1781526600.123, math.nan, math.inf), strict=True))
    for model in SEGMENTS:
        publisher.post_gauges(model, "jobs", [Gauge("retrain_jobs", {"status": s}, v) for s, v in values.items()])
    publisher.post_gauges("", "reload", [Gauge("config_last_reload_successful", {}, 1)])
    samples = samples_of(parse_exposition(publisher.exposition().decode()))
    expected = {
        ("fairness_retrain_jobs", frozenset({("model", model), ("status", status)})): value
        for model in SEGMENTS
        for status, value in values.items()
        if math.isfinite(value)
    }
    expected["fairness_config_last_reload_successful", frozenset()] = 1
    assert_same([sample for sample in samples if sample.name != "fairness_build_info"], expected)


def test_a_renderer_reuses_the_lines_of_a_gauge_only_while_its_labels_and_values_are_the_same():
    def samples(group, value):
        return gauges.gauge_samples([Gauge("up", {}, 1), Gauge("predictions", {"group": group}, value)], {"model": "m"})

    renderer = exposition.Renderer()
    first = renderer.render(samples("a", 1))
    for group, value in [("a", 2), ("b", 2), ("b", math.nan), ("b", math.nan), ("b", 0.0), ("b", -0.0)]:
        rendered = renderer.render(samples(group, value))
        assert rendered == exposition.render(samples(group, value))
        assert rendered["up"] is first["up"]
    assert renderer.render(gauges.gauge_samples([], {})) == {}
