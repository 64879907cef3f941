"""Starts a server and its workers on loopback, from the binary in $TRAWL."""

import csv
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

TOKEN, CLUSTER_TOKEN = "token-for-clients", "token-for-workers"


def environment(home: Path) -> dict[str, str]:
    tokens = {"TRAWL_TOKEN": TOKEN, "TRAWL_CLUSTER_TOKEN": CLUSTER_TOKEN}
    return tokens | {"TRAWL_HOME": str(home), "AWS_EC2_METADATA_DISABLED": "true"}


def run(home: Path, *args: str) -> list[list[str]]:
    """The rows that the command line gives."""
    command = [os.environ["TRAWL"], "--format=csv", *args]
    done = subprocess.run(command, env=environment(home), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return list(csv.reader(done.stdout.splitlines()))[1:]


@dataclass
class Node:
    url: str
    log: list[str] = field(default_factory=list)


@contextmanager
def node(args: Sequence[str], env: dict[str, str]) -> Iterator[Node]:
    command = [os.environ["TRAWL"], *args, "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        started = Node("")
        reader = threading.Thread(target=started.log.extend, args=[process.stderr])
        try:
            started.url = next(line for line in process.stderr if line.startswith("listening: ")).split()[-1]
            reader.start()
            yield started
        finally:
            process.terminate()
            if started.url:
                reader.join()


@contextmanager
def cluster(
    home: Path, flags: Sequence[str], workers: Sequence[dict[str, str]], server: dict[str, str] | None = None
) -> Iterator[tuple[Node, list[Node]]]:
    """`workers` and `server` are the variables that each has of its own."""
    with ExitStack() as stack:
        started = [stack.enter_context(node(["worker"], environment(home) | own)) for own in workers]
        args = ["serve", *flags, *(f"--worker={worker.url}" for worker in started)]
        yield stack.enter_context(node(args, environment(home) | (server or {}))), started
