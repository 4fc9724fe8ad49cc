"""Finds the programs that tests run."""

import os
import shutil
from pathlib import Path
from unittest import SkipTest


class MissingProgramError(SkipTest):
    """pytest skips a test that raises this, with the message as the reason."""


def find_program(*names, prefer=()):
    """The first of the names found in the preferred folders, on PATH, or where Debian keeps daemons."""
    path = os.pathsep.join([*map(str, prefer), *os.get_exec_path(), "/usr/sbin"])
    for name in names:
        if found := shutil.which(name, path=path):
            return Path(found)
    raise MissingProgramError(f"{' or '.join(names)} is not installed")
