"""From a YAML file to a validated config, or one message saying what is wrong and where."""

import os
import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from exporter.config.schema import Config
from exporter.config.types import KeyedError
from exporter.errors import ConfigError

MAX_BYTES = 512 * 1024
MAX_DEPTH = 20
MAX_VALUES = 200_000  # with aliases expanded

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_EXPECTED = {
    "missing": "required",
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
}


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f'cannot read {path}: {error.strerror}; name the config with -c, or start one with "fairness-exporter init"'
        ) from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{path} is past the limit of {MAX_BYTES // 1024} KiB")
    return parse_config(_parse_yaml(content, path), path.parent)


def parse_config(document: object, folder: Path) -> Config:
    if not isinstance(document, dict):
        raise ConfigError('the config must hold "sources" and "models"; "fairness-exporter init" writes one')
    # Top-level x- keys only hold YAML anchors, as in a compose file.
    settings = {key: value for key, value in document.items() if not str(key).startswith("x-")}
    try:
        return Config.model_validate(_expand(settings, (), count()), context={"folder": folder})
    except ValidationError as error:
        raise ConfigError(_describe(error.errors(include_input=False)[0])) from None


def _parse_yaml(content: bytes, path: Path) -> object:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        return yaml.load(content)
    except MarkedYAMLError as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = error.problem_mark or error.context_mark
        problem = str(error.problem or error.context)
        if isinstance(error, DuplicateKeyError):
            problem = problem.partition(" with value")[0]
        elif "\\t" in problem:
            problem = "found a tab; YAML is indented with spaces"
        elif "depth" in problem:
            problem = f"nested past the limit of {MAX_DEPTH} levels"
        else:
            problem = re.sub(r"""'[^'<]{4,}'|"[^"]{4,}\"""", "(text)", problem)
        raise ConfigError(f"{path}, line {mark.line + 1}: {problem}") from None
    except ReaderError as error:
        raise ConfigError(f"{path} is not UTF-8 text, at byte {error.position}; save it as UTF-8") from None
    except (YAMLError, ValueError, TypeError):
        raise ConfigError(f"{path} holds a key, date or number that is not valid YAML; quote it") from None


def _expand(value: object, place: tuple[object, ...], seen: Iterator[int]) -> object:
    """A copy with ${VAR} replaced in every value; $${VAR} stands for the text ${VAR}."""
    if next(seen) > MAX_VALUES or len(place) > MAX_DEPTH:
        raise ConfigError(f"the config's aliases expand past the limit of {MAX_VALUES:,} values in {MAX_DEPTH} levels")
    if isinstance(value, dict):
        return {key: _expand(item, (*place, key), seen) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, (*place, index), seen) for index, item in enumerate(value)]

    def replace(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            raise ConfigError(f"{'.'.join(map(str, place))}: the environment variable {match[2]} is not set")
        return os.environ[match[2]]

    return _VARIABLE.sub(replace, value) if isinstance(value, str) else value


def _describe(error: ErrorDetails) -> str:
    place = [str(part) for part in error["loc"] if part != "[key]"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, KeyedError):
        place.append(cause.key)
    if cause:
        message = str(cause)
    elif error["type"] in ("too_long", "too_short"):
        limits = error["ctx"]
        many = "max_length" in limits
        message = f"has more than the limit of {limits['max_length']:,} entries" if many else "must not be empty"
    else:
        message = _EXPECTED.get(error["type"], error["msg"].replace("Input should", "must"))
    return f"{'.'.join(place)}: {message}"
