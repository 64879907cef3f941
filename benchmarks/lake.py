"""Times queries on Iceberg and Delta tables of 2,000 files, in Trawl and its peers, on disk and on the slow S3.

    python3 benchmarks/lake.py path/to/release/trawl folder/for/the/data [--format delta] [--store s3]

It needs deltalake, pyiceberg[pyarrow,pyiceberg-core,sql-sqlite], polars and polars-iceberg. Each run opens the table
anew, and sums the same columns; the sums must be those of the rows that were written. The fastest peer counts. A first
query runs in a new process: a peer's has answered once on another table, and Trawl's time for `select 1` is taken off.
Later queries run in a process that has read this table, with each engine's default caches. An Iceberg table is opened
by its metadata file, as a catalog would give it. Exits with status 1 if Trawl is not twice as fast in every query.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import StaticTable

sys.path.insert(0, str(Path(__file__).parent / "scoreboard"))
from run import slow_s3

COMMITS, PARTITIONS, FILE_ROWS = 20, 100, 5000
BUCKET = "s3://bench"
LEAST_RATIO = 2.0
# By default the peers keep only a few requests in flight on a small machine.
S3_THREADS = 64
S3_SETTINGS = {"POLARS_NUM_READERS_PRE_INIT": 2 * S3_THREADS, "PYICEBERG_MAX_WORKERS": S3_THREADS}
TRAWL, LATER_QUERIES = "Trawl", 4
SUMMED = ["id", "amount", "quantity"]
Sums = list[float]
# Milliseconds, and the answer.
Run = tuple[float, Sums]


@dataclass(frozen=True)
class Query:
    name: str
    # A column, and its least and greatest wanted values.
    between: tuple[str, int, int] | None = None

    def condition(self) -> str:
        return "{0} >= {1} and {0} <= {2}".format(*self.between) if self.between else "true"

    def sql(self, relation: str) -> str:
        return f"select {', '.join(f'sum({it})' for it in SUMMED)} from {relation} where {self.condition()}"

    def expression(self) -> Any:
        if self.between is None:
            return pc.scalar(True)
        column, least, greatest = self.between
        return (pc.field(column) >= least) & (pc.field(column) <= greatest)


QUERIES = [
    Query("every row"),
    Query("one partition of 100", ("shop", 42, 42)),
    Query("1% of the ids", ("id", 4_200_000, 4_299_999)),
]


def rows_of(commit: int) -> pa.Table:
    rows, rng = PARTITIONS * FILE_ROWS, np.random.default_rng(commit)
    cities = pa.array([f"city number {it}" for it in range(500)])
    columns = {
        "id": np.arange(commit * rows, (commit + 1) * rows),
        "shop": np.arange(rows, dtype=np.int32) // FILE_ROWS,
        "customer": rng.integers(0, 100_000, rows, np.int32),
        "amount": rng.uniform(0, 500, rows).round(2),
        "quantity": rng.integers(1, 20, rows, np.int32),
        "city": cities.take(rng.integers(0, 500, rows)),
    }
    return pa.table(columns)


class BucketOnDisk(PyArrowFileIO):
    """Iceberg's metadata holds whole paths, and the slow S3 cannot be written to."""

    def on_disk(self, location: str) -> str:
        return location.replace(BUCKET, self.properties["folder"], 1)

    def new_input(self, location: str) -> Any:
        return super().new_input(self.on_disk(location))

    def new_output(self, location: str) -> Any:
        file = super().new_output(self.on_disk(location))
        file._location = location
        return file


