"""From the bytes of a YAML file to plain data, within limits, and with errors that quote none of its text."""

import re
from itertools import count
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from exporter.errors import ConfigError

MAX_DEPTH = 20
MAX_VALUES = 200_000  # with aliases expanded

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
    "cannot start any token": f"a value starts with a character that YAML reserves; {_QUOTE}",
    "could not find expected ':'": 'a key lacks its ": "',
    "expected <block end>": f"the indentation does not line up, or text follows a quote or bracket; else {_QUOTE}",
    "expected ','": f"a bracket is not closed, or a value inside brackets holds one; close it, or {_QUOTE}",
    "escape": "a backslash in double quotes starts an escape; use single quotes",
    "unexpected end of stream": "a quote is not closed",
    "another document": "a second document starts; remove the ---",
    "for merging": "<< takes the alias of a mapping, or a list of them",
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
        _prepare(root, path, 0, count())
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        said = str(error.problem or error.context)
        problem = next((words for sign, words in _PROBLEMS.items() if sign in said), f"not valid YAML; {_QUOTE}")
        # What is left open is found only later, so the place where it began is the one to show.
        opened = "simple key" in str(error.context) or "unexpected end" in said or "expected ','" in said
        mark = (error.context_mark if opened else error.problem_mark) or error.context_mark
        raise ConfigError(f"{path}, line {mark.line + 1}: {problem}") from None
    except ReaderError as error:
        raise ConfigError(
            f"{path} is not UTF-8 text, or holds a control character, at position {error.position}; save it as UTF-8"
        ) from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError):
        raise ConfigError(f"{path} holds a key, tag or directive that is not valid here; quote it") from None


def _prepare(node: Node, path: Path, depth: int, seen: "count[int]") -> None:
    """Runs before anything is built, since building is what a chain of merges would blow up."""
    if next(seen) > MAX_VALUES or depth > MAX_DEPTH:
        raise ConfigError(f"{path}: with its aliases, past the limit of {MAX_VALUES:,} values in {MAX_DEPTH} levels")
    if isinstance(node, SequenceNode):
        for item in node.value:
            _prepare(item, path, depth + 1, seen)
    elif isinstance(node, MappingNode):
        lines: dict[str, int] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode):
                raise ConfigError(f"{path}, line {line}: a key is in brackets; if it is text, {_QUOTE}")
            if key.value in lines:  # the library lets a duplicate pass beside a merge
                raise ConfigError(
                    f'{path}, line {line}: duplicate key "{shown_key(key.value)}", first on line {lines[key.value]}'
                )
            lines[key.value] = line
            _prepare(key, path, depth + 1, seen)
            _prepare(value, path, depth + 1, seen)
    elif node.tag in (f"{_TAG}int", f"{_TAG}float", f"{_TAG}timestamp") and not _PLAIN_NUMBER.fullmatch(node.value):
        # Region 010 and version 1.10 are names. A key that wants a number or a time reads it from the text.
        node.tag = f"{_TAG}str"
