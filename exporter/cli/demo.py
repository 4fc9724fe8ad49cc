"""`demo`."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from exporter.cli.console import parsed


def demo(
    listen: Annotated[str, typer.Option(metavar="ADDR", help="HOST:PORT to serve on.")] = "127.0.0.1:19780",
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Keep its files here. Default: a temporary folder.")
    ] = None,
    state: Annotated[str | None, typer.Option(metavar="URL", help="The state database. Default: SQLite.")] = None,
) -> None:
    """Simulate a lender in SQLite and monitor it live, with no set-up."""
    from exporter.config.schema import parse_address
    from exporter.demo.show import run_demo

    address = parsed("--listen", listen, parse_address)
    with ExitStack() as stack:
        folder = folder or Path(stack.enter_context(TemporaryDirectory(prefix="fairness-demo-")))
        run_demo(folder.absolute(), str(address), state)
