"""Times full and selective scans of a TsFile of 10 million rows, in Trawl and in the `tsfile` package.

    python3 benchmarks/tsfile_scan.py path/to/release/trawl folder/for/the/data

It needs `tsfile` 2.5 and PyArrow. Both sides sum the fields, and the sums must agree. Exits with status 1 if Trawl
is not twice as fast as the package's fastest reader in every scan.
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

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tsfile as ts

DEVICES, ROWS_A_DEVICE, FLUSHES, SITES = 200, 50_000, 2, 20
FIELDS = {"temperature": "DOUBLE", "load": "FLOAT", "counter": "INT64", "status": "INT32"}
START, STEP = 1_700_000_000_000, 1000
LEAST_RATIO = 2.0
# A reader this many times slower than the best is not tried on the next, larger scan.
HOPELESS = 10


@dataclass(frozen=True)
class Scan:
    name: str
    fields: list[str]
    site: int | None = None
    rows: range = range(ROWS_A_DEVICE)

    @property
    def times(self) -> tuple[int, int]:
        return START + self.rows[0] * STEP, START + self.rows[-1] * STEP

    def sql(self, path: Path) -> str:
        conditions = [] if self.site is None else [f"site = 's{self.site}'"]
        if len(self.rows) < ROWS_A_DEVICE:
            conditions.append("time between {} and {}".format(*self.times))
        sums = ", ".join(f"sum({field})" for field in self.fields)
        return f"select {sums} from read_tsfile('{path}') where {' and '.join(conditions) or 'true'};"


SCANS = [
    Scan("one site, a fifth of the time, two fields", ["temperature", "counter"], 7, range(18_000, 28_000)),
    Scan("every row of one field", ["temperature"]),
    Scan("every row and field", list(FIELDS)),
]
Reader = Callable[[Scan], list[float]]


def write(path: Path) -> None:
    """With the package's default encodings and compression."""
    columns = [ts.ColumnSchema(tag, ts.TSDataType.STRING, ts.ColumnCategory.TAG) for tag in ["site", "unit"]]
    columns += [ts.ColumnSchema(field, ts.TSDataType[kind]) for field, kind in FIELDS.items()]
    rng, rows, unfinished = np.random.default_rng(1), ROWS_A_DEVICE // FLUSHES, path.with_suffix(".part")
    unfinished.unlink(missing_ok=True)
    with ts.TsFileWriter(str(unfinished)) as writer:
        writer.register_table(ts.TableSchema("sensors", columns))
        for flush in range(FLUSHES):
            for device in range(DEVICES):
                batch = {
                    "time": START + (flush * rows + np.arange(rows)) * STEP,
                    "site": pa.repeat(f"s{device % SITES}", rows),
                    "unit": pa.repeat(f"u{device}", rows),
                    "temperature": (20 + rng.normal(0, 0.05, rows).cumsum()).round(2),
                    "load": rng.uniform(0, 100, rows).round(1).astype(np.float32),
                    "counter": rng.integers(0, 50, rows).cumsum(),
                    "status": rng.integers(0, 4, rows, dtype=np.int32),
                }
                writer.write_arrow_batch("sensors", pa.record_batch(batch), 0)
            writer.flush()
    unfinished.rename(path)


def query(reader: ts.TsFileReader, scan: Scan, batch_rows: int) -> ts.ResultSet:
    site = None if scan.site is None else ts.tag_eq("site", f"s{scan.site}")
    return reader.query_table("sensors", scan.fields, *scan.times, tag_filter=site, batch_size=batch_rows)


def in_batches(reader: ts.TsFileReader, batch_rows: int, scan: Scan) -> list[float]:
    sums = [0.0] * len(scan.fields)
    with query(reader, scan, batch_rows) as result:
        while (batch := result.read_arrow_record_batch()) is not None:
            sums = [total + pc.sum(batch[field]).as_py() for total, field in zip(sums, scan.fields, strict=True)]
    return sums


def in_data_frames(reader: ts.TsFileReader, scan: Scan) -> list[float]:
    sums = np.zeros(len(scan.fields))
    with query(reader, scan, 0) as result:
        while result.next():
            sums += result.read_data_frame(65_536)[scan.fields].to_numpy(np.float64).sum(axis=0)
    return list(sums)


def in_series(frame: ts.TsFileDataFrame, scan: Scan) -> list[float]:
    sums, (first, last) = np.zeros(len(scan.fields)), scan.times
    for device in range(DEVICES) if scan.site is None else range(scan.site, DEVICES, SITES):
        series = [f"sensors.s{device % SITES}.u{device}.{field}" for field in scan.fields]
        sums += frame.loc[first:last, series].values.sum(axis=0)
    return list(sums)


def readers(path: Path) -> dict[str, Reader]:
    """Each has its file open before the clock starts."""
    reader = ts.TsFileReader(str(path))
    found: dict[str, Reader] = {"read_data_frame": partial(in_data_frames, reader)}
    for rows in [4096, 65_536]:
        found[f"Arrow batches of {rows}"] = partial(in_batches, reader, rows)
    for name, use_index in [("TsFileDataFrame", False), ("TsFileDataFrame with its index", True)]:
        found[name] = partial(in_series, ts.TsFileDataFrame(str(path), show_progress=False, use_index=use_index))
    return found


def run(trawl: Path, home: Path, sql: str) -> list[float]:
    env = {"TRAWL_HOME": str(home)}
    output = subprocess.run([trawl], input=sql, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(value) for value in output.splitlines()[-1].split(",")]


def median_ms(read: Callable[[], list[float]], expected: list[float], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        sums = read()
        times.append((time.perf_counter() - started) * 1000)
        assert all(math.isclose(a, b, rel_tol=1e-9) for a, b in zip(sums, expected, strict=True)), (sums, expected)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trawl", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    path = args.folder.resolve() / "sensors.tsfile"
    if not path.exists():
        write(path)
    trawl = partial(run, args.trawl.resolve(), args.folder / "home")
    peers, ratios = readers(path), []
    for scan in SCANS:
        expected, sql = peers["Arrow batches of 4096"](scan), scan.sql(path)
        times = {name: median_ms(partial(read, scan), expected, args.rounds) for name, read in peers.items()}
        best = min(times.values())
        peers = {name: read for name, read in peers.items() if times[name] < HOPELESS * best}
        # As the package has its file open, Trawl's start is taken off.
        repeats = 5 if scan.site is None else 100
        once = median_ms(partial(trawl, sql), expected, args.rounds)
        each = (median_ms(partial(trawl, sql * (1 + repeats)), expected, args.rounds) - once) / repeats
        ratios.append(best / each)
        print(f"{scan.name}: ratio {best / each:.1f}")
        for name, milliseconds in [("Trawl", each), ("Trawl, from process start to exit", once), *times.items()]:
            print(f"  {milliseconds:9.1f} ms  {name}")
    sys.exit(min(ratios) < LEAST_RATIO)


if __name__ == "__main__":
    main()
