"""Drives `trawl serve --pg-listen` with psql, psycopg, SQLAlchemy and JDBC: `TRAWL=BINARY python check_postgres.py`.

Needs psql, a JDK, openssl, and PostgreSQL's JDBC driver at $POSTGRESQL_JAR or where Debian puts it.
"""

import datetime as dt
import math
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
import pyarrow.parquet as pq
import sqlalchemy as sa
from check_adbc import PASSWORD, SAMPLE, TOKEN, make_certificate
from psycopg.pq import TransactionStatus

DRIVER = os.environ.get("POSTGRESQL_JAR", "/usr/share/java/postgresql.jar")
ENDLESS = "select max(n % 7) as endless from range(9000000000000000000) t(n)"
RUNNING = "select id from system.queries where state = 'running' and sql like '%' || 'end' || 'less from%'"
KINDS = """create view kinds as select 1::bigint as n, 1.5::decimal(10, 2) as price, ['a', 'b c'] as tags,
           {'x': 1} as point, timestamptz '2026-05-01 10:00:00+00' as "at" """

# SQL, and what psycopg should make of it in both formats.
VALUES: list[tuple[str, object]] = [
    ("null", None),
    ("true", True),
    ("(-128)::tinyint", -128),
    ("4294967295::uinteger", 2**32 - 1),
    ("18446744073709551615::ubigint", 2**64 - 1),
    (f"'-{'9' * 38}'::decimal(38, 0)", 1 - 10**38),
    ("'0.00001230'::decimal(38, 8)", Decimal("0.00001230")),
    ("'-10000.5'::decimal(9, 1)", Decimal("-10000.5")),
    ("0::decimal(4, 2)", Decimal("0.00")),
    ("1e300::double", 1e300),
    ("'-inf'::double", -math.inf),
    ("1.5::float", 1.5),
    ("'한 ''\"\\'", "한 '\"\\"),
    ("x'00ff'", b"\0\xff"),
    ("date '0001-01-01'", dt.date.min),
    ("timestamp '9999-12-31 23:59:59.999999'", dt.datetime.max),
    ("timestamptz '1960-01-01 00:00:00.5+02'", dt.datetime(1959, 12, 31, 22, 0, 0, 500000, dt.UTC)),
    ("time '01:02:03.04'", dt.time(1, 2, 3, 40000)),
    ("interval '2 days' - interval '1.5 seconds'", dt.timedelta(days=2, seconds=-1.5)),
    ("[1, null]", [1, None]),
    ("['', 'NULL', null, 'a,\"\\']", ["", "NULL", None, 'a,"\\']),
    ("[date '2026-05-01']", [dt.date(2026, 5, 1)]),
    ("[[1], [2, 3]]", [[1], [2, 3]]),
    ("{'a': [1], 'b': {'c': null}}", {"a": [1], "b": {"c": None}}),
    ("map(['k'], [1])", {"k": 1}),
]

Connection = psycopg.Connection[Any]


@dataclass
class Server:
    address: str
    options: dict[str, str]

    def url(self, user: str = "admin", password: str = TOKEN, database: str = "local", **more: str) -> str:
        return f"postgresql://{user}:{password}@{self.address}/{database}?{urlencode(self.options | more, quote_via=quote)}"

    def connect(self, *login: str, **more: str) -> Connection:
        return psycopg.connect(self.url(*login, **more), autocommit=True)

    def psql(self, command: str, *login: str) -> list[str]:
        arguments = ["psql", "-XAt", "-c", command, self.url(*login)]
        done = subprocess.run(arguments, capture_output=True, text=True, check=False)
        assert done.returncode == 0 and not done.stderr, (command, done.stderr)
        return done.stdout.splitlines()


def column(connection: Connection, sql: str, *parameters: object, binary: bool = False) -> list[Any]:
    return [row[-1] for row in connection.execute(sql, parameters or None, binary=binary)]


@contextmanager
def refused(reason: str) -> Iterator[None]:
    """`reason` is a SQLSTATE, or words of the message."""
    try:
        yield
    except psycopg.Error as error:
        assert reason == error.sqlstate or reason in str(error), (error.sqlstate, error)
    else:
        raise AssertionError(f"not refused: {reason}")


