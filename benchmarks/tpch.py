"""The 22 TPC-H queries on three workers and on one node: `TRAWL=BINARY python tpch.py [SCALE]`.

Fails unless the answers agree and every scan and join, and some of each aggregation, ran on the workers,
but for the top of query 16.
The queries' texts are TPC's, so cargo fetches them with the `tpchgen` crate. Needs `tpchgen-cli`.
"""

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import nodes

TEMPLATES = Path.home() / ".cache" / "trawl-tpch" / "queries-4.0.0.rs"
MANIFEST = """
package = { name = "fetch", edition = "2024" }
lib = { path = "lib.rs" }
dependencies = { tpchgen = "=4.0.0" }
"""
TABLES = ["lineitem", "orders", "customer", "part", "partsupp", "supplier", "nation", "region"]
# The specification's values for validation.
PARAMETERS = {
    1: "90",
    2: "15|BRASS|EUROPE",
    3: "BUILDING|1995-03-15",
    4: "1993-07-01",
    5: "ASIA|1994-01-01",
    6: "1994-01-01|0.06|24",
    7: "FRANCE|GERMANY",
    8: "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    9: "green",
    10: "1993-10-01",
    11: "GERMANY|0.0001",
    12: "MAIL|SHIP|1994-01-01",
    13: "special|requests",
    14: "1995-09-01",
    15: "1996-01-01",
    16: "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    17: "Brand#23|MED BOX",
    18: "300",
    19: "Brand#12|Brand#23|Brand#34|1|10|20",
    20: "forest|1994-01-01|CANADA",
    21: "SAUDI ARABIA",
    22: "13|31|23|29|30|18|17",
}
# Its limits on rows, and a key for the ties that query 11 has.
ENDINGS = {2: " limit 100", 3: " limit 10", 10: " limit 20", 11: ", 1", 18: " limit 100", 21: " limit 100"}
WITHOUT_JOINS = [1, 6]
# One process must see both sides of a NOT IN, so the server runs that join and all above it.
NOT_IN = 16


def templates() -> str:
    if not TEMPLATES.exists():
        with tempfile.TemporaryDirectory() as folder:
            (manifest := Path(folder) / "Cargo.toml").write_text(MANIFEST)
            command = [
                os.environ.get("CARGO", "cargo"),
                "metadata",
                "--format-version=1",
                f"--manifest-path={manifest}",
            ]
            packages = json.loads(subprocess.check_output(command))["packages"]
        [crate] = [Path(it["manifest_path"]).parent for it in packages if it["name"] == "tpchgen"]
        TEMPLATES.parent.mkdir(parents=True, exist_ok=True)
        TEMPLATES.write_text((crate / "src" / "q_and_a" / "queries.rs").read_text())
    return TEMPLATES.read_text()


def filled(number: int, template: str) -> str:
    values = PARAMETERS[number].split("|")
    sql = re.sub(r":(\d+)", lambda found: values[int(found[1]) - 1], " ".join(template.split()))
    sql = sql.replace(":s", "0").replace(" day (3)", " day")
    if number == 15:
        view, sql, *_ = sql.split(";")
        sql = re.sub(r"create view (.*?\)) as (.*)", r"with \1 as (\2)", view) + sql
    return sql.rstrip("; ") + ENDINGS.get(number, "")


def queries() -> dict[int, str]:
    found = re.findall(r'pub const Q(\d+): &str = r#"(.*?)"#;', templates(), re.DOTALL)
    assert len(found) == len(PARAMETERS)
    return {int(number): filled(int(number), template) for number, template in found}


def generate(home: Path, data: Path, scale: str) -> None:
    tpchgen = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([tpchgen, "parquet", "-s", scale, "--parts=4", "-o", data], check=True, capture_output=True)
    nodes.run(home, ";".join(f"create external table {name} location '{data / name}'" for name in TABLES))


def is_same(one: str, other: str) -> bool:
    """Millions of doubles, added in another order, differ in their twelfth digit."""
    has_many_digits = re.fullmatch(r"-?\d+\.\d{7,}", one)
    return one == other or (has_many_digits is not None and math.isclose(float(one), float(other), rel_tol=1e-10))


def operators(plan: list[str]) -> Iterator[tuple[str, bool]]:
    """Each line's operator in an `EXPLAIN ANALYZE`, and whether workers ran it."""
    stage_indent = math.inf
    for line in plan:
        indent = len(line) - len(line.lstrip())
        if line.lstrip().startswith("Stage "):
            stage_indent = indent
        elif indent <= stage_indent:
            stage_indent = math.inf
        yield re.split("[:,]", line.strip())[0], indent > stage_indent


def check(home: Path, url: str) -> None:
    for number, sql in queries().items():
        began = time.perf_counter()
        expected = nodes.run(home, sql)
        middle = time.perf_counter()
        found = nodes.run(home, "--connect", url, sql)
        times = f"{middle - began:.2f} s alone, {time.perf_counter() - middle:.2f} s on workers"
        assert expected and len(found) == len(expected), (number, len(found), len(expected))
        for rows in zip(expected, found):
            assert all(map(is_same, *rows)), (number, rows)

        plan = [line for [line] in nodes.run(home, "--connect", url, f"explain analyze {sql}")]
        ran = list(operators(plan))
        on_server, on_workers = ({name for name, there in ran if there == side} for side in [False, True])
        joins = sum(name.endswith("JoinExec") and there for name, there in ran)
        assert "ScanExec" in on_workers and (joins or number in WITHOUT_JOINS), "\n".join(plan)
        if number != NOT_IN:
            assert not any(name.endswith(("ScanExec", "JoinExec")) for name in on_server), "\n".join(plan)
            assert any("Aggregate" in name for name in on_workers), "\n".join(plan)
        print(f"q{number}: {len(found)} rows agree, {joins} joins on workers; {times}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home, data = Path(folder) / "home", Path(folder) / "data"
        generate(home, data, sys.argv[1] if len(sys.argv) > 1 else "1")
        flags = [f"--shared-path={data}", "--set=cluster.min-scan-bytes=0"]
        with nodes.cluster(home, flags, [{}] * 3) as (server, _):
            check(home, server.url)


if __name__ == "__main__":
    main()
