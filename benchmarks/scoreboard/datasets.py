"""Write the scoreboard's tables: `python datasets.py DIR [SEED]` (about 1 GB)."""

import datetime as dt
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FIRST_DAY = dt.date(2026, 3, 1)
EVENT_FILES, EVENT_ROWS = 24, 500_000
SMALL_DAYS, SMALL_FILES_A_DAY, SMALL_ROWS = 40, 50, 1_000
WIDE_FILES, WIDE_COLUMNS, WIDE_ROWS = 16, 1_000, 8_000
USERS = 1_000_000
WORDS = """cart checkout search login logout profile invoice refund basket review media
upload export report admin signup billing support catalog voucher""".split()  # noqa: SIM905
COUNTRIES = [a + b for a in "ABCDEFGH" for b in "KLMNOP"]


def skewed(rng: np.random.Generator, choices: int, rows: int) -> np.ndarray:
    """Indexes below `choices`, the low ones far more common."""
    return (choices * rng.random(rows) ** 4).astype(np.int64)


def url_pool(rng: np.random.Generator) -> pa.Array:
    parts = zip(rng.choice(WORDS, 300_000), rng.choice(WORDS, 300_000), rng.integers(10**9, size=300_000))
    return pa.array([f"https://shop{n % 97}.example/{a}/{b}?item={n}" for a, b, n in parts])


def events(rng: np.random.Generator, urls: pa.Array, day: int, first_id: int, rows: int) -> pa.Table:
    """One day of a web log, in time order."""
    midnight = np.datetime64(FIRST_DAY + dt.timedelta(day), "us")
    agents = pa.array([f"Browser/{n}.0 (System {n % 13}; rv:{n * 7})" for n in range(400)])
    trace = np.frombuffer(rng.bytes(8 * rows).hex().encode(), dtype="S16")
    return pa.table(
        {
            "event_id": np.arange(first_id, first_id + rows),
            "ts": midnight + np.sort(rng.integers(86_400_000_000, size=rows)),
            "user_id": rng.integers(USERS, size=rows),
            "trace_id": pa.array(trace).cast(pa.string()),
            "country": pa.array(COUNTRIES).take(skewed(rng, len(COUNTRIES), rows)),
            "action": pa.array(WORDS).take(skewed(rng, len(WORDS), rows)),
            "url": urls.take(skewed(rng, len(urls), rows)),
            "referrer": urls.take(pa.array(skewed(rng, 20_000, rows), mask=rng.random(rows) < 0.6)),
            "agent": agents.take(skewed(rng, len(agents), rows)),
            "status": rng.choice([200, 304, 404, 500, 503], rows, p=[0.9, 0.06, 0.03, 0.007, 0.003]).astype("i4"),
            "latency_ms": rng.lognormal(4, 1, rows).round(3),
            "bytes_sent": rng.integers(100, 2_000_000, size=rows),
        }
    )


def write(table: pa.Table, path: Path, **settings: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **settings)


def main(root: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    urls = url_pool(rng)
    for day in range(EVENT_FILES):
        table = events(rng, urls, day, day * EVENT_ROWS, EVENT_ROWS)
        path = root / f"events/part-{day:02}.parquet"
        write(table, path, compression="zstd", row_group_size=125_000, write_page_index=True)
    for day in range(SMALL_DAYS):
        rows = SMALL_FILES_A_DAY * SMALL_ROWS
        table = events(rng, urls, day, day * rows, rows)
        for part in range(SMALL_FILES_A_DAY):
            path = root / f"small/day={FIRST_DAY + dt.timedelta(day)}/part-{part:02}.parquet"
            write(table.slice(part * SMALL_ROWS, SMALL_ROWS), path, compression="snappy")
    for part in range(WIDE_FILES):
        columns = {f"f{n}": rng.integers(1000, size=WIDE_ROWS).astype("f4") for n in range(WIDE_COLUMNS)}
        write(pa.table(columns), root / f"wide/part-{part:02}.parquet", row_group_size=2_000)
    tpchgen = Path(sys.executable).with_name("tpchgen-cli")
    tables = "--tables=lineitem,orders,customer,part"
    subprocess.run([tpchgen, "parquet", "-s", "1", tables, "--parts=2", "-o", root], check=True)
    (root / "complete").touch()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1)
