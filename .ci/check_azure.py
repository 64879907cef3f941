"""Reads and writes an Azurite on loopback, beside Microsoft's own client: `TRAWL=BINARY python check_azure.py`.

Installs the emulator from npm, under `~/.cache/trawl-ci`.
"""

import base64
import io
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import parse_qs, quote

import pyarrow.parquet as pq
from azure.storage.blob import ContainerClient, generate_container_sas

VERSION = "3.37.0"
FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
SAMPLE = FIXTURES / "trips"
ACCOUNT = "trawlci"
KEY, WRONG_KEY = (base64.b64encode(word * 8).decode() for word in (b"right-key", b"wrong-key"))
QUERY = "select day, count(*), sum(fare), min(city) from {} where day >= '2026-05-02' group by day order by day"
ODD_NAMES = ["a b", "a+b", "50%", "%41", "a#b", "é&<", "plain"]
# More than one page of a listing holds.
MANY = 5100


def installed() -> Path:
    prefix = Path.home() / ".cache" / "trawl-ci" / "azurite"
    package = prefix / "node_modules" / "azurite" / "package.json"
    if not package.exists() or json.loads(package.read_text())["version"] != VERSION:
        flags = ["--prefix", str(prefix), "--no-audit", "--no-fund", "--ignore-scripts", "--loglevel=error"]
        subprocess.run(["npm", "install", *flags, f"azurite@{VERSION}"], check=True)
    return prefix / "node_modules" / ".bin" / "azurite-blob"


