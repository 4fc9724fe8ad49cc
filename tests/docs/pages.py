"""Finds the manual's pages, and the code in them."""

import re
import shlex
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose(text):
    """Returns the text without its blocks of code."""
    return _FENCE.sub("", text)


def blocks(text, *languages):
    """Returns the code of each block that is in one of these languages."""
    return [textwrap.dedent(code) for language, code in _FENCE.findall(text) if language in languages]


def sections(page, level):
    """Returns the text under each heading of this level, for a page in docs/."""
    parts = re.split(rf"^{'#' * level} (.*)\n", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    return {
        title: re.split(r"^##? ", text, flags=re.MULTILINE)[0]
        for title, text in zip(parts[1::2], parts[2::2], strict=True)
    }


def command_lines(text):
    """Returns our command lines in shell blocks and in backticks, from the program's name on."""
    lines = [
        line for code in blocks(text, "sh", "bash", "console", "") for line in code.replace("\\\n", " ").splitlines()
    ]
    lines += re.findall(r"`([^`]+)`", prose(text))
    found = (
        re.match(r"(?:\$ )?(?:\w+=\S+ )*(?:\S*/)?(fairness-exporter\s.*)", line.strip(), re.DOTALL) for line in lines
    )
    return [match[1] for match in found if match]


def split(line):
    """Returns the program's arguments, and the file that its output goes to, if any."""
    words = shlex.split(line, comments=True)[1:]
    end = next((i for i, word in enumerate(words) if word in (">", "|", "&", "&&")), len(words))
    return words[:end], words[end + 1] if words[end : end + 1] == [">"] else None
