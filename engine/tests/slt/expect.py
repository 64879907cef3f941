"""Writes DuckDB's answers into .slt files: python expect.py FILE..."""

import sys
import tempfile
from pathlib import Path

import duckdb

FIXTURES = Path(__file__).resolve().parents[3] / "fixtures"
HEADINGS = "-- headings"


def cell(value: str | None) -> str:
    if value is None:
        return "NULL"
    return value.replace("\n", "\\n") or "(empty)"


def answer(db: duckdb.DuckDBPyConnection, sql: str, is_sorted: bool) -> list[str]:
    result = db.sql(sql)
    texts = ", ".join(f"#{n + 1}::VARCHAR" for n in range(len(result.columns)))
    rows = [[cell(value) for value in row] for row in result.project(texts).fetchall()]
    if sql.startswith(HEADINGS):
        rows.insert(0, [column[0] for column in db.execute(sql).description])
        db.fetchall()
    return ["|".join(row) for row in (sorted(rows) if is_sorted else rows)]


def fill(db: duckdb.DuckDBPyConnection, record: str, folder: str) -> str:
    """The record with its answer. Raises if DuckDB does not do as the record says."""
    lines = record.split("\n")
    starts = (n for n, x in enumerate(lines) if x.startswith(("query", "statement")))
    start = next(starts, None)
    if start is None or "onlyif trawl" in lines[:start]:
        return record
    end = lines.index("----") if "----" in lines else len(lines)
    sql = "\n".join(lines[start + 1 : end])
    sql = sql.replace("{fixtures}", str(FIXTURES)).replace("{dir}", folder)
    words = lines[start].split()
    if words[1:2] == ["error"]:
        try:
            db.execute(sql).fetchall()
        except duckdb.Error:
            return record
        raise ValueError("DuckDB accepts this; mark it `onlyif trawl`")
    if words[0] == "statement":
        db.execute(sql).fetchall()
        return record
    is_sorted = "rowsort" in words
    lines[start] = "query T rowsort" if is_sorted else "query"
    return "\n".join([*lines[:end], "----", *answer(db, sql, is_sorted)])


def update(path: Path) -> bool:
    records = path.read_text().strip("\n").split("\n\n")
    agrees = True
    with duckdb.connect() as db, tempfile.TemporaryDirectory() as folder:
        db.execute("SET timezone = 'UTC'").fetchall()
        for n, record in enumerate(records):
            try:
                records[n] = fill(db, record.strip("\n"), folder)
            except (duckdb.Error, ValueError) as error:
                reason = str(error).partition("\n")[0]
                print(f"{path}:\n{record}\n{reason}\n", file=sys.stderr)
                agrees = False
    path.write_text("\n\n".join(records) + "\n")
    return agrees


if __name__ == "__main__":
    results = [update(Path(name)) for name in sys.argv[1:]]
    sys.exit(0 if all(results) else 1)