@contextmanager
def azurite(folder: Path) -> Iterator[str]:
    flags = ["--disableTelemetry", "--silent", "--inMemoryPersistence", "--skipApiVersionCheck"]
    command = [str(installed()), *flags, "--blobHost", "127.0.0.1", "--blobPort", "0"]
    env = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with subprocess.Popen(
        command, env=env, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            found = (re.search(r"listens on (http://\S+)", line) for line in server.stdout)
            yield f"{next(filter(None, found))[1]}/{ACCOUNT}"
        finally:
            server.kill()


class Check:
    def __init__(self, folder: Path, endpoint: str) -> None:
        self.folder, self.endpoint = folder, endpoint
        self.connection = f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={endpoint}"
        self.client = ContainerClient.from_connection_string(self.connection, "lake")
        self.client.create_container()
        expiry = datetime.now(UTC) + timedelta(hours=1)
        self.sas, self.wrong_sas = (
            generate_container_sas(ACCOUNT, "lake", key, permission="rwdl", expiry=expiry) for key in (KEY, WRONG_KEY)
        )

    def run(self, sql: str, **env: str) -> subprocess.CompletedProcess[str]:
        # An empty PATH keeps the Azure CLI out of it.
        base = {"HOME": str(self.folder), "PATH": str(self.folder), "RUST_LOG": "trace"}
        base["AZURE_STORAGE_ENDPOINT"] = self.endpoint
        command = [os.environ["TRAWL"], sql]
        done = subprocess.run(command, env=base | env, capture_output=True, text=True, timeout=300, check=False)
        signatures = [parse_qs(sas)["sig"][0] for sas in (self.sas, self.wrong_sas)]
        for secret in (KEY, WRONG_KEY, *signatures):
            assert secret not in done.stderr and quote(secret, safe="") not in done.stderr, "a secret was shown"
        return done

    def answer(self, sql: str, **env: str) -> str:
        done = self.run(sql, **(env or {"AZURE_STORAGE_ACCOUNT_KEY": KEY}))
        assert done.returncode == 0, done
        return done.stdout

    def upload(self, folder: Path) -> None:
        for file in filter(Path.is_file, folder.rglob("*")):
            self.client.upload_blob(str(file.relative_to(FIXTURES)), file.read_bytes())

    def credentials(self) -> None:
        self.upload(SAMPLE)
        local = self.answer(QUERY.format(f"'{SAMPLE}'"))
        assert len(local.splitlines()) == 3, local
        for variable, option, right, wrong in (
            ("AZURE_STORAGE_ACCOUNT_KEY", "azure.account-key", KEY, WRONG_KEY),
            ("AZURE_STORAGE_SAS_TOKEN", "azure.sas-token", self.sas, self.wrong_sas),
            (
                "AZURE_STORAGE_CONNECTION_STRING",
                "azure.connection-string",
                self.connection,
                self.connection.replace(KEY, WRONG_KEY),
            ),
        ):
            for secret in (right, wrong):
                glob = f"'abfss://lake@{ACCOUNT}.dfs.core.windows.net/trips/*/*.parquet'"
                for source, done in (
                    (variable, self.run(QUERY.format("'az://lake/trips'"), **{variable: secret})),
                    (option, self.run(QUERY.format(f"read_files({glob}, '{option}' => '{secret}')"))),
                ):
                    if secret == right:
                        assert (done.returncode, done.stdout) == (0, local), done
                    else:
                        assert done.returncode == 1 and "denied" in done.stderr and source in done.stderr, done
        unsigned = self.run(QUERY.format("'az://lake/trips/'"))
        assert unsigned.returncode == 1 and "no credentials" in unsigned.stderr, unsigned
        self.client.set_container_access_policy({}, public_access="container")
        assert self.run(QUERY.format("'az://lake/trips/'")).stdout == local
        self.client.set_container_access_policy({})

    def tables(self) -> None:
        for table, options in (
            ("delta/db/history", ""),
            ("delta/db/odd_parts", ""),
            ("iceberg/db/positions", ", 'allow-moved-paths' => true"),
            ("paimon/db.db/keyed_parquet", ""),
        ):
            self.upload(FIXTURES / table)
            local, *remote = (
                sorted(self.answer(f"from read_files('{root}/{table}'{options})").splitlines())
                for root in (FIXTURES, "az://lake", f"abfss://lake@{ACCOUNT}.dfs.core.windows.net")
            )
            assert len(local) > 1 and remote == [local, local], table

    def names(self) -> None:
        sample = next(SAMPLE.rglob("*.parquet"))
        rows = pq.read_metadata(sample).num_rows
        for name in ODD_NAMES:
            self.client.upload_blob(f"odd [1]/{name}", sample.read_bytes())
            assert self.answer(f"select count(*) n from read_parquet('az://lake/odd [1]/{name}')") == f"n\n{rows}\n"

    def pages(self) -> None:
        keys = [f"many/k={n // 20:03}/{n}" for n in range(MANY)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: self.client.upload_blob(key, b"x"), keys))
        for path in ("many", "many/*/*"):
            listed = self.answer(f"select path from list_files('az://lake/{path}')").splitlines()[1:]
            assert listed == sorted(f"az://lake/{key}" for key in keys), path

    def writes(self) -> None:
        # The second is larger than one block.
        for rows, env in ((10, {"AZURE_STORAGE_SAS_TOKEN": self.sas}), (1_000_000, {}), (20, {})):
            source = f"(select value as n, value % 2 as odd, random() a, random() b from range({rows}) t(value))"
            self.answer(f"copy {source} to 'az://lake/out/' (format parquet, partition_by (odd), overwrite)", **env)
            names = list(self.client.list_blob_names(name_starts_with="out/"))
            assert names[0] == "out/_SUCCESS", names
            files = (io.BytesIO(self.client.download_blob(name).readall()) for name in names[1:])
            assert sorted(n for file in files for n in pq.read_table(file)["n"].to_pylist()) == list(range(rows))
            assert self.answer("select sum(n) n from 'az://lake/out/'") == f"n\n{sum(range(rows))}\n"
        other = f"wasbs://lake@{ACCOUNT}.blob.core.windows.net/out/"
        done = self.run(f"copy (from 'az://lake/out/') to '{other}' (format parquet, overwrite)", AZURE_STORAGE_KEY=KEY)
        assert done.returncode == 1 and "reads it" in done.stderr, done


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, azurite(Path(folder)) as endpoint:
        check = Check(Path(folder), endpoint)
        check.credentials()
        check.tables()
        check.names()
        check.writes()
        check.pages()
    print("Azurite: keys and signatures read and write, wrong and missing ones are refused, long listings are whole")


if __name__ == "__main__":
    main()
