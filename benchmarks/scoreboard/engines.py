"""One engine in its own process: `python engines.py ENGINE ROOT`.

Reads a query a line (JSON) and answers with its seconds and rows. `{name}` in a query stands
for the files under ROOT/name. Every query finds its files anew, as it must to see new data.
Each peer has its caches and its filter pushdown switched on.
"""

import json
import os
import socket
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa

Run = Callable[[str], pa.Table]
ENDPOINT = os.environ.get("AWS_ENDPOINT_URL", "")
S3_THREADS = 32  # these peers read no faster than their thread count lets them; 16 and 64 were no better


def tables_of(sql: str) -> set[str]:
    return {name for _, name, _, _ in string.Formatter().parse(sql) if name}


def glob(root: str, table: str) -> str:
    return f"{root}/{table}/{'*/' if table == 'small' else ''}*.parquet"


def spell(sql: str, relation: Callable[[str], str]) -> str:
    return sql.format(**{table: relation(table) for table in tables_of(sql)})


def duckdb(root: str) -> Run:
    import duckdb

    # conda-forge builds httpfs itself, so it does not carry DuckDB's signature
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "allow_unsigned_extensions": root.startswith("s3:"),
    }
    db = duckdb.connect(config=config)
    db.execute("set parquet_metadata_cache = true; set enable_progress_bar = false")
    if root.startswith("s3:"):
        db.execute(f"set extension_directory = '{sys.prefix}/duckdb/extensions'")
        db.execute(f"""load httpfs; create secret (type s3, key_id 'bench', secret 'bench', region 'us-east-1',
            endpoint '{ENDPOINT.removeprefix("http://")}', url_style 'path', use_ssl false)""")
        db.execute(f"set threads = {S3_THREADS}")
    return lambda sql: pa.table(db.sql(spell(sql, lambda t: f"read_parquet('{glob(root, t)}')")))


def polars(root: str) -> Run:
    if root.startswith("s3:"):
        os.environ["POLARS_NUM_READERS_PRE_INIT"] = str(4 * S3_THREADS)
    import polars as pl

    def run(sql: str) -> pa.Table:
        frames = {t: pl.scan_parquet(glob(root, t), hive_partitioning=t == "small") for t in tables_of(sql)}
        return pl.SQLContext(frames).execute(spell(sql, str)).collect(engine="streaming").to_arrow()

    return run


def datafusion(root: str) -> Run:
    from datafusion import SessionConfig, SessionContext
    from datafusion.object_store import AmazonS3

    config = SessionConfig()
    config.set("datafusion.execution.parquet.pushdown_filters", "true")
    config.set("datafusion.execution.parquet.reorder_filters", "true")
    if root.startswith("s3:"):
        config.with_target_partitions(S3_THREADS)
    context = SessionContext(config)
    context.sql("set datafusion.runtime.metadata_cache_limit = '2G'")
    if root.startswith("s3:"):
        store = AmazonS3("bench", "us-east-1", "bench", "bench", endpoint=ENDPOINT, allow_http=True)
        context.register_object_store("s3://", store)

    def run(sql: str) -> pa.Table:
        for table in tables_of(sql):
            context.sql(f"drop table if exists {table}")
            partitions = [("day", pa.string())] if table == "small" else []
            context.register_parquet(table, f"{root}/{table}/", table_partition_cols=partitions)
        return context.sql(spell(sql, str)).to_arrow_table()

    return run


def clickhouse(root: str) -> Run:
    from chdb.session import Session

    session = Session()
    session.query("set use_columns_cache = 1")
    if root.startswith("s3:"):
        session.query(f"set max_threads = {S3_THREADS}, max_download_threads = {S3_THREADS}")

    def relation(table: str) -> str:
        if root.startswith("s3:"):
            return f"s3('{glob(ENDPOINT + '/bench', table)}', 'bench', 'bench', 'Parquet')"
        return f"file('{glob(root, table)}', 'Parquet')"

    return lambda sql: pa.ipc.open_file(session.query(spell(sql, relation), "Arrow").bytes()).read_all()


def trawl(root: str) -> Run:
    """A server with default settings, queried over Flight SQL. It ends with this process's group."""
    from adbc_driver_flightsql import dbapi

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [os.environ.get("TRAWL", "trawl"), "serve", "--listen", f"127.0.0.1:{port}", "--allow", root + "/"]
    settings = {"TRAWL_TOKEN": "scoreboard-token-0123456789", "TRAWL_HOME": tempfile.mkdtemp()}
    server = subprocess.Popen(command, env=os.environ | settings, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
        time.sleep(0.01)
    bearer = {"adbc.flight.sql.authorization_header": f"Bearer {settings['TRAWL_TOKEN']}"}
    cursor = dbapi.connect(f"grpc://127.0.0.1:{port}", db_kwargs=bearer, autocommit=True).cursor()

    def run(sql: str) -> pa.Table:
        cursor.execute(spell(sql, lambda t: f"read_files('{glob(root, t)}')"))
        return cursor.fetch_arrow_table()

    return run


def as_json(value: object) -> object:
    """Decimals as numbers and times as text, whichever type an engine chose."""
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return str(value).removesuffix("+00:00")


ENGINES = {engine.__name__: engine for engine in (trawl, duckdb, polars, clickhouse, datafusion)}

if __name__ == "__main__":
    run = ENGINES[sys.argv[1]](sys.argv[2])
    run("select 1 as one")
    for line in sys.stdin:
        began = time.perf_counter()
        try:
            table = run(json.loads(line))
            answer: dict[str, object] = {"seconds": time.perf_counter() - began}
            answer["rows"] = list(zip(*(column.to_pylist() for column in table.columns)))
        except Exception as error:  # noqa: BLE001 (each engine has errors of its own)
            answer = {"error": str(error)[:300]}
        print(json.dumps(answer, default=as_json), flush=True)
