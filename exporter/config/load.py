"""From the bytes of a YAML file to plain data, within limits, and with errors that quote none of its text.

From a YAML file to a validated config, or one message saying what is wrong and where.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from exporter.config.schema import Config
from exporter.config.types import KeyedError
from exporter.core.errors import ConfigError

MAX_DEPTH = 20
MAX_VALUES, MAX_CHARACTERS = 200_000, 10_000_000  # with aliases expanded

_TAG = "tag:yaml.org,2002:"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d*[1-9]|\.0)?")
_QUOTE = "put the value in quotes"
# By a phrase of the parser's own message, which may go on to quote a password.
_PROBLEMS = {
    "'\\t'": "found a tab; YAML is indented with spaces",
    "depth": f"nested past the limit of {MAX_DEPTH} levels",
    "undefined alias": f"a * names no anchor defined above; if it is text, {_QUOTE}",
    "alphabetic or numeric": f"a value starts with *, & or %; {_QUOTE}",
    "mapping values are not allowed": f'a ": " is out of place; check the indentation, or {_QUOTE}',
    "'`'": "found a backtick; leave out the ``` lines around an example",
    "cannot start any token": f"a value starts with a character that YAML reserves; {_QUOTE}",
    "could not find expected ':'": 'a key lacks its ": "',
    "expected <block end>": f"the indentation does not line up, or text follows a quote or bracket; else {_QUOTE}",
    "expected ','": f"a bracket is not closed, or a value inside brackets holds one; close it, or {_QUOTE}",
    "escape": "a backslash in double quotes starts an escape; use single quotes",
    "unexpected end of stream": "a quote is not closed",
    "another document": "a second document starts; remove the ---",
    "for merging": "<< takes the alias of a mapping, or a list of them",
}

MAX_BYTES = 512 * 1024

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)([-:?+=][^{}]*)?\}")
_EXPECTED = {
    "missing": "required",
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
}


def shown_key(key: object) -> str:
    """A slip in the YAML can turn part of a URL into a key."""
    return "(hidden)" if re.search(r"[@:=?#%]", str(key)) else str(key)[:200]


def parse_document(content: bytes, path: Path) -> object:
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(content)
        if root is None:
            return None
        _Walk(path).visit(root, ())
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        said = str(error.problem or error.context)
        problem = next((words for sign, words in _PROBLEMS.items() if sign in said), f"not valid YAML; {_QUOTE}")
        # What is left open is found only later, so the place where it began is the one to show.
        opened = "simple key" in str(error.context) or "unexpected end" in said or "expected ','" in said
        mark = (error.context_mark if opened else error.problem_mark) or error.context_mark
        if "\N{NO-BREAK SPACE}".encode() in content:
            problem += ". The file holds no-break spaces, which YAML takes for text; replace them"
        raise ConfigError(f"{path}, line {mark.line + 1}: {problem}") from None
    except ReaderError as error:
        raise ConfigError(
            f"{path} is not UTF-8 text, or holds a control character, at position {error.position}; save it as UTF-8"
        ) from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError):
        raise ConfigError(f"{path} holds a key, tag or directive that is not valid here; quote it") from None


@dataclass
class _Walk:
    """Runs before anything is built, since building is what a chain of merges would blow up."""

    path: Path
    values: int = 0
    characters: int = 0

    def visit(self, node: Node, place: tuple[str, ...]) -> None:
        self.values += 1
        self.characters += len(node.value) if isinstance(node, ScalarNode) else 0
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS or len(place) > MAX_DEPTH:
            raise ConfigError(
                f"{self.path}: with its aliases, past the limit of {MAX_VALUES:,} values in {MAX_DEPTH} levels, "
                f"or of {MAX_CHARACTERS:,} characters"
            )
        if isinstance(node, SequenceNode):
            for item in node.value:
                self.visit(item, (*place, ""))
        elif isinstance(node, MappingNode):
            self._mapping(node, place)
        elif node.tag == f"{_TAG}timestamp" or _is_name(node, place):
            node.tag = f"{_TAG}str"
        elif isinstance(node, ScalarNode) and not node.style and re.match("\\w+:\N{NO-BREAK SPACE}", node.value):
            line = node.start_mark.line + 1
            raise ConfigError(f"{self.path}, line {line}: a no-break space follows a key; write a plain space")

    def _mapping(self, node: MappingNode, place: tuple[str, ...]) -> None:
        lines: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise ConfigError(f"{self.path}, line {line}: a key is in brackets; if it is text, {_QUOTE}")
            if key.value in lines:  # the library lets a duplicate pass beside a merge
                name, first = shown_key(key.value), lines[key.value]
                raise ConfigError(f'{self.path}, line {line}: duplicate key "{name}", first on line {first}')
            lines[key.value] = line
            self.visit(key, place)
            self.visit(value, (*place, key.value))


def _is_name(node: Node, place: tuple[str, ...]) -> bool:
    """Region 010 and version 1.10 stay text, from which a key that wants a number reads one.

    A webhook's body has no schema to do that, so its numbers stay numbers.
    """
    number = node.tag in (f"{_TAG}int", f"{_TAG}float")
    return number and not _PLAIN_NUMBER.fullmatch(node.value) and ("webhook", "body") not in pairwise(place)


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
    return parse_config(parse_document(content, path), path.parent)


def parse_config(document: object, folder: Path) -> Config:
    if not isinstance(document, dict):
        raise ConfigError('the config must hold "sources" and "models"; "fairness-exporter init" writes one')
    # Top-level x- keys only hold YAML anchors, as in a compose file.
    settings = {key: value for key, value in document.items() if not str(key).startswith("x-")}
    try:
        return Config.model_validate(_expand(settings, ()), context={"folder": folder})
    except ValidationError as error:
        raise ConfigError(_describe(error.errors(include_input=False)[0])) from None


def escape_variables(text: str) -> str:
    """What to write in a config for it to be read as `text`."""
    return _VARIABLE.sub(r"$\g<0>", text)


def _place(parts: Iterable[object]) -> str:
    return ".".join(map(shown_key, parts))


def _expand(value: object, place: tuple[object, ...]) -> object:
    """A copy with ${VAR} replaced in every value; $${VAR} stands for the text ${VAR}."""
    if isinstance(value, dict):
        return {key: _expand(item, (*place, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, (*place, index)) for index, item in enumerate(value)]

    def replace(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[3]:  # left as text, ${TOKEN:?} would be the token
            raise ConfigError(
                f"{_place(place)}: write ${{VAR}} with no default or prefix, or $${{ for that text itself"
            )
        if match[2] not in os.environ:
            raise ConfigError(f"{_place(place)}: the environment variable {match[2]} is not set")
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
    return f"{_place(place)}: {message}"
