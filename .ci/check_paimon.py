"""Reads the tables of ../shared/public-data/paimon, which Paimon itself wrote, and compares the rows with their READMEs.

The binary is in $TRAWL. A README either lists the rows or lists the writes, which are then replayed here.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TABLES = Path(__file__).resolve().parents[2] / "shared/public-data/paimon"
WRITE = re.compile(r"(Add|UPDATE_AFTER|DELETE): (.*)")
SNAPSHOT = re.compile(r"(?:(Commit|Compact) - snapshot |snapshot-)(\d+)")
Row = tuple[object, ...]


def values(text: str, columns: int) -> Row:
    """A comma with a space after it separates values, unless there are too many: then it is part of a sentence."""
    words: list[object] = []
    for word in text.strip().split(", "):
        is_plain = re.fullmatch(r"-?[\d.]+|null|true|false", word)
        if not is_plain and words and isinstance(words[-1], str):
            words[-1] = f"{words[-1]}, {word}"
        else:
            words.append(json.loads(word) if is_plain else word)
    assert len(words) == columns, text
    return tuple(word.strip('"') if isinstance(word, str) else word for word in words)


def stated(readme: str, columns: int) -> list[Row]:
    listed = readme.split("result:\n")[1].split("\n\n")[0]
    return [values(line, columns) for line in listed.splitlines()]


def replayed(readme: str, columns: int, snapshot: int) -> list[Row]:
    """Tables with deletion vectors, and first-row tables, show only what has been compacted."""
    writes: list[tuple[str, Row]] = []
    compacted: list[tuple[str, Row]] = []
    for line in readme.splitlines():
        if write := WRITE.match(line):
            writes.append((write[1], values(write[2], columns)))
        elif (mark := SNAPSHOT.match(line)) and int(mark[2]) > snapshot:
            break
        elif mark and mark[1] == "Compact":
            compacted = writes.copy()
    if "primary key" not in readme:
        return [row for _, row in writes]
    rows: dict[Row, Row] = {}
    for kind, row in compacted:
        if "first-row" not in readme:
            rows.pop(row[:3], None)
        if kind != "DELETE":
            rows.setdefault(row[:3], row)
    return list(rows.values())


def read(table: Path, shortcuts: str, selector: str = "") -> list[Row]:
    sql = f"from read_paimon('{table}'{selector})"
    with tempfile.TemporaryDirectory() as home:
        command = [os.environ["TRAWL"], "--format", "jsonl", "--set", f"scan.shortcuts={shortcuts}", sql]
        output = subprocess.run(command, env={"TRAWL_HOME": home}, stdout=subprocess.PIPE, text=True, check=True)
    return [tuple(json.loads(line).values()) for line in output.stdout.splitlines()]


def main() -> None:
    readmes = sorted(TABLES.glob("*.db/*/README"))
    if not readmes:
        sys.exit(f"no tables in {TABLES}")
    for path in readmes:
        table, readme = path.parent, path.read_text()
        columns = len(json.loads(max(table.glob("schema/schema-*")).read_text())["fields"])
        latest = len(list(table.glob("snapshot/snapshot-*")))
        if "result:" in readme:
            cases = {"": stated(readme, columns)}
        else:
            # One README gives its last two snapshots together.
            earlier = [it for it in range(1, latest) if f"snapshot-{it}-" not in readme]
            cases = {f", 'scan.snapshot-id' => '{it}'": replayed(readme, columns, it) for it in earlier}
            cases[""] = replayed(readme, columns, latest)
        for selector, expected in cases.items():
            for shortcuts in ["true", "false"]:
                found = read(table, shortcuts, selector)
                assert sorted(found, key=repr) == sorted(expected, key=repr), (table.name, selector, found, expected)
        print(f"{table.name}: {len(cases[''])} rows, {len(cases)} states")


if __name__ == "__main__":
    main()
