"""Reads the sample from a real MinIO on loopback: `TRAWL=BINARY python check_minio.py MINIO`."""

import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

SAMPLE = Path(__file__).resolve().parent.parent / "fixtures" / "trips"
KEY, SECRET, WRONG_SECRET = "trawl-ci", "right-secret-for-ci", "wrong-secret-for-ci"
QUERY = "select day, count(*), sum(fare), min(city) from {} where day >= '2026-05-02' group by day order by day"


def is_ready(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def minio(binary: str, folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [binary, "server", "--quiet", "--address", f"127.0.0.1:{port}", str(folder / "data")]
    with subprocess.Popen(command, env=settings | {"HOME": str(folder)}, stdin=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline, "MinIO did not start"
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def upload(endpoint: str) -> None:
    store = fs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, region="us-east-1", endpoint_override=endpoint, allow_bucket_creation=True
    )
    store.create_dir("lake")
    for file in SAMPLE.rglob("*.parquet"):
        with store.open_output_stream(f"lake/trips/{file.relative_to(SAMPLE)}") as stream:
            stream.write(file.read_bytes())


def check(folder: Path, endpoint: str) -> None:
    def trawl(relation: str, **env: str) -> subprocess.CompletedProcess[str]:
        base = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": endpoint}
        command = [os.environ["TRAWL"], QUERY.format(relation)]
        done = subprocess.run(
            command, env=base | env | {"RUST_LOG": "trace"}, capture_output=True, text=True, timeout=120, check=False
        )
        assert SECRET not in done.stderr and WRONG_SECRET not in done.stderr, "a secret key reached standard error"
        return done

    local = trawl(f"'{SAMPLE}'")
    assert len(local.stdout.splitlines()) == 3, local
    for secret in (SECRET, WRONG_SECRET):
        options = f"'s3.endpoint' => '{endpoint}', 's3.access-key' => '{KEY}', 's3.secret-key' => '{secret}'"
        for done in (
            trawl("'s3://lake/trips/'", AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=secret),
            trawl(f"read_files('s3://lake/trips/*/*.parquet', {options})"),
        ):
            if secret == SECRET:
                assert (done.returncode, done.stdout) == (0, local.stdout), done
            else:
                assert (done.returncode, done.stdout) == (1, "") and "denied" in done.stderr.lower(), done
    unsigned = trawl("'s3://lake/trips/'")
    assert unsigned.returncode == 1 and "denied" in unsigned.stderr.lower(), unsigned


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, minio(sys.argv[1], Path(folder)) as endpoint:
        upload(endpoint)
        check(Path(folder), endpoint)
    print("MinIO: right keys read, wrong and missing keys are refused")


if __name__ == "__main__":
    main()
