"""Reads the tables of ../shared/public-data/delta, which Spark wrote with deletion vectors and column mapping.

The binary is in $TRAWL. One table comes with its rows as Parquet files; the other holds 0 to 9, less its first and last.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

TABLES = Path(__file__).resolve().parents[2] / "shared/public-data/delta"
Row = dict[str, Any]


def read(sql: str, shortcuts: str) -> list[Row]:
    with tempfile.TemporaryDirectory() as home:
        command = [os.environ["TRAWL"], "--format", "jsonl", "--set", f"scan.shortcuts={shortcuts}", sql]
        output = subprocess.run(command, env={"TRAWL_HOME": home}, stdout=subprocess.PIPE, text=True, check=True)
    return [json.loads(line) for line in output.stdout.splitlines()]


def check(table: str, selector: str, expected: list[Row]) -> None:
    relation, column = f"read_delta('{TABLES / table}'{selector})", next(iter(expected[0]))
    middle = sorted(row[column] for row in expected)[len(expected) // 2]
    cases = {
        f"from {relation}": expected,
        f"from {relation} where {column} >= {middle}": [row for row in expected if row[column] >= middle],
        f"select count(*) n from {relation}": [{"n": len(expected)}],
    }
    for sql, rows in cases.items():
        for shortcuts in ["true", "false"]:
            found = read(sql, shortcuts)
            assert sorted(found, key=repr) == sorted(rows, key=repr), (sql, found, rows)
    print(f"{table}{selector}: {len(expected)} rows")


def main() -> None:
    check("table-with-dv-small", "", [{"value": it} for it in range(1, 9)])
    check("table-with-dv-small", ", 'scan.version' => 0", [{"value": it} for it in range(10)])
    check("dv-with-columnmapping/delta", "", pq.read_table(TABLES / "dv-with-columnmapping/expected").to_pylist())


if __name__ == "__main__":
    main()
