"""Loads a YAML file into a validated `Config`, or raises one error that says what is wrong and where.

The file's size is limited, and an error in its YAML never quotes the text, which may hold a password.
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

MAX_BYTES = 512 * 1024
MAX_DEPTH = 20
# These two apply to the document with its aliases expanded.
MAX_VALUES = 200_000
MAX_CHARACTERS = 10_000_000

_TAG = "tag:yaml.org,2002:"
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d*[1-9]|\.0)?")
_QUOTE = "put the value in quotes"
# Our message for each phrase of the YAML parser's. Its own message is never shown, since it may quote a password.
_SYNTAX_MESSAGES = {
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

# Matches ${VAR}, its escaped form $${VAR}, and the shell's forms with a modifier, such as ${VAR:-default}.
_VARIABLE = re.compile(r"\$(?P<escape>\$?)\{(?P<name>[A-Za-z_]\w*)(?P<modifier>[-:?+=][^{}]*)?\}")
# Our message for each type of pydantic error.
_VALIDATION_MESSAGES = {
    "missing": "required",
    "model_type": "expected keys and values",
    "dict_type": "expected keys and values",
    "tuple_type": "expected a list",
    "string_type": "expected text",
}


def load_config(path: Path) -> Config:
    """Returns the validated config in the file at `path`."""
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
    """Returns the validated config for a parsed YAML document. Its relative paths start at `folder`."""
    if not isinstance(document, dict):
        raise ConfigError('the config must hold "sources" and "models"; "fairness-exporter init" writes one')
    # Top-level x- keys only hold YAML anchors, as in a compose file.
    settings = {key: value for key, value in document.items() if not str(key).startswith("x-")}
    try:
        return Config.model_validate(_expand_variables(settings, ()), context={"folder": folder})
    except ValidationError as error:
        raise ConfigError(_describe_validation_error(error.errors(include_input=False)[0])) from None


def escape_variables(text: str) -> str:
    """Returns what to write in a config so that it is read as `text`, with no ${VAR} expanded."""
    return _VARIABLE.sub(r"$\g<0>", text)


def _expand_variables(value: object, keys: tuple[object, ...]) -> object:
    """Returns a copy of the value found under `keys`, with each ${VAR} replaced from the environment.

    $${VAR} stands for the text ${VAR}.
    """
    if isinstance(value, dict):
        return {key: _expand_variables(item, (*keys, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand_variables(item, (*keys, index)) for index, item in enumerate(value)]

    def replace(match: re.Match[str]) -> str:
        if match["escape"]:
            return match[0].removeprefix("$")
        if match["modifier"]:  # if it were left as text, "${TOKEN:?}" itself would become the token
            raise ConfigError(
                f"{_dotted(keys)}: write ${{VAR}} with no default or prefix, or $${{ for that text itself"
            )
        if match["name"] not in os.environ:
            raise ConfigError(f"{_dotted(keys)}: the environment variable {match['name']} is not set")
        return os.environ[match["name"]]

    return _VARIABLE.sub(replace, value) if isinstance(value, str) else value


def _describe_validation_error(error: ErrorDetails) -> str:
    """Returns pydantic's error as "path.to.key: what is wrong"."""
    keys = [str(part) for part in error["loc"] if part != "[key]"]
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, KeyedError):
        keys.append(cause.key)
    if cause:
        message = str(cause)
    elif error["type"] == "too_long":
        message = f"has more than the limit of {error['ctx']['max_length']:,} entries"
    elif error["type"] == "too_short":
        message = "must not be empty"
    else:
        message = _VALIDATION_MESSAGES.get(error["type"], error["msg"].replace("Input should", "must"))
    return f"{_dotted(keys)}: {message}"


def _dotted(keys: Iterable[object]) -> str:
    return ".".join(map(_safe_key, keys))


def _safe_key(key: object) -> str:
    """Returns a key as it may be shown. A slip in the YAML can turn part of a URL, and so a password, into a key."""
    return "(hidden)" if re.search(r"[@:=?#%]", str(key)) else str(key)[:200]


