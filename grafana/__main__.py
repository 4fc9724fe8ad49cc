"""Rewrites the committed files. `make grafana` runs this from the repository's root."""

from pathlib import Path

from .files import committed_files, write

write(committed_files(), Path())
