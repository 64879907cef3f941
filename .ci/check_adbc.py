"""Queries `trawl serve` with Python's ADBC driver: `TRAWL=BINARY python check_adbc.py`."""

import os
import subprocess
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from adbc_driver_flightsql import dbapi

SAMPLE = Path(__file__).resolve().parent.parent / "fixtures" / "trips"
TOKEN = "token-for-ci"


def query(url: str, sql: str, token: str = TOKEN) -> pa.Table:
    bearer = {"adbc.flight.sql.authorization_header": f"Bearer {token}"}
    with dbapi.connect(url, db_kwargs=bearer, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetch_arrow_table()


def refusal(url: str, sql: str, token: str = TOKEN) -> str:
    try:
        query(url, sql, token)
    except dbapi.Error as error:
        return str(error)
    raise AssertionError(f"not refused: {sql}")


def check(url: str) -> None:
    ours = query(url, f"select id, started, city, km, fare from '{SAMPLE}' order by id")
    assert ours.equals(pq.read_table(SAMPLE, partitioning=None).sort_by("id")), ours
    # One batch of 24 MB, over the driver's limit for a message.
    large = query(url, f"select repeat('x', 80000) || city as text from '{SAMPLE}' order by id")
    assert large["text"].to_pylist() == ["x" * 80000 + city for city in ours["city"].to_pylist()]
    assert query(url, f"select city from '{SAMPLE}' where id < 0").schema.names == ["city"]
    assert query(url, f"create external table trips location '{SAMPLE}'").num_columns == 0
    assert query(url, "select count(*) as n from trips")["n"].to_pylist() == [ours.num_rows]
    assert "Unauthenticated" in refusal(url, "select 1", token="wrong")
    assert "PermissionDenied" in refusal(url, f"select * from '{SAMPLE.parent}'")
    assert "no_such_column" in refusal(url, f"select no_such_column from '{SAMPLE}'")


def main() -> None:
    command = [os.environ["TRAWL"], "serve", "--listen", "127.0.0.1:0", "--allow", str(SAMPLE)]
    with tempfile.TemporaryDirectory() as home:
        env = {"TRAWL_HOME": home, "TRAWL_TOKEN": TOKEN, "AWS_EC2_METADATA_DISABLED": "true"}
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                line = server.stderr.readline()
                assert line.startswith("listening: "), line
                check(line.split()[-1])
            finally:
                server.terminate()
    assert server.returncode == 0, f"SIGTERM gave exit status {server.returncode}"
    print("ADBC: rows arrive, wrong tokens and paths are refused")


if __name__ == "__main__":
    main()
