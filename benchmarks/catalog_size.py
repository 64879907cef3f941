"""Times a one-table query, from process start to exit, with one table defined and with 10,000.

    python3 benchmarks/catalog_size.py path/to/release/trawl

Exits with status 1 if the larger catalog makes the median run more than 10% slower.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TABLES = 10_000
MOST_SLOWDOWN = 1.10
WARM_UP_ROUNDS = 20
QUERY = f"select count(*) as n from t{TABLES // 2}"


def run(trawl: Path, home: Path, sql: str, *flags: str) -> str:
    command = [str(trawl), *flags]
    env = {"TRAWL_HOME": str(home)}
    return subprocess.run(command, input=sql, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


def define(trawl: Path, home: Path, data: Path, numbers: range) -> None:
    run(trawl, home, "".join(f"create external table t{number} location '{data}';" for number in numbers))
    listed = run(trawl, home, "select count(*) as n from information_schema.tables")
    assert listed == f"n\n{len(numbers)}\n", listed


def milliseconds(trawl: Path, home: Path) -> float:
    started = time.perf_counter()
    answer = run(trawl, home, QUERY)
    elapsed = time.perf_counter() - started
    assert answer == "n\n100\n", answer
    return elapsed * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trawl", type=Path)
    parser.add_argument("--rounds", type=int, default=500)
    args = parser.parse_args()
    trawl = args.trawl.resolve()
    with tempfile.TemporaryDirectory() as folder:
        one, many, data = (Path(folder, name) for name in ["one", "many", "data.parquet"])
        run(trawl, one, "from range(100)", "--output", str(data))
        define(trawl, one, data, range(TABLES // 2, TABLES // 2 + 1))
        define(trawl, many, data, range(TABLES))
        times: dict[Path, list[float]] = {one: [], many: []}
        for turn in range(WARM_UP_ROUNDS + args.rounds):
            # Each goes first in half of the rounds, so that drift and order favour neither.
            for home in [one, many] if turn % 2 else [many, one]:
                times[home].append(milliseconds(trawl, home))
    medians = []
    for tables, home in [(1, one), (TABLES, many)]:
        low, median, high = statistics.quantiles(times[home][WARM_UP_ROUNDS:], n=4)
        print(f"{tables:>6} defined: median {median:.2f} ms, quartiles {low:.2f} and {high:.2f}")
        medians.append(median)
    ratio = medians[1] / medians[0]
    print(f"ratio {ratio:.3f}; at most {MOST_SLOWDOWN:.2f} is allowed")
    sys.exit(ratio > MOST_SLOWDOWN)


if __name__ == "__main__":
    main()
