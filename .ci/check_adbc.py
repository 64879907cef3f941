"""Drives `trawl serve` with Python's ADBC driver, with and without TLS: `TRAWL=BINARY python check_adbc.py`."""

import datetime as dt
import os
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from adbc_driver_flightsql import dbapi

SAMPLE = Path(__file__).resolve().parent.parent / "fixtures" / "trips"
TOKEN = "token-for-ci"
PASSWORD = "password-for-ci"


@dataclass
class Server:
    url: str
    options: dict[str, str]

    def connect(self, token: str = TOKEN) -> dbapi.Connection:
        bearer = {"adbc.flight.sql.authorization_header": f"Bearer {token}"}
        return dbapi.connect(self.url, db_kwargs=self.options | bearer, autocommit=True)

    def log_in(self, user: str, password: str = PASSWORD) -> dbapi.Connection:
        login = {"username": user, "password": password}
        return dbapi.connect(self.url, db_kwargs=self.options | login, autocommit=True)


def query(connection: dbapi.Connection, sql: str, *parameters: object) -> pa.Table:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters or None)
        return cursor.fetch_arrow_table()


def column(connection: dbapi.Connection, sql: str, *parameters: object) -> list[object]:
    return query(connection, sql, *parameters).columns[-1].to_pylist()


@contextmanager
def refused(reason: str) -> Iterator[None]:
    try:
        yield
    except (dbapi.Error, OSError, pa.ArrowException) as error:
        assert reason.lower() in str(error).lower(), error
    else:
        raise AssertionError(f"not refused: {reason}")


def check_rows(server: Server, admin: dbapi.Connection) -> None:
    ours = query(admin, f"select id, started, city, km, fare from '{SAMPLE}' order by id")
    assert ours.equals(pq.read_table(SAMPLE, partitioning=None).sort_by("id")), ours
    # One batch of 24 MB, over the driver's limit for a message.
    large = column(admin, f"select repeat('x', 80000) || city from '{SAMPLE}' order by id")
    assert large == ["x" * 80000 + city for city in ours["city"].to_pylist()]
    assert query(admin, f"select city from '{SAMPLE}' where id < 0").schema.names == ["city"]
    assert query(admin, f"create external table trips location '{SAMPLE}'").num_columns == 0
    assert column(admin, "select count(*) from trips") == [ours.num_rows]
    with refused("Unauthenticated"), server.connect("wrong") as stranger:
        query(stranger, "select 1")
    with refused("PermissionDenied"):
        query(admin, f"select * from '{SAMPLE.parent}'")
    with refused("no_such_column"):
        query(admin, "select no_such_column from trips")


def check_parameters(admin: dbapi.Connection) -> None:
    for value in [7, 1.5, "it's; -- text", True, None, b"\0", Decimal("1.50"), dt.date(2026, 5, 1)]:
        assert column(admin, "select ?", value) == [value], value
    assert column(admin, "select $2 - $1", 1, 10) == [9]
    with admin.cursor() as cursor:
        for wanted in column(admin, "select id from trips limit 3"):
            cursor.execute("select id from trips where id = ?", (wanted,))
            assert cursor.fetchall() == [(wanted,)]


def check_metadata(admin: dbapi.Connection) -> None:
    assert admin.adbc_get_info()["vendor_name"] == "Trawl"
    assert admin.adbc_get_table_types() == ["TABLE", "VIEW"]
    assert admin.adbc_get_table_schema("trips") == query(admin, "from trips").schema
    catalogs = admin.adbc_get_objects(table_name_filter="tri%").read_all().to_pylist()
    [table] = [t for c in catalogs for d in c["catalog_db_schemas"] for t in d["db_schema_tables"]]
    assert table["table_name"] == "trips" and table["table_columns"][0]["column_name"] == "id", table
    with admin.cursor() as cursor:
        cursor.adbc_statement.set_sql_query("select city from trips")
        assert pa.schema(cursor.adbc_statement.execute_schema()).names == ["city"]


def check_sessions(server: Server, admin: dbapi.Connection) -> None:
    query(admin, "set timezone = 'Asia/Seoul'")
    assert column(admin, "show timezone") == ["Asia/Seoul"]
    with server.connect() as other:
        assert column(other, "show timezone") == ["UTC"]


