"""A second workload, over files that other writers laid out in other ways.

`python other_files.py EVENTS DIR` writes five million rows of the scoreboard's `events` under DIR, five times over.
Then run the scoreboard with `--workload other_files.py --data DIR`.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

LAYOUTS = ["by_duckdb", "by_polars", "one_group", "no_stats"]
FLAT = {
    "lookup": "select * from TABLE where user_id = NUMBER order by event_id",
    "group": """select action, count(*) as n, avg(latency_ms) as mean from TABLE
        where bytes_sent > NUMBER group by action order by action""",
    "users": """select user_id, count(*) as n from TABLE
        where bytes_sent > NUMBER group by user_id order by n desc, user_id limit 5""",
    "like": "select count(*) as n from TABLE where url like '%item=NUMBER%'",
}
NESTED = {
    "field": "select count(*) as n, max(request.ms) as worst from TABLE where request.status = 404",
    "group": "select request.country as c, count(*) as n from TABLE group by request.country order by c",
    "list": "select sum(pair[2]) as total from TABLE where pair[1] > NUMBER",
}


def draw(sql: str, table: str, r: Random) -> str:
    return sql.replace("TABLE", f"{{{table}}}").replace("NUMBER", str(r.randrange(1000, 900_000)))


QUERIES: dict[str, Callable[[Random], str]] = {
    f"{table}-{name}": partial(draw, sql, table)
    for table, queries in [*((layout, FLAT) for layout in LAYOUTS), ("nested", NESTED)]
    for name, sql in queries.items()
}


def write(events: Path, root: Path) -> None:
    import duckdb
    import polars
    import pyarrow.parquet as pq

    def path(table: str) -> Path:
        (root / table).mkdir(parents=True, exist_ok=True)
        return root / table / "all.parquet"

    source = f"{events}/part-0[0-9].parquet"
    duckdb.sql(f"copy (from '{source}') to '{path('by_duckdb')}'")
    polars.read_parquet(source).write_parquet(path("by_polars"))
    rows = pq.read_table(path("by_duckdb"))
    pq.write_table(rows, path("one_group"), row_group_size=len(rows))
    pq.write_table(rows, path("no_stats"), write_statistics=False)
    request = "{'country': country, 'status': status, 'ms': latency_ms, 'url': url}"
    nested = f"select event_id, {request} as request, [user_id, bytes_sent] as pair from '{source}'"
    duckdb.sql(f"copy ({nested}) to '{path('nested')}'")


if __name__ == "__main__":
    write(Path(sys.argv[1]), Path(sys.argv[2]))
