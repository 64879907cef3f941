"""The SQL tests and TPC-H on three worker processes: `TRAWL=BINARY python check_cluster.py [SQL_TEST_COMMAND...]`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "benchmarks"))
import nodes
import tpch

# With the whole workspace's features, so that nothing is compiled again.
SQL_TESTS = ["cargo", "test", "--locked", "--workspace", "--test", "sql"]
# Large enough that every query has rows.
SCALE = "0.05"
HELD = """
select count(memory_bytes), sum(memory_bytes), (select count(*) from system.attempts where node <> 'local'),
    (select count(*) from system.resources)
from system.workers
"""


def check_idle(home: Path, url: str) -> None:
    """A test that ends in mid-query leaves its workers to notice, which takes five seconds."""
    deadline = time.monotonic() + 60
    while (held := nodes.run(home, "--connect", url, HELD)) != [["3", "0", "0", "0"]]:
        assert time.monotonic() < deadline, f"workers, bytes, attempts and resources: {held}"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        home, data = Path(folder) / "home", Path(folder) / "data"
        tpch.generate(home, data, SCALE)
        flags = [f"--shared-path={data}", "--set=cluster.min-scan-bytes=0"]
        with nodes.cluster(home, flags, [{}] * 3) as (server, workers):
            tpch.check(home, server.url)
            urls = ",".join(worker.url for worker in workers)
            env = os.environ | {"TRAWL_TEST_WORKERS": urls, "TRAWL_CLUSTER_TOKEN": nodes.CLUSTER_TOKEN}
            subprocess.run(sys.argv[1:] or SQL_TESTS, cwd=ROOT, env=env, check=True)
            check_idle(home, server.url)
    panics = [line for node in [server, *workers] for line in node.log if "panicked" in line]
    assert not panics, panics
    print("Cluster: the SQL tests and TPC-H give the same answers on three workers, and leave nothing held")


if __name__ == "__main__":
    main()
