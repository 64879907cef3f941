"""Time Trawl beside its peers on the same queries, and check every answer. See docs/performance.md."""

import argparse
import json
import math
import os
import runpy
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

from engines import ENGINES

HERE = Path(__file__).parent
WORK = Path(os.environ.get("SCOREBOARD_DIR", Path.home() / ".cache/trawl-scoreboard"))
WARM_UPS = 2


@contextmanager
def process(*command: object, **settings: Any) -> Iterator[subprocess.Popen]:
    """A child and whatever it starts, all ended on the way out."""
    child = subprocess.Popen([str(word) for word in command], text=True, start_new_session=True, **settings)
    try:
        yield child
    finally:
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def s3_counts(endpoint: str) -> dict[str, int]:
    with urllib.request.urlopen(f"{endpoint}/stats") as reply:
        return json.load(reply)


@contextmanager
def slow_s3(data: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with process(sys.executable, HERE / "slow_s3.py", data, port) as server:
        while server.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"


def ask(engine: str, root: str, endpoint: str, queries: list[str]) -> list[dict]:
    """Put `queries` to one fresh process of `engine`."""
    needs_httpfs = engine == "duckdb" and root.startswith("s3:")
    python = WORK / "duckdb-httpfs/bin/python" if needs_httpfs else sys.executable
    answers = []
    with tempfile.TemporaryDirectory() as scratch:
        env = os.environ | {
            "AWS_ACCESS_KEY_ID": "bench",
            "AWS_SECRET_ACCESS_KEY": "bench",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "TMPDIR": scratch,
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with process(python, HERE / "engines.py", engine, root, env=env, **pipes) as child:
            assert child.stdout
            for sql in queries:
                before = s3_counts(endpoint)
                print(json.dumps(sql), file=child.stdin, flush=True)
                if not (line := child.stdout.readline()):
                    sys.exit(f"{engine} exited on: {sql}")
                answers.append(json.loads(line) | {k: v - before[k] for k, v in s3_counts(endpoint).items()})
    return answers


def same_value(a: Any, b: Any) -> bool:
    if {type(a), type(b)} in ({float}, {float, int}):
        return math.isclose(a, b, rel_tol=1e-9)
    return a == b


def same_rows(a: list, b: list) -> bool:
    return len(a) == len(b) and all(len(x) == len(y) and all(map(same_value, x, y)) for x, y in zip(a, b))


def measure(mode: str, root: str, endpoint: str, engines: list[str], rounds: list[dict[str, str]]) -> dict:
    """Answers by query and engine. Cold: a process a query. Warm: one process, first rounds not counted."""
    asked = [pair for drawn in rounds for pair in drawn.items()]
    answers: dict[str, dict[str, list[dict]]] = defaultdict(lambda: defaultdict(list))
    if mode == "cold":
        for name, sql in asked:
            for engine in engines:
                answers[name][engine] += ask(engine, root, endpoint, [sql])
        return answers
    for engine in engines:
        replies = ask(engine, root, endpoint, [sql for _, sql in asked])
        for (name, _), reply in list(zip(asked, replies))[WARM_UPS * len(rounds[0]) :]:
            answers[name][engine].append(reply)
    return answers


def report(title: str, answers: dict, engines: list[str]) -> tuple[float, float]:
    """Print a table; return the geometric mean and the least of (fastest peer / Trawl), 0 if Trawl failed a query."""
    print(f"\n{title}: median ms" + (" (requests, MB)" if title.startswith("s3") else ""))
    print(f"{'':14}" + "".join(f"{engine:>22}" for engine in engines) + f"{'lead':>8}")
    millis, leads, notes = defaultdict(list), [], []
    for name, by_engine in answers.items():
        cells, times = [], {}
        for engine in engines:
            runs = by_engine[engine]
            if error := next((run["error"] for run in runs if "error" in run), None):
                notes.append(f"{name}: {engine}: {error}")
                cells.append("error")
                continue
            expected = by_engine["duckdb"]
            if not all("rows" in want and same_rows(run["rows"], want["rows"]) for run, want in zip(runs, expected)):
                notes.append(f"{name}: {engine}: its answer differs from DuckDB's")
                cells.append("wrong")
                continue
            times[engine] = 1000 * statistics.median(run["seconds"] for run in runs)
            millis[engine].append(times[engine])
            requests, sent = (statistics.median(run[key] for run in runs) for key in ("requests", "bytes"))
            cells.append(f"{times[engine]:.0f}" + (f" ({requests:.0f}, {sent / 1e6:.0f})" if requests else ""))
        best = min((ms for engine, ms in times.items() if engine != "trawl"), default=math.nan)
        millis["best"].append(best)
        leads.append(best / times.get("trawl", math.inf))
        print(f"{name:14}" + "".join(f"{cell:>22}" for cell in cells) + f"{leads[-1]:8.2f}")
    leads = [lead if lead > 0 else 0.0 for lead in leads]  # NaN where no peer answered
    lead = statistics.geometric_mean(leads) if all(leads) else 0.0
    means = (statistics.geometric_mean(millis[e]) if len(millis[e]) == len(answers) else math.nan for e in engines)
    print(f"{'geomean':14}" + "".join(f"{mean:22.0f}" for mean in means) + f"{lead:8.2f}")
    print(f"fastest peer on each query: geomean {statistics.geometric_mean(millis['best']):.0f} ms", *notes, sep="\n")
    return lead, min(leads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boards", default="s3-cold,s3-warm,local-cold,local-warm")
    parser.add_argument("--engines", default=",".join(ENGINES), help="duckdb always runs: it gives the right answers")
    parser.add_argument("--queries", help="names, comma-separated; default: all")
    parser.add_argument("--workload", default=HERE / "workload.py", help="a file that defines QUERIES")
    parser.add_argument("--data", type=Path, default=WORK / "data")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=int(time.time()))
    parser.add_argument("--at-least", type=float, default=0, help="exit 1 if a board's lead is below this")
    parser.add_argument("--each-at-least", type=float, default=0, help="exit 1 if any query's lead is below this")
    args = parser.parse_args()

    queries = runpy.run_path(str(args.workload))["QUERIES"]
    names = args.queries.split(",") if args.queries else list(queries)
    engines = list(dict.fromkeys([*args.engines.split(","), "duckdb"]))
    random, leads = Random(args.seed), {}
    with slow_s3(args.data) as endpoint:
        for board in args.boards.split(","):
            store, mode = board.split("-")
            count = args.runs + (WARM_UPS if mode == "warm" else 0)
            rounds = [{name: queries[name](random) for name in names} for _ in range(count)]
            root = "s3://bench" if store == "s3" else str(args.data.resolve())
            leads[board] = report(board, measure(mode, root, endpoint, engines, rounds), engines)
    summary = ", ".join(f"{board} {lead:.2f}x (worst {worst:.2f}x)" for board, (lead, worst) in leads.items())
    print(f"\nseed {args.seed}; lead over the fastest peer: {summary}")
    if "trawl" in engines:
        sys.exit(not all(lead >= args.at_least and worst > args.each_at_least for lead, worst in leads.values()))


if __name__ == "__main__":
    main()
