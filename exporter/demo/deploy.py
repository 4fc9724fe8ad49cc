"""The demo's `promote` command. It leaves the model card where the lender looks for one."""

import sys
from pathlib import Path

from exporter.demo.config_file import DEPLOYED

if __name__ == "__main__":
    partial = Path(f"{DEPLOYED}.partial")
    partial.write_bytes(sys.stdin.buffer.read())
    partial.replace(DEPLOYED)
