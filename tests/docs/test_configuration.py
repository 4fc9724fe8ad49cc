"""The reference pages agree with the config's schema, the commands and the limits in the code."""

import re

import pytest
import typer.main
from pydantic import TypeAdapter
from ruamel.yaml import YAML

from exporter.analysis.backfill import MAX_STEPS
from exporter.cli.commands import app
from exporter.config.columns import Attribute, Feature, Outcomes, Predictions
from exporter.config.load import MAX_BYTES, MAX_CHARACTERS, MAX_DEPTH, MAX_VALUES
from exporter.config.model import MAX_BUCKETS, Baseline, ModelConfig, RuleConfig
from exporter.config.retrain import MAX_ROWS, Retrain, Webhook
from exporter.config.schema import MAX_MODELS, Config, SourceConfig, TlsServerConfig
from exporter.core.counts import AggregationKind
from exporter.core.durations import MAX_YEARS
from exporter.daemon.http.retrain_route import MAX_BODY
from exporter.source.features import MAX_FEATURE_VALUES
from exporter.source.query.validation import MAX_COMBINATIONS, MAX_SERIES
from exporter.source.schema.expressions import MAX_CLASSES
from exporter.source.schema.source_schema import MAX_VERSIONS
from tests.docs.pages import sections

SECTIONS = {
    "Top level": Config,
    "sources.NAME": SourceConfig,
    "models.NAME": ModelConfig,
    "predictions": Predictions,
    "outcomes": Outcomes,
    "attributes.NAME": Attribute,
    "features.NAME": Feature,
    "baseline": Baseline,
    "rules": RuleConfig,
    "retrain.webhook": Webhook,
    "tls_server_config": TlsServerConfig,
}
COMMANDS = typer.main.get_command(app).commands


def table(text):
    """Returns the rows of the first table."""
    lines = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0].splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split(" | ")] for line in lines]


def written_defaults(title):
    """Returns each key in a section of configuration.md, with its default as the page gives it."""
    rows = table(sections("configuration.md", 3)[title])
    return {key: default for keys, default, _ in rows for key in re.findall(r"`(\w+)`", keys)}


@pytest.mark.parametrize("title", SECTIONS)
def test_every_key_is_listed_with_its_default(title):
    """A default in backticks is the schema's own value. One in words is worked out later, or is nothing."""
    written = written_defaults(title)
    fields = {field.alias or name: field for name, field in SECTIONS[title].model_fields.items()}
    assert written.keys() == fields.keys()
    for key, field in fields.items():
        assert (written[key] == "required") == field.is_required(), key
        if literal := re.fullmatch("`([^`]*)`", written[key]):
            value = YAML(typ="safe").load(literal[1])
            assert TypeAdapter(field.rebuild_annotation()).validate_python(value) == field.default, key
        elif not field.is_required():
            assert field.default in (None, (), {}), key


def test_every_key_of_retrain_is_listed():
    """Its defaults are not compared, since some depend on the other keys or on the config's folder."""
    assert written_defaults("retrain").keys() == Retrain.model_fields.keys()


def test_every_command_is_listed():
    rows = table(sections("reference/commands.md", 2)["All commands"])
    assert {re.search(r"`(\w+)", row[0])[1] for row in rows} == set(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_of_a_command_is_listed(name):
    rows = table(sections("reference/commands.md", 3)[name])
    listed = {option for row in rows for option in re.findall(r"--[\w-]+", row[0])}
    options = {option for parameter in COMMANDS[name].params for option in parameter.opts if option.startswith("--")}
    assert listed == options - {"--config"}


def most(section, key):
    """Returns the largest value or length that the schema allows for a key."""
    [limit] = [
        n for rule in section.model_fields[key].metadata for a in ("max_length", "le") if (n := getattr(rule, a, 0))
    ]
    return limit


def test_the_limits_are_those_of_the_code():
    rows = table(sections("reference/limits.md", 2)["Sizes"])
    written = [int(number.replace(",", "")) for _, cell in rows for number in re.findall(r"\d+(?:,\d+)*", cell)]
    assert written == [
        *(MAX_BYTES // 1024, MAX_DEPTH, MAX_VALUES, MAX_CHARACTERS, MAX_MODELS),
        *(most(ModelConfig, key) for key in ("attributes", "max_groups", "max_segments")),
        *(MAX_CLASSES, MAX_SERIES, MAX_COMBINATIONS[AggregationKind.STRATA]),
        *(MAX_VERSIONS, MAX_COMBINATIONS[AggregationKind.VERSIONS], most(ModelConfig, "features"), MAX_FEATURE_VALUES),
        *(most(Attribute, "map"), most(Attribute, "bins"), most(ModelConfig, "windows"), most(ModelConfig, "rules")),
        *(most(ModelConfig, "accepted"), MAX_BUCKETS, MAX_YEARS, MAX_STEPS, MAX_ROWS, MAX_BODY >> 20),
    ]
