"""Times each dimension of input at a size and at ten times that: `TRAWL=BINARY python scaling.py [DIMENSION…]`.

Needs pyarrow. Prints the least CPU time of seven runs, less that of `select 1`, and exits with 1 if ten times the input
costs clearly more than ten times the time.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

RUNS = 7
MOST_RATIO = 15
# The smaller input counts as at least this much: the clock cannot tell less from the start-up.
LEAST_SECONDS = 0.005
MOST_SECONDS = 20


def each(template: str, count: int, between: str = ", ") -> str:
    return between.join(template.format(i=i, next=i + 1) for i in range(count))


def text(name: str, content: str) -> str:
    Path(name).write_text(content)
    return f"from '{name}'"


def parquet(table: pa.Table, **options: object) -> str:
    pq.write_table(table, "t.parquet", **options)
    return "from 't.parquet'"


def wide(columns: int) -> str:
    return parquet(pa.table({f"c{i}": [i, 1] for i in range(columns)}))


def small() -> str:
    return parquet(pa.table({"x": range(100), "s": [str(i) for i in range(100)]}))


def files(template: str, count: int) -> str:
    content = pa.BufferOutputStream()
    pq.write_table(pa.table({"x": [1]}), content)
    data = content.getvalue().to_pybytes()
    for i in range(count):
        path = Path(template.format(i=i))
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    return "select sum(x) from "


def nested(levels: int) -> str:
    values = pa.array([1])
    for _ in range(levels):
        values = pa.StructArray.from_arrays([values], ["a"])
    return parquet(pa.table({"x": values}), store_schema=False)


def record(keys: int) -> dict[str, int]:
    return {f"c{i}": i for i in range(keys)}


# The larger size, and the statement for a size; making that writes its files.
DIMENSIONS: dict[str, tuple[int, Callable[[int], str]]] = {
    "statements in a script": (2000, lambda n: each("select {i}", n, ";\n")),
    "bytes of a string": (3_000_000, lambda n: f"select length('{'x' * n}')"),
    "items of IN": (100_000, lambda n: f"select count(*) {small()} where x in ({each('{i}', n)})"),
    "strings of IN": (
        100_000,
        lambda n: f"select count(*) {small()} where s in ({str([str(i) for i in range(n)])[1:-1]})",
    ),
    "rows of VALUES": (50_000, lambda n: f"select sum(a) from (values {each('({i}, {next})', n)}) t(a, b)"),
    "items of a list": (50_000, lambda n: f"select len([{each('{i}', n)}])"),
    "branches of CASE": (2000, lambda n: f"select case {each('when x = {i} then {next}', n, ' ')} end {small()}"),
    "arguments": (2000, lambda n: f"select concat({each('s, {i}', n)}) {small()}"),
    "parentheses": (240, lambda n: f"select {'(' * n}x{')' * n} {small()}"),
    "nested calls": (100, lambda n: f"select {'abs(' * n}x{')' * n} {small()}"),
    "nested coalesce": (100, lambda n: f"select {'coalesce(' * n}x{', x + 1)' * n} {small()}"),
    "nested CASE": (50, lambda n: f"select {each('case when x = {i} then 1 else', n, ' ')} 0 {'end ' * n} {small()}"),
    "chained +": (120, lambda n: f"select {each('x', n, ' + ')} {small()}"),
    "chained OR": (240, lambda n: f"{small()} where {each('x + {i} = 7', n, ' or ')}"),
    "chained AND": (240, lambda n: f"{small()} where {each('x + {i} > 7', n, ' and ')}"),
    "UNION ALL": (240, lambda n: each("select x + {i} " + small(), n, " union all ")),
    "UNION": (80, lambda n: each("select x + {i} " + small(), n, " union ")),
    "joins": (
        80,
        lambda n: f"select count(*) {small()} t0 " + each("join 't.parquet' t{next} on t{i}.x = t{next}.x", n, " "),
    ),
    "subqueries": (60, lambda n: f"{'select x + 1 as x from (' * n}{small()}{')' * n}"),
    "scalar subqueries": (200, lambda n: "select " + each("(select max(x) + {i} " + small() + ")", n)),
    "chained CTEs": (
        200,
        lambda n: f"with t0 as ({small()}), {each('t{next} as (select x + 1 as x from t{i})', n)} from t{n}",
    ),
    "views on views": (
        40,
        lambda n: (
            f"create temp view v0 as {small()}; {each('create temp view v{next} as select x + 1 as x from v{i}', n, '; ')}; from v{n}"
        ),
    ),
    "SELECT list": (10_000, lambda n: f"select {each('x + {i} as c{i}', n)} {small()}"),
    "aggregates": (2000, lambda n: f"select {each('sum(x + {i})', n)} {small()}"),
    "GROUP BY keys": (1000, lambda n: f"select distinct * {wide(n)}"),
    "ORDER BY keys": (1000, lambda n: f"{wide(n)} order by all"),
    "Parquet columns, all": (10_000, wide),
    "Parquet columns, one": (10_000, lambda n: f"select c1 {wide(n)}"),
    "Parquet struct fields": (10_000, lambda n: parquet(pa.table({"x": [record(n)]}))),
    "Parquet nesting": (60, nested),
    "Parquet row groups": (20_000, lambda n: "select sum(x) " + parquet(pa.table({"x": range(n)}), row_group_size=1)),
    "Parquet page bytes": (100_000_000, lambda n: "select length(x) " + parquet(pa.table({"x": ["x" * n]}))),
    "CSV columns": (10_000, lambda n: text("t.csv", f"{each('c{i}', n, ',')}\n{each('{i}', n, ',')}\n")),
    "CSV line bytes": (2_000_000, lambda n: text("t.csv", "a,b\n" + f'1,"{"x" * n}"\n' * 20)),
    "JSON columns": (10_000, lambda n: text("t.json", json.dumps(record(n)))),
    "JSON record bytes": (100_000_000, lambda n: "select length(a) " + text("t.json", json.dumps({"a": "x" * n}))),
    "brace alternatives": (1000, lambda n: files("d/{i}", n) + f"read_parquet('d/{{{each('{i}', n, ',')}}}')"),
    "files of a glob": (10_000, lambda n: files("d/{i}.parquet", n) + "'d/*.parquet'"),
    "paths in a list": (
        10_000,
        lambda n: files("d/{i}.parquet", n) + f"read_parquet({[f'd/{i}.parquet' for i in range(n)]})",
    ),
    "partitions read": (5000, lambda n: files("k={i}/t.parquet", n) + "'*/t.parquet'"),
    "partitions written": (
        2000,
        lambda n: f"copy (select n, n as k from range({n}) t(n)) to 'out' (partition_by (k), overwrite)",
    ),
}


def cpu_seconds(sql: str, folder: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [os.environ["TRAWL"]],
        input=sql.encode(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        cwd=folder,
        env={"TRAWL_HOME": "home"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS)),
        check=False,
    )
    assert done.returncode == 0, f"status {done.returncode}: {done.stderr[:200]!r}"
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(statement: Callable[[int], str], size: int) -> list[float]:
    """Of a tenth of `size` and all of it. They take turns with the start-up, which drifts by more than a tenth may take."""
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        cases = [("select 1", small)]
        for n, folder in [(size // 10, small), (size, large)]:
            os.chdir(folder)
            cases.append((statement(n), folder))
        rounds = [[cpu_seconds(*case) for case in cases] for _ in range(RUNS)]
    start_up, *least = map(min, zip(*rounds))
    return [max(seconds - start_up, 0) for seconds in least]


def main() -> int:
    print("| Dimension | Size | A tenth of it, ms | All, ms | Ratio |\n|---|--:|--:|--:|--:|")
    is_linear = True
    for name in sys.argv[1:] or DIMENSIONS:
        size, statement = DIMENSIONS[name]
        tenth, whole = measure(statement, size)
        ratio = whole / max(tenth, LEAST_SECONDS)
        is_linear &= ratio <= MOST_RATIO
        print(f"| {name} | {size:,} | {tenth * 1000:.0f} | {whole * 1000:.0f} | {ratio:.1f} |", flush=True)
    return int(not is_linear)


if __name__ == "__main__":
    sys.exit(main())
