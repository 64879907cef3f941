"""Reads the tables of ../shared/public-data/iceberg, which Spark, Iceberg's Java library and DuckDB wrote.

The binary is in $TRAWL. The right answers are those that the tests of duckdb/duckdb-iceberg expect.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TABLES = Path(__file__).resolve().parents[2] / "shared/public-data/iceberg"
PLAIN = "equality_deletes/warehouse/mydb/mytable"
PARTITIONED = "equality_deletes/warehouse/mydb/mytable_partitioned"
BARE_VECTOR = "legacy_bare_deletion_vector/warehouse/default/legacy_bare_deletion_vector"
MAPPED = "name_mapping/warehouse_1/mydb/t1"
BEFORE = "'scan.snapshot-id' => 6597550917742534971"
COUNTS = "select count(*), count(a), count(b) from {}"

# A table, its arguments, a query and its rows.
CASES = [
    (PLAIN, [], "from {}", ["4,d,2025-01-04", "5,e,2025-01-05"]),
    (PLAIN, [], "select bir from {} where id = 4", ["2025-01-04"]),
    (PLAIN, [], "select count(*) from {}", ["2"]),
    (PARTITIONED, [], "from {}", ["1,a,2025-01-01", "4,d,2025-01-04", "5,e,2025-01-05"]),
    (PARTITIONED, [], "select count(*) from {}", ["3"]),
    (BARE_VECTOR, [], "select id, source from {}", ["1,legacy", "3,legacy"]),
    (BARE_VECTOR, [], "select count(*) from {}", ["2"]),
    (MAPPED, ["version => 3", BEFORE], COUNTS, ["10000,10000,10000"]),
    (MAPPED, ["version => 3.1", BEFORE], "select count(*) from {} where b is null", ["10000"]),
    (MAPPED, ["version => 3.2", BEFORE], "select count(*) from {} where a is null and b is null", ["10000"]),
    (MAPPED, ["version => 4", BEFORE], "select count(*) from {} where b is not null", ["10000"]),
    (MAPPED, ["version => 4.1", BEFORE], "select count(*) from {} where b is null", ["10000"]),
    (MAPPED, [], "select count(*) from {} where b is null", ["10000"]),
]


def rows(sql: str, shortcuts: str) -> list[str]:
    with tempfile.TemporaryDirectory() as home:
        command = [os.environ["TRAWL"], "--format", "csv", "--set", f"scan.shortcuts={shortcuts}", sql]
        output = subprocess.run(command, env={"TRAWL_HOME": home}, stdout=subprocess.PIPE, text=True, check=True)
    return sorted(output.stdout.splitlines()[1:])


def main() -> None:
    if not TABLES.is_dir():
        sys.exit(f"no tables in {TABLES}")
    for table, arguments, query, expected in CASES:
        listed = ", ".join([f"'{TABLES / table}'", "'allow-moved-paths' => true", *arguments])
        sql = query.format(f"read_iceberg({listed})")
        for shortcuts in ["true", "false"]:
            found = rows(sql, shortcuts)
            assert found == expected, (sql, shortcuts, found, expected)
    print(f"{len(CASES)} queries on {len({case[0] for case in CASES})} tables")


if __name__ == "__main__":
    main()
