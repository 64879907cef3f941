"""A short query beside eight heavy scans: `TRAWL=BINARY python fairness.py SCOREBOARD_DATA`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

from adbc_driver_flightsql import dbapi

sys.path.insert(0, str(Path(__file__).parent / "scoreboard"))
from workload import QUERIES

TOKEN = "token-for-fairness"
HEAVY = ["text-search", "full-group", "tpch-q1", "filter-group"] * 2
IDLE_SECONDS, BUSY_SECONDS = 2, 15


def repeat(url: str, data: Path, draw: Callable[[Random], str], seconds: float, seed: int = 0) -> list[float]:
    """The milliseconds of each run, on a connection of its own."""
    tables = {name: f"read_files('{data}/{name}/*.parquet')" for name in ["events", "lineitem"]}
    bearer = {"adbc.flight.sql.authorization_header": f"Bearer {TOKEN}"}
    random, times, end = Random(seed), [], time.perf_counter() + seconds
    with dbapi.connect(url, db_kwargs=bearer, autocommit=True) as connection, connection.cursor() as cursor:
        while (began := time.perf_counter()) < end:
            cursor.execute(draw(random).format(**tables))
            cursor.fetch_arrow_table()
            times.append((time.perf_counter() - began) * 1000)
    return times


def report(name: str, times: list[float]) -> float:
    p99 = statistics.quantiles(times, n=100, method="inclusive")[98]
    print(f"{name}: {len(times)} runs, median {statistics.median(times):.2f} ms, p99 {p99:.1f} ms")
    return p99


def measure(url: str, data: Path) -> bool:
    short = QUERIES["time-window"]
    repeat(url, data, short, 1)
    report("select 1, idle", repeat(url, data, lambda _: "select 1", 1))
    idle = repeat(url, data, short, IDLE_SECONDS, seed=1)
    report("time-window, idle", idle)
    with ThreadPoolExecutor(len(HEAVY)) as pool:
        scans = [pool.submit(repeat, url, data, QUERIES[name], BUSY_SECONDS, n) for n, name in enumerate(HEAVY)]
        p99 = report("time-window, busy", repeat(url, data, short, BUSY_SECONDS, seed=2))
    finished = [len(scan.result()) for scan in scans]
    limit = max(100, 10 * statistics.median(idle))
    print(f"limit {limit:.0f} ms; heavy scans finished: {list(zip(HEAVY, finished))}")
    # A scan that only ended once the others had stopped has one run.
    return p99 <= limit and min(finished) > 1


def main() -> None:
    data = Path(sys.argv[1]).resolve()
    command = [os.environ["TRAWL"], "serve", "--listen", "127.0.0.1:0", "--allow", str(data)]
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor() as pool:
        env = os.environ | {"TRAWL_HOME": home, "TRAWL_TOKEN": TOKEN, "AWS_EC2_METADATA_DISABLED": "true"}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                url = server.stderr.readline().split()[-1]
                pool.submit(server.stderr.read)
                is_fair = measure(url, data)
            finally:
                server.terminate()
                server.wait()
    sys.exit(0 if is_fair else 1)


if __name__ == "__main__":
    main()
