"""The same log on the other engines: python -m benchmarks.engines [ROWS [ENGINE ...]]"""

import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import mean

from benchmarks.log import DAY, model
from benchmarks.measuring import Watched, row, timed
from tests.servers import MariaDB, Trino
from tests.stores import Store

_TIMES = {
    "sqlite": "datetime({}, 'unixepoch')",
    "mariadb": "CAST(FROM_UNIXTIME({}) AS DATETIME)",
    "duckdb": "make_timestamp(CAST({} AS BIGINT) * 1000000)",
    "parquet": "make_timestamp(CAST({} AS BIGINT) * 1000000)",
    "trino": "CAST(from_unixtime({}) AS TIMESTAMP(3))",
}
_HAND_WRITTEN = """SELECT CASE {} END, race, sex, approved, repaid, COUNT(*)
    FROM {predictions} LEFT JOIN {outcomes} ON prediction_id = id GROUP BY 1, 2, 3, 4, 5"""


def build(store: Store, rows: int, start: int) -> None:
    """Fills the store with thirty days up to `start`, and an hour more to come."""
    store.create("digits", {"d": "int"}, [(digit,) for digit in range(1000)])
    step, moment = 30 * DAY / rows, _TIMES[store.engine].format
    numbers = (
        f"SELECT a.d * 1000000 + b.d * 1000 + c.d AS i FROM digits a, digits b, digits c WHERE a.d <= {rows // 10**6}"
    )
    numbers = f"({numbers}) n WHERE i < {rows + int(3600 / step)}"
    created = f"ROUND({start - 30 * DAY} + i * {step}e0)"
    store.execute(
        f"""CREATE TABLE predictions AS SELECT i AS id, {moment(created)} AS created_at,
            CASE WHEN i % 2 = 0 THEN 'female' ELSE 'male' END AS sex,
            CASE i % 5 WHEN 0 THEN 'white' WHEN 1 THEN 'black' WHEN 2 THEN 'asian' ELSE 'other' END AS race,
            CASE WHEN i % 7 < 3 THEN 1 ELSE 0 END AS approved FROM {numbers} ORDER BY i""",
        f"""CREATE TABLE coming AS SELECT i AS prediction_id, CASE WHEN i % 11 < 8 THEN 1 ELSE 0 END AS repaid,
            {moment(f"{created} + i * 7919 % {2 * DAY}")} AS loaded_at
            FROM {numbers} AND i % 13 > 0 AND {created} + i * 7919 % {2 * DAY} < {start + 3600} ORDER BY 3""",
        f"CREATE TABLE outcomes AS SELECT * FROM coming WHERE loaded_at < {moment(start)}",
        f"CREATE TABLE soon AS SELECT * FROM coming WHERE loaded_at >= {moment(start)}",
    )
    if store.engine in ("sqlite", "mariadb"):
        indexed = ("predictions (id)", "predictions (created_at)", "outcomes (prediction_id)", "outcomes (loaded_at)")
        store.execute(*(f"CREATE INDEX index_{number} ON {columns}" for number, columns in enumerate(indexed)))
        store.execute("ANALYZE" if store.engine == "sqlite" else "ANALYZE TABLE predictions, outcomes")


def export(store: Store, name: str, select: str) -> None:
    """Writes rows to a Parquet file, in the folder of their table."""
    (store.folder / name).parent.mkdir(exist_ok=True)
    store.execute(f"COPY ({select}) TO '{store.folder / name}.parquet'")


def measure(store: Store, rows: int) -> None:
    start = int(time.time())
    build(store, rows, start)
    url, models = store.url, [model(inserted_at=on) for on in (True, False)]
    tables = {"predictions": "predictions", "outcomes": "outcomes"}
    if store.engine == "parquet":
        url, tables = "duckdb://", {table: f"'{store.folder}/{table}/*.parquet'" for table in tables}
        for table, each in product(tables, models):
            export(store, f"{table}/first", f"SELECT * FROM {table}")
            each[table]["table"] = tables[table].strip("'")
    edges = (_TIMES[store.engine].format(start - days * DAY) for days in (30, 9, 7, 3, 2, 1))
    sql = _HAND_WRITTEN.format(" ".join(f"WHEN created_at < {edge} THEN {i}" for i, edge in enumerate(edges)), **tables)
    paths = [Watched(url, each, store.folder / str(number), start) for number, each in enumerate(models)]
    query = min(timed(lambda: paths[0].database.rows(sql)) for _ in range(2))
    loads, refreshes = [watched.refresh(start) for watched in paths], []
    for now in range(start + 60, start + 1500, 60):
        since, until = (_TIMES[store.engine].format(moment) for moment in (now - 60, now))
        arrived = f"SELECT * FROM soon WHERE loaded_at >= {since} AND loaded_at < {until}"
        if store.engine == "parquet":
            export(store, f"outcomes/{now}", arrived)
        else:
            store.execute(f"INSERT INTO outcomes {arrived}")
        refreshes.append([watched.refresh(now) for watched in paths])
    means = [mean(costs) for costs in zip(*refreshes, strict=True)]
    figures = [query, loads[0], means[0], loads[1], means[1]]
    row(store.engine, *figures)


def main(rows: int = 1_000_000, *engines: str) -> None:
    row(f"{rows:,} rows, seconds", "query", "first load", "refresh", "first load without inserted_at", "refresh")
    for engine in engines or _TIMES:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            servers = {"mariadb": lambda: MariaDB({"innodb_buffer_pool_size": "4G"}), "trino": lambda: Trino(heap="6G")}
            url = f"{'duckdb' if engine == 'parquet' else engine}:///{folder}/log.db"
            if engine in servers:
                url = stack.enter_context(servers[engine]()).create_database()
            measure(Store(engine, url, folder), rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])