def check_psql(server: Server, admin: Connection) -> None:
    assert server.psql(r"\dt") == ["main|trips|table|admin"]
    assert server.psql(r"\dv+")[0].startswith("main|kinds|view|admin")
    assert server.psql(r"\dn") == ["main|admin"]
    for command in [r"\l", r"\l+"]:
        assert [line.split("|")[0] for line in server.psql(command)] == ["lake", "local"]
    assert server.psql(r"\d trips")[0].startswith("id|bigint|")
    assert server.psql(r"\d+ main.trips")[0].startswith("id|bigint|")
    kinds = [line.split("|")[1] for line in server.psql(r"\d+ kinds")]
    assert kinds == ["bigint", "numeric(10,2)", "text[]", "json", "timestamp with time zone"], kinds
    assert server.psql(r"\du")[0].startswith("admin|Superuser")
    assert server.psql(r"\df") == []
    assert server.psql("from kinds") == ['1|1.50|{a,"b c"}|{"x":1}|2026-05-01 10:00:00+00']
    with subprocess.Popen(["psql", "-X", "-c", ENDLESS, server.url()], stderr=subprocess.PIPE, text=True) as psql:
        while not column(admin, RUNNING):
            assert psql.poll() is None
        psql.send_signal(signal.SIGINT)
        assert "cancelled by its client" in psql.communicate()[1]
    assert not column(admin, RUNNING)


def check_values(admin: Connection) -> None:
    files = pq.read_table(SAMPLE, partitioning=None).sort_by("id").to_pylist()
    for binary in [False, True]:
        rows = admin.execute("select id, started, city, km, fare from trips order by id", binary=binary)
        assert rows.fetchall() == [tuple(row.values()) for row in files]
        for sql, value in VALUES:
            assert (got := column(admin, f"select {sql}", binary=binary)) == [value], (sql, binary, got)
        for now in ["select now()", "select version(), now()"]:
            assert column(admin, now, binary=binary)[0].tzinfo
        assert math.isnan(column(admin, "select 'nan'::double", binary=binary)[0])
        assert column(admin, "from range(100000)", binary=binary) == list(range(100000))
        with refused("NUL"):
            column(admin, "select 'a' || chr(0)", binary=binary)


def check_parameters(admin: Connection) -> None:
    values = [value for _, value in VALUES if not isinstance(value, list | dict)]
    for value in [*values, "it's; -- text", Decimal("1E+3"), dt.timedelta(days=-1, microseconds=1)]:
        for form in ["%t", "%b"]:
            assert (got := column(admin, f"select {form}", value)) == [value], (value, form, got)
    [first, *_] = column(admin, "select id from trips")
    for _ in range(8):  # From the fifth run it is a named statement.
        assert column(admin, "select id from trips where id = %s limit %s", str(first), 5) == [first]


def check_session(server: Server) -> None:
    with psycopg.connect(server.url(options="-c TimeZone=Asia/Seoul")) as connection:
        assert column(connection, 'select "at"::varchar from kinds')[0].startswith("2026-05-01 19:00:00")
        assert connection.info.transaction_status == TransactionStatus.INTRANS
        connection.execute("set time zone 'Asia/Dubai'")
        assert connection.info.parameter_status("TimeZone") == "Asia/Dubai"
        try:
            connection.execute("select 'é',\n  nope from trips")
        except psycopg.errors.UndefinedColumn as error:
            assert error.diag.statement_position == "15", error.diag.statement_position
        assert connection.info.transaction_status == TransactionStatus.INERROR
        connection.rollback()
        assert column(connection, "show timezone") == ["Asia/Seoul"]
        connection.execute("set statement_timeout = 200")
        with refused("57014"):
            connection.execute(ENDLESS)


def check_cancel(server: Server, admin: Connection) -> None:
    for by_kill in [True, False]:
        with server.connect() as other, ThreadPoolExecutor() as pool:
            result = pool.submit(other.execute, ENDLESS)
            while not (ids := column(admin, RUNNING)):
                assert not result.done(), result.result()
            if by_kill:
                admin.execute(f"kill query '{ids[0]}'")
            else:
                other.cancel_safe()
            with refused("57014"):
                result.result()
            assert column(other, "select 1") == [1]