def write(folder: Path, table_format: str, root: str, commits: int = COMMITS) -> str:
    """The table's path, which is written with the library's default options unless it is there."""
    name = "delta" if table_format == "delta" else "iceberg-s3" if root == BUCKET else "iceberg"
    folder.mkdir(parents=True, exist_ok=True)
    written = folder / f"{name}.written"
    if not written.exists() and table_format == "delta":
        for commit in range(commits):
            write_deltalake(folder / name, rows_of(commit), partition_by=["shop"], mode="append" if commit else "error")
        written.write_text(name)
    elif not written.exists():
        properties = {"py-io-impl": f"{__name__}.BucketOnDisk", "folder": str(folder)}
        catalog = SqlCatalog("bench", uri="sqlite:///:memory:", **properties)
        catalog.create_namespace("db")
        table = catalog.create_table("db.t", rows_of(0).schema, location=f"{root}/{name}")
        table.update_spec().add_identity("shop").commit()
        for commit in range(commits):
            table.append(rows_of(commit))
        written.write_text(table.metadata_location.removeprefix(f"{root}/"))
    return f"{root}/{written.read_text()}"


def sums_of(rows: pa.Table) -> Sums:
    return [pc.sum(rows[it]).as_py() for it in SUMMED]


def in_polars(scan: Callable[[], pl.LazyFrame], query: Query) -> Sums:
    frame = scan()
    if query.between:
        column, least, greatest = query.between
        frame = frame.filter((pl.col(column) >= least) & (pl.col(column) <= greatest))
    return list(frame.select(pl.col(SUMMED).sum()).collect(engine="streaming").row(0))


def in_deltalake_sql(path: str, query: Query) -> Sums:
    settings = {"datafusion.execution.target_partitions": str(S3_THREADS)} if path.startswith(BUCKET) else {}
    rows = pa.table(QueryBuilder(settings).register("t", DeltaTable(path)).execute(query.sql("t")).read_all())
    return [column[0].as_py() for column in rows.columns]


def in_deltalake_arrow(path: str, query: Query) -> Sums:
    files = DeltaTable(path).to_pyarrow_dataset()
    return sums_of(files.to_table(SUMMED, query.expression(), fragment_readahead=pa.io_thread_count()))


def in_pyiceberg(table: Callable[[], StaticTable], query: Query) -> Sums:
    return sums_of(table().scan(query.condition(), tuple(SUMMED)).to_arrow())


def peers(table_format: str, path: str) -> dict[str, Callable[[Query], Sums]]:
    if table_format == "delta":
        scan: Callable[[], pl.LazyFrame] = partial(pl.scan_delta, path)
        own = {"deltalake, SQL": partial(in_deltalake_sql, path), "deltalake, Arrow": partial(in_deltalake_arrow, path)}
    else:
        keys = {"s3.access-key-id": "bench", "s3.secret-access-key": "bench", "s3.region": "us-east-1"}
        table = partial(StaticTable.from_metadata, path, {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], **keys})
        scan, own = (lambda: pl.scan_iceberg(table())), {"pyiceberg": partial(in_pyiceberg, table)}
    return {"Polars": partial(in_polars, scan), **own}


def in_trawl(trawl: Path, sql: str) -> Sums:
    with tempfile.TemporaryDirectory() as home:
        env = {key: value for key, value in os.environ.items() if key.startswith("AWS_")} | {"TRAWL_HOME": home}
        output = subprocess.run([trawl, sql], env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(value) for value in output.splitlines()[-1].split(",")]


def timed(read: Callable[[], Sums]) -> Run:
    started = time.perf_counter()
    sums = read()
    return (time.perf_counter() - started) * 1000, sums


def trawl_run(trawl: Path, before: str, sql: str, times: int) -> Run:
    """What each of so many runs of `sql` adds to a process that runs `before`."""
    start, _ = timed(partial(in_trawl, trawl, before))
    whole, sums = timed(partial(in_trawl, trawl, before + f"; {sql}" * times))
    return (whole - start) / times, sums


def peer_run(table_format: str, name: str, query: Query, before: str | None, path: str) -> Run:
    """`before` is a table to read first."""
    if path.startswith(BUCKET):
        pa.set_io_thread_count(S3_THREADS)
    if before:
        peers(table_format, before)[name](query)
    return timed(partial(peers(table_format, path)[name], query))


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_in(child: ProcessPoolExecutor | None, run: Callable[[], Run]) -> Run:
    if child:
        return child.submit(run).result()
    with process() as new:
        return run_in(new, run)