def check_reader(server: Server, admin: dbapi.Connection) -> None:
    with admin.cursor() as cursor:
        cursor.adbc_statement.set_sql_query(f"create user ann password '{PASSWORD}'")
        assert cursor.adbc_statement.execute_update() == 0
    with refused("Unauthenticated"):
        server.log_in("ann", "wrong")
    with server.log_in("ann") as ann:
        count = f"select count(*) from '{SAMPLE}'"
        assert column(ann, count) == column(admin, count)
        query(ann, "set timezone = 'Asia/Dubai'")
        assert column(ann, "show timezone") == ["Asia/Dubai"]
        for sql in [f"from '{SAMPLE}/..'", "drop table trips", "drop user ann", "set query.timeout = '1h'"]:
            with refused("PermissionDenied"):
                query(ann, sql)
        query(admin, "alter user ann password 'another-password'")
        with refused("Unauthenticated"):
            query(ann, "select 1")


def check_cancel(server: Server, admin: dbapi.Connection) -> None:
    endless = "select max(n % 7) as endless from range(9000000000000000000) t(n)"
    running = "select id from system.queries where state = 'running' and sql like '%' || 'end' || 'less from%'"
    for by_kill in [True, False]:
        with server.connect() as other, other.cursor() as cursor, ThreadPoolExecutor() as pool:
            result = pool.submit(lambda: cursor.execute(endless).fetchall())
            while not (ids := column(admin, running)):
                assert not result.done(), result.result()
            if by_kill:
                query(admin, f"kill query '{ids[0]}'")
            else:
                cursor.adbc_cancel()
            with refused("cancel"):
                result.result()
            while column(admin, running):
                pass


def check_command_line(server: Server, authority: list[str]) -> None:
    def run(flags: list[str]) -> subprocess.CompletedProcess[str]:
        command = [os.environ["TRAWL"], "--connect", server.url, *flags, "select 1 as n"]
        return subprocess.run(command, env={"TRAWL_TOKEN": TOKEN}, capture_output=True, text=True, check=False)

    assert run(authority).stdout == "n\n1\n"
    if authority:
        untrusted = run([])
        assert untrusted.returncode != 0 and "cert" in untrusted.stderr.lower(), untrusted


def make_certificate(folder: Path) -> tuple[Path, Path]:
    certificate, key = folder / "cert.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-subj", "/CN=trawl"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-out", str(certificate), "-keyout", str(key)], check=True, capture_output=True)
    return certificate, key


def check(folder: Path, with_tls: bool) -> None:
    command = [os.environ["TRAWL"], "serve", "--listen", "127.0.0.1:0", "--allow", str(SAMPLE)]
    options, authority = {}, []
    if with_tls:
        certificate, key = make_certificate(folder)
        command += ["--tls-cert", str(certificate), "--tls-key", str(key)]
        options = {"adbc.flight.sql.client_option.tls_root_certs": certificate.read_text()}
        authority = ["--tls-ca", str(certificate)]
    env = {"TRAWL_HOME": str(folder / "home"), "TRAWL_TOKEN": TOKEN, "AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor() as pool:
        try:
            assert process.stderr
            line = process.stderr.readline()
            assert line.startswith("listening: grpc+tls:" if with_tls else "listening: grpc:"), line
            log = pool.submit(process.stderr.read)
            server = Server(line.split()[-1], options)
            with server.connect() as admin:
                check_rows(server, admin)
                check_parameters(admin)
                check_metadata(admin)
                check_sessions(server, admin)
                check_reader(server, admin)
                check_cancel(server, admin)
            check_command_line(server, authority)
        finally:
            process.terminate()
    assert process.returncode == 0, f"SIGTERM gave exit status {process.returncode}"
    assert "trips" in log.result() and PASSWORD not in log.result() and TOKEN not in log.result()


if __name__ == "__main__":
    for tls in [False, True]:
        with tempfile.TemporaryDirectory() as temporary:
            check(Path(temporary), tls)
    print("ADBC: rows, parameters, metadata, sessions, refusals and cancellation work, with and without TLS")