def check_reader(server: Server, admin: Connection) -> None:
    admin.execute(f"create user ann password '{PASSWORD}'; grant select on catalog lake to ann")
    for login in [("admin", "wrong"), ("ann", "wrong"), ("ann", TOKEN), ("nobody", PASSWORD)]:
        with refused("wrong user name or password"):
            server.connect(*login)
    with refused("not granted"):
        server.connect("ann", PASSWORD, "local.main")
    reader = ("ann", PASSWORD, "lake.fixtures")
    assert [line.split("|")[0] for line in server.psql(r"\l", *reader)] == ["lake"]
    assert server.psql(r"\dt *.*", *reader) == ["fixtures|trips|table|admin"]
    with server.connect("ann", PASSWORD, "ann") as ann:
        assert column(ann, "select relname from pg_class") == []
    with server.connect(*reader) as ann:
        assert column(ann, "select count(*) from trips") == column(admin, "select count(*) from trips")
        for sql in [f"from '{SAMPLE}/..'", "drop user ann", "set statement_timeout = 0"]:
            with refused("42501"):
                ann.execute(sql)
        admin.execute("alter user ann password 'another-password'")
        for sql in ["select 1", "select * from pg_class"]:
            with refused("sign in again"):
                ann.execute(sql)


def check_sqlalchemy(server: Server) -> None:
    engine = sa.create_engine(server.url().replace("postgresql:", "postgresql+psycopg:"))
    inspector = sa.inspect(engine)
    assert inspector.get_schema_names() == ["main"]
    assert (inspector.get_table_names(), inspector.get_view_names()) == (["trips"], ["kinds"])
    assert inspector.has_table("trips") and not inspector.has_table("nope")
    assert "price" in inspector.get_view_definition("kinds")
    kinds = [str(found["type"]) for found in inspector.get_columns("kinds")]
    assert kinds == ["BIGINT", "NUMERIC(10, 2)", "ARRAY", "JSON", "TIMESTAMP"], kinds
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    trips = metadata.tables["trips"]
    with engine.connect() as connection:
        first = connection.execute(sa.select(trips).order_by(trips.c.id).limit(1)).one()
        same = sa.select(trips).where(trips.c.id == first.id, trips.c.city == first.city)
        assert connection.execute(same.where(trips.c.started == first.started)).all() == [first]
    engine.dispose()


def check_jdbc(server: Server) -> None:
    url = f"jdbc:postgresql://{server.address}/local?{urlencode(server.options)}"
    program = Path(__file__).with_name("CheckJdbc.java")
    subprocess.run(["java", "-Duser.timezone=Asia/Seoul", "-cp", DRIVER, program, url, "admin", TOKEN], check=True)


def check(folder: Path, with_tls: bool) -> None:
    command = [os.environ["TRAWL"], "serve", "--listen", "127.0.0.1:0", "--pg-listen", "127.0.0.1:0"]
    command += ["--allow", str(SAMPLE)]
    options = {"sslmode": "prefer"}
    if with_tls:
        certificate, key = make_certificate(folder)
        command += ["--tls-cert", str(certificate), "--tls-key", str(key)]
        options = {"sslmode": "verify-full", "sslrootcert": str(certificate)}
    warehouse = folder / "warehouse"
    (warehouse / "fixtures/trips").mkdir(parents=True)
    pq.write_table(pq.read_table(SAMPLE, partitioning=None), warehouse / "fixtures/trips/all.parquet")
    env = {"TRAWL_HOME": str(folder / "home"), "TRAWL_TOKEN": TOKEN, "AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process, ThreadPoolExecutor() as pool:
        try:
            assert process.stderr
            line = process.stderr.readline()
            assert line.startswith("postgres: postgresql://"), line
            log = pool.submit(process.stderr.read)
            server = Server(line.strip().split("//")[-1], options)
            with server.connect() as admin:
                assert admin.pgconn.ssl_in_use == with_tls
                with refused("only TLS" if with_tls else "does not support SSL"):
                    server.connect(sslmode="disable" if with_tls else "require")
                admin.execute(f"create external table trips location '{SAMPLE}'; {KINDS}")
                admin.execute(f"create catalog lake properties ('type' = 'files', 'warehouse' = '{warehouse}')")
                check_psql(server, admin)
                check_values(admin)
                check_parameters(admin)
                check_session(server)
                check_cancel(server, admin)
                check_reader(server, admin)
                check_sqlalchemy(server)
                check_jdbc(server)
        finally:
            process.terminate()
    assert process.returncode == 0, f"SIGTERM gave exit status {process.returncode}"
    assert "pg_class" in log.result() and PASSWORD not in log.result() and TOKEN not in log.result()


if __name__ == "__main__":
    for tls in [False, True]:
        with tempfile.TemporaryDirectory() as temporary:
            check(Path(temporary), tls)
    print("PostgreSQL: psql, psycopg, SQLAlchemy and JDBC browse and query the server, with and without TLS")
