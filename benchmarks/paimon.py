"""Times full and selective scans of Paimon tables of 10 million rows, in Trawl and in pypaimon.

    python3 benchmarks/paimon.py path/to/release/trawl folder/for/the/data

It needs pypaimon 2.1 and pypaimon-rust. Both sides sum the same columns, and Trawl's sums must be those of pypaimon's
Rust reader. pypaimon plans and reads in a process that has already imported it and opened the table; the faster of its
two readers counts. So Trawl's start is taken off too, and it runs with no cache. Exits with status 1 if Trawl is not
twice as fast in every scan, or if the append table costs over 1.2 times its bare files.
"""

import argparse
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pypaimon import CatalogFactory, Schema

ROWS, APPENDS = 10_000_000, 10
# After the first load, each commit rewrites every so-manyth key.
UPDATE_STEPS = [5, 7]
LEAST_RATIO, MOST_OVERHEAD = 2.0, 1.2
RUST, PYTHON, FROM_START = "pypaimon, Rust reader", "pypaimon, Python reader", ", from process start to exit"
COLUMNS = pa.schema(
    [
        ("id", pa.int64()),
        ("user", pa.int32()),
        ("amount", pa.float64()),
        ("quantity", pa.int32()),
        ("city", pa.string()),
    ]
)
TABLES = {"append": {}, "keyed": {"bucket": "4"}, "one_bucket": {"bucket": "1"}}


@dataclass(frozen=True)
class Scan:
    name: str
    columns: list[str]
    # A column, and its least and greatest wanted values.
    between: tuple[str, int, int] | None = None
    # Trawl's time is that of so many more statements in one process. A short scan needs many to outweigh the start.
    repeats: int = 4

    def sql(self, relation: str) -> str:
        sums = ", ".join(f"sum(octet_length({it}))" if it == "city" else f'sum("{it}")' for it in self.columns)
        condition = '"{}" between {} and {}'.format(*self.between) if self.between else "true"
        return f"select {sums} from {relation} where {condition};"


SCANS = [
    Scan("every row and column", COLUMNS.names),
    Scan("1% of the keys", ["id", "amount"], ("id", 4_200_000, 4_299_999), repeats=40),
    Scan("1% by another column", ["user", "amount"], ("user", 5000, 5999)),
]


def commit(table: Any, ids: Any, rng: np.random.Generator) -> None:
    rows, cities = len(ids), pa.array([f"city number {it}" for it in range(500)])
    values = [ids, rng.integers(0, 100_000, rows, np.int32), rng.uniform(0, 500, rows).round(2)]
    values += [rng.integers(1, 20, rows, np.int32), cities.take(rng.integers(0, 500, rows))]
    builder = table.new_batch_write_builder()
    write = builder.new_write()
    write.write_arrow(pa.table(values, COLUMNS.names).cast(schema_of(table)))
    builder.new_commit().commit(write.prepare_commit())
    write.close()


def schema_of(table: Any) -> pa.Schema:
    return table.new_read_builder().new_read().to_arrow([]).schema


def write(warehouse: Path) -> None:
    """With pypaimon's default options, but for statistics of values, which help it prune."""
    unfinished = warehouse.with_suffix(".part")
    catalog, rng = CatalogFactory.create({"warehouse": str(unfinished)}), np.random.default_rng(1)
    catalog.create_database("db", False)
    for name, options in TABLES.items():
        key = ["id"] if options else None
        schema = Schema.from_pyarrow_schema(COLUMNS, None, key, {"metadata.stats-mode": "full", **options})
        catalog.create_table(f"db.{name}", schema, False)
        table = catalog.get_table(f"db.{name}").copy({"write.native.enabled": "true"})
        for ids in np.split(np.arange(ROWS), APPENDS):
            commit(table, ids, rng)
        for step in UPDATE_STEPS if key else []:
            commit(table, np.arange(0, ROWS, step), rng)
    unfinished.rename(warehouse)


def in_pypaimon(table: Any, scan: Scan) -> list[float]:
    builder = table.new_read_builder().with_projection(scan.columns)
    if scan.between:
        builder = builder.with_filter(builder.new_predicate_builder().between(*scan.between))
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits())
    return [pc.sum(pc.binary_length(rows[it]) if it == "city" else rows[it]).as_py() for it in scan.columns]


def in_trawl(trawl: Path, home: Path, sql: str) -> list[float]:
    env = {"TRAWL_HOME": str(home), "TRAWL_CACHE_SIZE": "0"}
    output = subprocess.run([trawl], input=sql, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(value) for value in output.splitlines()[-1].split(",")]


def medians_ms(readers: dict[str, Callable[[], list[float]]], rounds: int) -> dict[str, float]:
    """The readers take turns, and the first gives the right sums. A peer that is wrong, or three times slower than
    the first, is not run again."""
    times: dict[str, list[float]] = {name: [] for name in readers}
    expected: list[float] = []
    for _ in range(rounds):
        for name, read in list(readers.items()):
            started = time.perf_counter()
            sums = read()
            times[name].append((time.perf_counter() - started) * 1000)
            expected = expected or sums
            if not all(math.isclose(a, b, rel_tol=1e-9) for a, b in zip(sums, expected, strict=True)):
                assert name == PYTHON, (name, sums, expected)
                print(f"{name} is left out: it gives {sums}, not {expected}")
                del readers[name], times[name]
            elif name == PYTHON and min(times[name]) > 3 * min(times[RUST]):
                del readers[name]
    return {name: statistics.median(it) for name, it in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trawl", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--merge-in-python", action="store_true", help="also time the Python reader's slow merges")
    args = parser.parse_args()
    warehouse = args.folder.resolve() / "warehouse"
    if not warehouse.exists():
        write(warehouse)
    trawl = partial(in_trawl, args.trawl.resolve(), args.folder / "home")
    catalog, is_met = CatalogFactory.create({"warehouse": str(warehouse)}), True
    for name, options in TABLES.items():
        table, path = catalog.get_table(f"db.{name}"), warehouse / "db.db" / name
        peers = {RUST: table.copy({"read.native.enabled": "true"})}
        if args.merge_in_python or not options:
            peers[PYTHON] = table
        relations = {"Trawl": f"read_paimon('{path}')"}
        if not options:
            relations["Trawl, bare files"] = f"read_parquet('{path}/bucket-0/*.parquet')"
        for scan in SCANS:
            readers: dict[str, Callable[[], list[float]]] = {
                peer: partial(in_pypaimon, it, scan) for peer, it in peers.items()
            }
            for reader, relation in relations.items():
                readers[reader + FROM_START] = partial(trawl, scan.sql(relation))
                readers[reader] = partial(trawl, scan.sql(relation) * (1 + scan.repeats))
            times = medians_ms(readers, args.rounds)
            times |= {it: (times[it] - times[it + FROM_START]) / scan.repeats for it in relations}
            ratio = min(times.get(peer, math.inf) for peer in peers) / times["Trawl"]
            overhead = times["Trawl"] / times.get("Trawl, bare files", math.inf)
            is_met &= ratio >= LEAST_RATIO and overhead <= MOST_OVERHEAD
            print(f"{name}, {scan.name}: ratio {ratio:.1f}" + (f", {overhead:.2f} of bare files" if overhead else ""))
            for reader, milliseconds in times.items():
                print(f"  {milliseconds:9.1f} ms  {reader}", flush=True)
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
