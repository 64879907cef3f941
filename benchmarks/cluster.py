"""What workers gain on a slow store, and add to a short query: `TRAWL=BINARY python cluster.py`.

Fails unless four workers are three times as fast as one.
"""

import asyncio
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import nodes
from adbc_driver_flightsql import dbapi

sys.path.insert(0, str(Path(__file__).parent / "scoreboard"))
from slow_s3 import Bucket

BYTES_A_SECOND = 20e6
CHUNK = 256 << 10
FILES, FILE_ROWS = 16, 1_500_000
COLD_RUNS, SHORT_RUNS = 3, 200


class CappedBucket(Bucket):
    """All of its connections together carry `BYTES_A_SECOND`."""

    free_at = 0.0

    async def send(self, key: str, start: int, end: int, out: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        with open(self.root / key, "rb") as file:  # noqa: ASYNC230 (the page cache holds it)
            for at in range(start, end, CHUNK):
                count = min(CHUNK, end - at)
                self.free_at = max(self.free_at, loop.time()) + count / BYTES_A_SECOND
                await asyncio.sleep(self.free_at - loop.time())
                await loop.sendfile(out.transport, file, at, count)


def store(loop: asyncio.AbstractEventLoop, data: Path) -> dict[str, str]:
    """The variables that lead one process to an endpoint of its own."""
    starting = asyncio.start_server(CappedBucket(data).connection, "127.0.0.1", 0, backlog=4096)
    port = asyncio.run_coroutine_threadsafe(starting, loop).result().sockets[0].getsockname()[1]
    keys = {"AWS_ACCESS_KEY_ID": "unchecked", "AWS_SECRET_ACCESS_KEY": "unchecked"}
    return keys | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_REGION": "us-east-1"}


def timed(url: str, sql: str, runs: int) -> tuple[list[float], object]:
    """The seconds of each run, and the answer."""
    bearer, times = {"adbc.flight.sql.authorization_header": f"Bearer {nodes.TOKEN}"}, []
    with dbapi.connect(url, db_kwargs=bearer, autocommit=True) as connection, connection.cursor() as cursor:
        for _ in range(runs):
            began = time.perf_counter()
            cursor.execute(sql)
            answer = cursor.fetchall()
            times.append(time.perf_counter() - began)
    return times, answer


def cold_scan(home: Path, data: Path) -> float:
    for number in range(FILES):
        nodes.run(home, "-o", str(data / f"{number}.parquet"), f"select random() r from range({FILE_ROWS})")
    megabytes = sum(file.stat().st_size for file in data.iterdir()) / 1e6
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    medians = {}
    for workers in [1, 2, 4]:
        times = []
        for _ in range(COLD_RUNS):
            stores = [store(loop, data) for _ in range(workers)]
            with nodes.cluster(home, ["--allow=s3://bench/"], stores, store(loop, data)) as (server, _):
                seconds, answer = timed(server.url, "select count(*) from 's3://bench/' where r * r < 1", 1)
            assert answer == [(FILES * FILE_ROWS,)], answer
            times += seconds
        medians[workers] = statistics.median(times)
        print(f"{megabytes:.0f} MB, {workers} workers: {medians[workers]:.2f} s, {medians[1] / medians[workers]:.2f}x")
    return medians[1] / medians[4]


def short_query(home: Path, data: Path) -> None:
    for number in range(4):
        nodes.run(home, "-o", str(data / f"{number}.parquet"), "select range % 10 k, range v from range(10000)")
    sql = f"select k, sum(v) from '{data}' group by k order by k"
    for name, workers, flags in [
        ("no workers", 0, []),
        ("four workers, kept on the server", 4, []),
        ("four workers, forced onto them", 4, ["--set=cluster.min-scan-bytes=0"]),
    ]:
        shared = [f"--shared-path={data}"] if workers else []
        with nodes.cluster(home, [f"--allow={data}", *shared, *flags], [{}] * workers) as (server, _):
            times, _ = timed(server.url, sql, SHORT_RUNS)
        print(f"short query, {name}: median {statistics.median(times) * 1000:.1f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home, large, small = (Path(folder) / name for name in ["home", "large", "small"])
        large.mkdir()
        small.mkdir()
        gain = cold_scan(home, large)
        short_query(home, small)
    sys.exit(gain < 3)


if __name__ == "__main__":
    main()
