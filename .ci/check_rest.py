"""Reads what pyiceberg writes through the Iceberg REST catalog of a SeaweedFS on loopback, and compares the rows.

`TRAWL=BINARY python check_rest.py WEED`. This catalog takes no token and vends no credentials.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.catalog.rest import RestCatalog

BUCKET, KEY, SECRET = "lake", "trawl-ci", "secret-for-ci"
PARTS = ["master", "volume", "filer", "s3"]
PORTS = [f"{part}.port{kind}" for part in PARTS for kind in ["", ".grpc"]] + ["s3.port.iceberg"]
Row = dict[str, Any]


def create_bucket(endpoint: str) -> bool:
    body, headers = json.dumps({"name": BUCKET}).encode(), {"Content-Type": "application/x-amz-json-1.1"}
    request = urllib.request.Request(endpoint, body, headers | {"X-Amz-Target": "S3Tables.CreateTableBucket"})
    try:
        urllib.request.urlopen(request, timeout=30).close()
    except OSError:
        return False
    return True


@contextmanager
def seaweedfs(binary: str, folder: Path) -> Iterator[tuple[str, str]]:
    """The addresses of its catalog and of its S3."""
    with ExitStack() as probes:
        ports = {name: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in PORTS}
    command = [binary, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ["filer", "s3"]]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=0", "-master.peers=none"]
    # The catalog knows only S3's signatures, so its unsigned requests need an identity of their own.
    writer = {"name": "ci", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [writer, {"name": "anonymous", "actions": ["Admin"]}]}))
    command += ["-s3.config=s3.json"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    catalog, s3 = (f"http://127.0.0.1:{ports[name]}" for name in ["s3.port.iceberg", "s3.port"])
    log = folder / "log"
    with log.open("w") as output, subprocess.Popen(command, env={}, cwd=folder, stderr=output) as server:
        try:
            deadline = time.monotonic() + 120
            while not create_bucket(s3):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.1)
            yield catalog, s3
        finally:
            server.kill()
            for part in PARTS:
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def check(folder: Path, uri: str, endpoint: str) -> None:
    def trawl(sql: str) -> list[Row]:
        command, env = [os.environ["TRAWL"], "--format", "jsonl", sql], {"TRAWL_HOME": str(folder / "home")}
        done = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, timeout=120, check=True)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def expect(sql: str, rows: list[Row]) -> None:
        found = trawl(sql)
        assert sorted(found, key=repr) == sorted(rows, key=repr), (sql, found, rows)

    shared = {"uri": uri, "prefix": BUCKET, "s3.endpoint": endpoint, "s3.region": "us-east-1"}
    catalog = RestCatalog("lake", **shared, **{"s3.access-key-id": KEY, "s3.secret-access-key": SECRET})
    properties = shared | {"type": "iceberg-rest", "s3.access-key": KEY, "s3.secret-key": SECRET}
    trawl(f"create catalog lake properties ({', '.join(f'{key!r} = {it!r}' for key, it in properties.items())})")
    namespaces, names = ["sales", "sales.europe"], ["orders", "returns"]
    for namespace in namespaces:
        catalog.create_namespace(namespace)
        for name in names:
            rows = pa.table({"id": range(6), "origin": [namespace, name, None] * 2})
            table = catalog.create_table(f"{namespace}.{name}", rows.schema, f"s3://{BUCKET}/{namespace}/{name}")
            relation = f'lake."{namespace}".{name}'
            expect(f"from {relation}", [])
            table.append(rows)
            first = table.snapshots()[0].snapshot_id
            table.delete("id = 1")
            expect(f"from {relation}", table.scan().to_arrow().to_pylist())
            expect(f"from {relation}@options('scan.snapshot-id' = '{first}')", rows.to_pylist())
        expect(f'show tables from lake."{namespace}"', [{"name": it} for it in names])
    expect("show databases from lake", [{"name": it} for it in namespaces])
    expect("select count(*) n from lake.information_schema.columns where column_name = 'origin'", [{"n": 4}])
    print("SeaweedFS: nested namespaces, listings, tables and earlier snapshots read as in pyiceberg")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, seaweedfs(sys.argv[1], Path(folder)) as (uri, endpoint):
        check(Path(folder), uri, endpoint)


if __name__ == "__main__":
    main()
