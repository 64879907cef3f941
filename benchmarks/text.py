"""Times scans of a 1 GB CSV file and a 1 GB JSON Lines file in Trawl, DuckDB and Polars, on disk and on a slow S3.

    python3 benchmarks/text.py path/to/release/trawl folder/for/the/data

Run it with the scoreboard's Python; it uses the scoreboard's engines, and its slow S3. Every run is a fresh process,
timed from sending the query to holding the answer, so no engine has anything cached but the kernel's pages. Engines
take turns, none is given a schema, and every answer must be DuckDB's. Polars leaves times as text, which spares it
work. Exits with status 1 if Trawl is slower than the faster peer in any scan.
"""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

import duckdb

sys.path.insert(0, str(Path(__file__).parent / "scoreboard"))
import run as scoreboard

ENGINES = ["trawl", "duckdb", "polars"]
FILES = {"csv": "orders.csv", "json": "orders.jsonl"}
# About 1 GB each.
ROWS = {"csv": 7_000_000, "json": 2_600_000}
NOTE = "please leave the parcel at our back door before noon and call if nobody answers thank you très bien"
WORDS = NOTE.split()
# Each value follows from the row's number alone.
ORDERS = f"""
    create macro draw(i, salt, n) as (hash(i * 101 + salt) % n)::bigint;
    create macro pick(i, salt, choices) as choices[1 + draw(i, salt, len(choices))];
    create macro words(i, salt, most) as
        array_to_string([pick(i, salt + k, {WORDS}) for k in range(1 + draw(i, salt, most))], ' ');
    create macro orders(n) as table select
        i,
        1000000 + i as id,
        timestamp '2026-01-01' + to_seconds(i * 3 + draw(i, 1, 3)) as placed,
        draw(i, 2, 500000) as customer_id,
        'user' || customer_id || '@' || pick(customer_id, 3, ['example.com', 'mail.example.org']) as email,
        pick(customer_id, 4, ['Oslo', 'São Paulo', 'New York', 'Kraków', 'Washington, D.C.', 'Lagos', '東京']) as city,
        pick(i, 5, ['placed', 'paid', 'shipped', 'delivered', 'returned']) as status,
        1 + draw(i, 6, 20) as quantity,
        draw(i, 7, 100000) / 100 as amount,
        if(draw(i, 8, 4) = 0, draw(i, 9, 50) / 100, null) as discount,
        draw(i, 10, 10) = 0 as gift,
        '/shop/' || pick(i, 11, {WORDS}) || '/' || draw(i, 12, 90000) as page,
        words(i, 20, 9) || case draw(i, 13, 20)
            when 0 then chr(10) || words(i, 40, 5) when 1 then ' "' || words(i, 40, 2) || '"'
            when 2 then ', ' || words(i, 40, 5) when 3 then ', ' || words(i, 40, 5) else '' end as note
    from range(n) as numbers(i);
"""
WRITTEN = {
    "csv": "* exclude (i)",
    "json": f"""id, placed, {{id: customer_id, email: email, city: city}} as customer, status, quantity, amount,
        discount, gift, page, note, [pick(i, 50 + k, {WORDS}) for k in range(draw(i, 14, 4))] as tags,
        [{{sku: 'SKU-' || draw(i, 60 + k, 90000), units: 1 + draw(i, 70 + k, 5), price: draw(i, 80 + k, 20000) / 100}}
            for k in range(1 + draw(i, 15, 3))] as items""",
}
FLAT = """count(*) as n, sum(id) as ids, substr(cast(max(placed) as varchar), 1, 10) as latest,
    sum(length(status)) as statuses, sum(quantity) as quantities, sum(amount) as amounts, sum(discount) as discounts,
    sum(cast(gift as integer)) as gifts, sum(length(page)) as pages, sum(length(note)) as notes"""
CUSTOMERS = "sum({0}id) as customers, sum(length({1}email)) as emails, sum(length({1}city)) as cities"
EVERY_COLUMN = {
    "csv": f"{FLAT}, {CUSTOMERS.format('customer_', '')}",
    "json": f"""{FLAT}, {CUSTOMERS.format("customer.", "customer.")},
        sum(array_length(tags)) as all_tags, sum(array_length(items)) as all_items""",
}
SCANS = {
    "every column": "select {columns} from {relation}",
    "three columns": """select status, count(*) as n, sum(amount) as amounts from {relation}
        where quantity > 10 group by status order by status""",
}


def write(kind: str, path: Path) -> None:
    unfinished, db = path.with_suffix(".part"), duckdb.connect()
    db.execute(ORDERS)
    db.execute(f"copy (select {WRITTEN[kind]} from orders({ROWS[kind]})) to '{unfinished}' (format {kind})")
    unfinished.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trawl", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--formats", default=",".join(FILES))
    parser.add_argument("--stores", default="disk,s3")
    parser.add_argument("--engines", default=",".join(ENGINES), help="duckdb always runs: it gives the right answers")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write-only", action="store_true")
    args = parser.parse_args()
    folder, kinds = args.folder.resolve(), args.formats.split(",")
    folder.mkdir(parents=True, exist_ok=True)
    for kind in kinds:
        if not (folder / FILES[kind]).exists():
            write(kind, folder / FILES[kind])
    if args.write_only:
        return
    os.environ.update(TRAWL=str(args.trawl.resolve()), RUST_LOG="warn")
    engines, is_met = list(dict.fromkeys([*args.engines.split(","), "duckdb"])), True
    with scoreboard.slow_s3(folder) as endpoint:
        for store in args.stores.split(","):
            root = {"disk": str(folder), "s3": "s3://bench"}[store]
            for kind in kinds:
                answers: dict[str, dict[str, list[dict]]] = defaultdict(lambda: defaultdict(list))
                for name, scan in SCANS.items():
                    sql = scan.format(columns=EVERY_COLUMN[kind], relation=f"read_{kind}('{root}/{FILES[kind]}')")
                    for engine in engines * args.rounds:
                        answers[name][engine] += scoreboard.ask(engine, root, endpoint, [sql])
                _, least_lead = scoreboard.report(f"{store}, {FILES[kind]}", answers, engines)
                is_met &= least_lead >= 1
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