def medians(runs: dict[str, Callable[[], Run]], expected: Sums, rounds: int) -> dict[str, float]:
    """The engines take turns. A peer that takes over twice as long as another is not run again."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            milliseconds, sums = run()
            times[name].append(milliseconds)
            assert all(math.isclose(a, b, rel_tol=1e-9) for a, b in zip(sums, expected, strict=True)), (name, sums)
        best = min(min(it) for name, it in times.items() if name != TRAWL)
        runs = {name: run for name, run in runs.items() if name == TRAWL or min(times[name]) < 2 * best}
    return {name: statistics.median(it) for name, it in times.items()}


def compare(args: argparse.Namespace, table_format: str, path: str, answers: dict[Query, Sums]) -> list[float]:
    """Prints the times, and gives the ratios."""
    if path.startswith(BUCKET):
        os.environ.update({key: str(value) for key, value in S3_SETTINGS.items()})
    folder, trawl, ratios = args.folder.resolve() / "small", args.trawl.resolve(), []
    small = write(folder, table_format, str(folder), commits=1)
    names = [name for name in peers(table_format, path) if name.startswith(args.peer)]
    with process() as warm:
        for name in names:
            run_in(warm, partial(peer_run, table_format, name, QUERIES[1], None, path))
        for query, expected in answers.items():
            sql = query.sql(f"read_{table_format}('{path}')")
            boards = {"first": (None, small, "select 1", 1), "later": (warm, None, sql, LATER_QUERIES)}
            for board, (child, other_table, before, times) in boards.items():
                runs: dict[str, Callable[[], Run]] = {
                    name: partial(run_in, child, partial(peer_run, table_format, name, query, other_table, path))
                    for name in names
                }
                found = medians(runs | {TRAWL: partial(trawl_run, trawl, before, sql, times)}, expected, args.rounds)
                ratios.append(min(found[name] for name in names) / found[TRAWL])
                store = "the slow S3" if path.startswith(BUCKET) else "disk"
                print(f"{table_format} on {store}, {query.name}, {board}: ratio {ratios[-1]:.1f}")
                for name, milliseconds in found.items():
                    print(f"  {milliseconds:9.1f} ms  {name}", flush=True)
    for key in S3_SETTINGS:
        os.environ.pop(key, None)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trawl", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--format", choices=["delta", "iceberg"], help="default: both")
    parser.add_argument("--store", choices=["disk", "s3"], help="default: both")
    parser.add_argument("--peer", default="", help="the start of a name, such as Polars; default: all")
    parser.add_argument("--rounds", type=int, default=3, help="0 only writes the tables")
    args = parser.parse_args()
    folder = args.folder.resolve()
    roots = [root for store, root in [("disk", str(folder)), ("s3", BUCKET)] if args.store in (store, None)]
    formats = [it for it in ["delta", "iceberg"] if args.format in (it, None)]
    tables = [(it, write(folder, it, root)) for it in formats for root in roots]
    if args.rounds == 0:
        return
    rows = pa.concat_tables(rows_of(commit) for commit in range(COMMITS))
    answers = {query: sums_of(rows.filter(query.expression())) for query in QUERIES}
    del rows
    ratios = []
    with slow_s3(folder) as endpoint:
        os.environ |= {"AWS_ACCESS_KEY_ID": "bench", "AWS_SECRET_ACCESS_KEY": "bench", "AWS_REGION": "us-east-1"}
        os.environ |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true", "AWS_EC2_METADATA_DISABLED": "true"}
        for table_format, path in tables:
            ratios += compare(args, table_format, path, answers)
    sys.exit(min(ratios) < LEAST_RATIO)


if __name__ == "__main__":
    main()