def _parse_yaml(content: bytes, path: Path) -> object:
    """Returns the YAML document as plain dicts, lists and scalars. `path` is used only in messages."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(content)
        if root is None:
            return None
        _NodeChecker(path).visit(root, ())
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        raise ConfigError(_describe_syntax_error(error, content, path)) from None
    except ReaderError as error:
        raise ConfigError(
            f"{path} is not UTF-8 text, or holds a control character, at position {error.position}; save it as UTF-8"
        ) from None
    except YAMLError, ValueError, TypeError, KeyError, AssertionError:
        raise ConfigError(f"{path} holds a key, tag or directive that is not valid here; quote it") from None


def _describe_syntax_error(error: MarkedYAMLError, content: bytes, path: Path) -> str:
    """Returns the YAML parser's error as "file, line N: what is wrong", in words that quote nothing from the file."""
    original = str(error.problem or error.context)
    matching = (message for phrase, message in _SYNTAX_MESSAGES.items() if phrase in original)
    problem = next(matching, f"not valid YAML; {_QUOTE}")
    if "\N{NO-BREAK SPACE}".encode() in content:
        problem += ". The file holds no-break spaces, which YAML takes for text; replace them"
    # The parser notices an unfinished key, quote or bracket only later, so the line to show is where it began.
    unfinished = "simple key" in str(error.context) or "unexpected end" in original or "expected ','" in original
    mark = error.context_mark if unfinished else error.problem_mark or error.context_mark
    return f"{path}, line {mark.line + 1}: {problem}"


@dataclass
class _NodeChecker:
    """A walk over the YAML nodes that enforces the limits, refuses duplicate keys, and keeps some scalars as text.

    It runs before any Python object is built, since that is where a chain of merges would exhaust the memory.
    """

    path: Path
    values: int = 0
    characters: int = 0

    def visit(self, node: Node, keys: tuple[str, ...]) -> None:
        """Checks the node found under `keys`, and everything below it."""
        self.values += 1
        if isinstance(node, ScalarNode):
            self.characters += len(node.value)
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS or len(keys) > MAX_DEPTH:
            raise ConfigError(
                f"{self.path}: with its aliases, past the limit of {MAX_VALUES:,} values in {MAX_DEPTH} levels, "
                f"or of {MAX_CHARACTERS:,} characters"
            )
        if isinstance(node, SequenceNode):
            for item in node.value:
                self.visit(item, (*keys, ""))
        elif isinstance(node, MappingNode):
            self._visit_mapping(node, keys)
        elif node.tag == f"{_TAG}timestamp" or _is_numeric_name(node, keys):
            node.tag = f"{_TAG}str"
        elif isinstance(node, ScalarNode) and not node.style and re.match("\\w+:\N{NO-BREAK SPACE}", node.value):
            line = node.start_mark.line + 1
            raise ConfigError(f"{self.path}, line {line}: a no-break space follows a key; write a plain space")

    def _visit_mapping(self, node: MappingNode, keys: tuple[str, ...]) -> None:
        line_of_key: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise ConfigError(f"{self.path}, line {line}: a key is in brackets; if it is text, {_QUOTE}")
            if key.value in line_of_key:  # the library lets a duplicate pass beside a merge
                name, first = _safe_key(key.value), line_of_key[key.value]
                raise ConfigError(f'{self.path}, line {line}: duplicate key "{name}", first on line {first}')
            line_of_key[key.value] = line
            self.visit(key, keys)
            self.visit(value, (*keys, key.value))


def _is_numeric_name(node: Node, keys: tuple[str, ...]) -> bool:
    """Returns whether YAML would read the node as a number and lose its spelling, as for region 010 or version 1.10.

    Such a value is kept as text, which a key that wants a number converts later. A webhook's body has no schema to
    do that, so its numbers stay numbers.
    """
    is_number = node.tag in (f"{_TAG}int", f"{_TAG}float")
    return is_number and not _PLAIN_NUMBER.fullmatch(node.value) and ("webhook", "body") not in pairwise(keys)
