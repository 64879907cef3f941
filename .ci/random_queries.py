"""Random queries over the tables of check_random.py. Each has one right answer, whatever order its rows are read in."""

import random
import re
from collections.abc import Callable

# What is in reach, by kind of value.
Scope = dict[str, list[str]]
# For a kind and one of its forms, another form with the same holes.
Respelt = dict[tuple[str, str], str]

COLUMNS: Scope = {
    "int": ["id", "tiny", "i", "big", "byte", "part", "st.a"],
    "float": ["d", "d", "f", "st.c"],
    "dec": ["m"],
    "text": ["s", "s", "st.b"],
    "bool": ["b"],
    "date": ["day"],
    "time": ["ts"],
    "ints": ["l"],
    "floats": ["ld"],
    "struct": ["st"],
}
CONSTANTS: Scope = {
    "int": ["0", "1", "2", "3", "(-1)", "7", "100", "NULL::int"],
    "float": ["0e0", "(-(0e0))", "1.5e0", "(-2e0)", "'nan'::double", "'inf'::double", "'-inf'::double", "0.25::float"],
    "dec": ["0.5", "1.25", "(-2.50)", "1.0", "0.00"],
    "text": ["''", "'a'", "'B'", "'ab'", "'é'", "'1'", "'a b'", "NULL::varchar"],
    "bool": ["true", "false", "NULL::boolean"],
    "date": ["date '2024-02-29'", "date '1969-12-31'", "date '2024-03-01'"],
    "time": ["timestamp '2024-02-29 00:00:00'", "timestamp '2024-02-29 12:00:00.5'", "timestamp '1969-12-31 23:00:00'"],
    "span": ["interval 1 day", "interval 24 hour", "interval 30 day", "interval 1 month", "interval 36 hour"],
    "ints": ["[1]", "[1, NULL]", "[1, 2]", "[0, 1, 2]"],
    "floats": ["[0e0]", "[1.5e0, NULL]", "['nan'::double]"],
    "struct": ["{a: 1, b: 'a', c: 0e0}", "{a: NULL::int, b: 'a', c: 1.5e0}"],
}
# `<kind>` is an expression of that kind, and `<kind!>` a constant.
FORMS = {
    "int": """(<int> + <int>); (<int> - <int>); (<int> * <int!>); (<int> // 2); (<int> % 3); abs(<int>); (<int> & <int>)
        (<int> >> 1); (<int> >> 9); (<int> >> 40); (~ <int>); xor(<int>, <int>); bit_count(<int>); sign(<int>)
        <dec>::int; try_cast(<float> AS int); try_cast(<text> AS int); <bool>::int; <int>::bigint; length(<text>)
        strpos(<text>, <text>); year(<date>); hour(<time>); dayofweek(<date>); (<date> - <date>); len(<ints>)
        date_diff('day', <time>, <time>); (<ints>)[1]; (<ints>)[-1]; list_max(<ints>); list_position(<ints>, <int>)
        list_position(<floats>, <float>); list_unique(<floats>); try_cast(<int> AS tinyint)""",
    "float": """(<float> + <float>); (<float> - <float>); (<float> * <float>); (- <float>); (<float> / 2); (<int> / 4)
        (<float> * <int>); (<float> + <dec>); (<float> % 2); (<float> % 0); (<float> / <float>); abs(<float>)
        floor(<float>); round(<float>); <int>::double; <dec>::double; <float>::double; (<floats>)[1]
        try_cast(<text> AS double); list_max(<floats>); list_min(<floats>); list_sum(<floats>); epoch(<span>)""",
    "dec": """(<dec> + <dec>); (<dec> - <int>); (<dec> * <dec!>); (- <dec>); abs(<dec>); round(<dec>, 1); floor(<dec>)
        <dec>::decimal(12, 1); <int>::decimal(18, 2); (<dec> % 2)""",
    "text": """(<text> || <text>); upper(<text>); trim(<text>); substring(<text>, 2); left(<text>, <int!>)
        replace(<text>, 'a', <text>); concat(<text>, <int>); <int>::varchar; <dec>::varchar; <date>::varchar
        <time>::varchar; <bool>::varchar; <ints>::varchar; split_part(<text>, ' ', 1); strftime(<time>, '%Y-%m %H')
        to_json(<ints>)::varchar; reverse(<text>)""",
    "bool": """(<bool> AND <bool>); (<bool> OR <bool>); (NOT <bool>); (<bool> IS TRUE); (<bool> IS NOT FALSE)
        (<text> LIKE 'a%'); (<text> NOT LIKE '%b%'); (<text> ILIKE '_'); contains(<text>, <text>); isnan(<float>)
        list_contains(<ints>, <int>); list_contains(<floats>, <float>); list_has_any(<floats>, <floats>)
        (<int> < <float>); (<int> = <dec>); (<int> >= <dec!>); (<dec> <= <float>); (<date> < <time>)
        (<float> = <dec!>); (<float> > <int!>); regexp_matches(<text>, '^a|1')""",
    "date": "<time>::date; (<date> + 1); last_day(<date>)",
    "time": "<date>::timestamp; (<time> + <span>); (<date> - <span>); date_trunc('month', <time>); <time>::timestamp_s",
    "span": "to_days(<int> % 3); to_hours(<int> % 3 * 24); (<time> - <time>); (<span> + <span>); (<span> * 2)",
    "ints": """[<int>, <int>]; list_sort(<ints>); list_reverse_sort(<ints>); (<ints>)[2:]; list_concat(<ints>, <ints>)
        list_filter(<ints>, lambda x: x > 0); list_transform(<ints>, lambda x: x + 1)""",
    "floats": "[<float>]; [<float>, <float>]; list_sort(<floats>); list_transform(<floats>, lambda x: -x)",
    "struct": "{a: <int>::int, b: <text>, c: <float>::double}",
}
# `<>` is an expression of the kind that is wanted, or that is tested.
CHOICES = """coalesce(<>, <>); CASE WHEN <bool> THEN <> ELSE <> END; CASE WHEN <bool> THEN <> END; nullif(<>, <>)
    if(<bool>, <>, <>); greatest(<>, <>); least(<>, <>)"""
TESTS = """(<> = <>); (<> < <>); (<> >= <>); (<> != <>); (<> = <!>); (<> > <!>); (<> <= <!>); (<> < <!>); (<> != <!>)
    (<> IS NULL); (<> IS NOT NULL); (<> IS DISTINCT FROM <>); (<> BETWEEN <!> AND <!>); (<> NOT BETWEEN <> AND <>)
    (<> IN (<!>, <!>, <!>, <!>)); (<> NOT IN (<!>, <!>, <!>, <!>)); (<> IN (<>, <>)); (<> NOT IN (<!>, <!>, <!>, <>))
    CASE <> WHEN <> THEN true WHEN <!> THEN false END"""
AGGREGATES = """count(*); count(<>); min(<>); max(<>); sum(<int>); sum(<float>); sum(<dec>); avg(<int>); avg(<float>)
    avg(<dec>); bool_and(<bool>); bool_or(<bool>); count_if(<bool>)"""
GROUP_AGGREGATES = """count(DISTINCT <>); sum(DISTINCT <int>); sum(DISTINCT <float>); median(<int>); arg_max(<>, <id>)
    quantile_disc(<float>, 0.5); list(<id> ORDER BY <key>, <id>); first(<id> ORDER BY <key>, <id>); var_pop(<dec>)
    string_agg(<text>, '|' ORDER BY <id>); bit_or(<int>); list_sort(list(<>))"""
FRAMES = """ROWS 2 PRECEDING; ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING; ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
    ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING; ROWS UNBOUNDED PRECEDING"""
WINDOWS = f"""rank() OVER (<window>); dense_rank() OVER (<window>); cume_dist() OVER (<window>)
    row_number() OVER (<window>, <id>) - 2; ntile(3) OVER (<window>, <id>); lag(<>) OVER (<window>, <id>)
    lead(<>, 2) OVER (<window>, <id>); first_value(<>) OVER (<window>, <id> <frame>); <aggregate> OVER (<window>)
    last_value(<> IGNORE NULLS) OVER (<window>, <id> <frame>); <aggregate> OVER (PARTITION BY <>)
    <aggregate> OVER (ORDER BY <id> RANGE BETWEEN 3 PRECEDING AND 1 FOLLOWING); var_pop(<dec>) OVER (ORDER BY <id> <frame>)
    {"; ".join(["<aggregate> OVER (<window>, <id> <frame>)"] * 4)}; <aggregate> OVER (ORDER BY <range>)"""
RANGES = """t.day RANGE 1 PRECEDING; t.day DESC RANGE BETWEEN interval 36 hour PRECEDING AND interval 1 second PRECEDING
    t.day RANGE BETWEEN interval 1 hour FOLLOWING AND interval 1 month FOLLOWING; t.ts RANGE interval 1 day PRECEDING
    t.m RANGE BETWEEN 0.255 PRECEDING AND 0.495 FOLLOWING; t.i DESC RANGE BETWEEN 1 FOLLOWING AND 7 FOLLOWING"""
# Each uses the outer table `t` in TEST, and perhaps in VALUE.
CORRELATED = """SELECT VALUE FROM u WHERE TEST; SELECT DISTINCT VALUE FROM u WHERE TEST
    SELECT VALUE FROM u WHERE TEST ORDER BY <key>, u.id LIMIT 1; SELECT VALUE FROM u WHERE TEST ORDER BY u.id LIMIT 2 OFFSET 1
    SELECT VALUE FROM u WHERE TEST QUALIFY row_number() OVER (<window>, u.id) = 1; SELECT max(VALUE) FROM u WHERE TEST
    SELECT min(VALUE) FROM u WHERE TEST GROUP BY u.part; SELECT max(VALUE) FROM u WHERE TEST HAVING count(*) != 1
    SELECT max(VALUE) OVER () FROM u WHERE TEST; SELECT DISTINCT ON (u.b) VALUE FROM u WHERE TEST ORDER BY u.b, u.id
    SELECT VALUE FROM u WHERE TEST COMBINE SELECT VALUE FROM u WHERE u.id % 2 = 0
    SELECT VALUE FROM u w HOW JOIN (FROM u WHERE TEST) u ON w.id = u.id + 1
    SELECT VALUE FROM (FROM u WHERE TEST) u HOW JOIN (FROM u WHERE u.part = t.part) w ON w.i = u.i
    SELECT VALUE FROM u WHERE TEST AND EXISTS (FROM u w WHERE w.i = u.i AND w.id < t.id)
    SELECT VALUE FROM u, unnest(t.l) n(n) WHERE TEST OR n = u.id"""
KINDS = [*CONSTANTS, "int", "int", "float", "float", "float", "text"]


def scope_of(*tables: str) -> Scope:
    return {kind: [f"{table}.{name}" for table in tables for name in names] for kind, names in COLUMNS.items()}


class Queries:
    def __init__(self, seed: str, respelt: Respelt | None = None) -> None:
        self.random = random.Random(seed)
        self.respelt = respelt or {}

    def pick(self, choices: str) -> str:
        return self.random.choice(re.split(r"; |\n\s*", choices))

    def several(self, make: Callable[[], str], most: int) -> list[str]:
        return [make() for _ in range(self.random.randint(1, most))]

    def fill(self, form: str, scope: Scope, kind: str = "", depth: int = 1) -> str:
        kind = kind or self.random.choice(KINDS)

        def hole(match: re.Match[str]) -> str:
            match match[1]:
                case "id":
                    return scope["int"][0]
                case "key":
                    # A bare integer would be the position of a column.
                    return re.sub(r"^[-(]*\d+\)*$", r"\g<0> + 0", self.fill("<>", scope)) + self.direction()
                case "frame":
                    return self.pick(FRAMES)
                case "range":
                    return self.pick(RANGES)
                case "aggregate":
                    return self.fill(self.pick(AGGREGATES), scope)
                case "window":
                    return self.fill(self.pick("PARTITION BY <> ORDER BY <key>; ORDER BY <key>"), scope)
                case wanted if match[2]:
                    return self.random.choice(CONSTANTS[wanted or kind])
                case wanted:
                    return self.expression(wanted or kind, scope, depth)

        return re.sub(r"<(\w*)(!?)>", hole, form)

    def expression(self, kind: str, scope: Scope, depth: int) -> str:
        chance = self.random.random()
        if depth <= 0 or chance < 0.3:
            if kind in scope and self.random.random() < 0.85:
                return self.random.choice(scope[kind])
            if kind != "span" or depth < 0 or chance < 0.3:
                return self.random.choice(CONSTANTS[kind])
        if kind == "bool" and chance < 0.7:
            return self.fill(self.pick(TESTS), scope, "", depth - 1)
        form = self.pick(CHOICES if chance > 0.85 else FORMS[kind])
        return self.fill(self.respelt.get((kind, form), form), scope, kind, depth - 1)

    def direction(self) -> str:
        return self.random.choice(["", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS FIRST"])

    def where(self, scope: Scope) -> str:
        return self.fill(self.random.choice(["", " WHERE <bool>"]), scope, depth=2)

    def aggregate(self, scope: Scope) -> str:
        call = self.pick(self.random.choice([AGGREGATES, AGGREGATES, GROUP_AGGREGATES]))
        is_filtered = self.random.random() < 0.15 and "list_sort" not in call
        return self.fill(call + " FILTER (WHERE <bool>)" * is_filtered, scope)

    def plain(self) -> tuple[list[str], str]:
        scope = scope_of("t")
        return ["t.id", *self.several(lambda: self.fill("<>", scope, depth=3), 2)], f"FROM t{self.where(scope)}"

    def filtered(self) -> tuple[list[str], str]:
        scope = scope_of("t")
        tests = self.several(lambda: self.fill(self.pick(TESTS), scope, depth=self.random.randint(0, 1)), 2)
        return [self.fill("<>", scope, depth=0), "t.id"], f"FROM t WHERE {self.pick(' AND ;  OR ').join(tests)}"

    def distinct(self) -> tuple[list[str], str]:
        scope = scope_of("t")
        first, *rest = self.several(lambda: self.fill("<>", scope), 2)
        return [f"DISTINCT {first}", *rest], f"FROM t{self.where(scope)}"

    def grouped(self) -> tuple[list[str], str]:
        scope = scope_of("t")
        keys = [self.fill("<>", scope) for _ in range(self.random.randint(0, 2))]
        clause = f" GROUP BY {', '.join(str(at + 1) for at in range(len(keys)))}" if keys else ""
        having = self.fill(self.random.choice(["", "", "", " HAVING sum(<float>) > <float!>"]), scope)
        return keys + self.several(lambda: self.aggregate(scope), 3), f"FROM t{self.where(scope)}{clause}{having}"

    def windowed(self) -> tuple[list[str], str]:
        scope = scope_of("t")
        return ["t.id", *self.several(lambda: self.fill(self.pick(WINDOWS), scope), 2)], f"FROM t{self.where(scope)}"

    def across(self, operators: str) -> str:
        kind = self.random.choice(KINDS)
        left, right = (self.fill("<>", scope_of(table), kind) for table in "tu")
        return f"{left} {self.pick(operators)} {right}"

    def joined(self) -> tuple[list[str], str]:
        how = self.pick("INNER; LEFT; RIGHT; FULL; SEMI; ANTI")
        scope = scope_of("t") if how in ["SEMI", "ANTI"] else scope_of("t", "u")
        on = " AND ".join(self.several(lambda: self.across("=; =; =; <; IS NOT DISTINCT FROM"), 1))
        on = f"({on}){self.fill(self.random.choice(['', '', ' AND <bool>']), scope_of('t', 'u'))}"
        return ["t.id", self.fill("<>", scope)], f"FROM t {how} JOIN u ON {on}{self.where(scope)}"

    def chained(self) -> tuple[list[str], str]:
        """Three tables whose columns have the same names."""

        def on(left: str, right: str) -> str:
            key = self.pick("id; id; i; s; d; part; tiny")
            step = self.random.choice(["", "", " + 1"]) if key != "s" else ""
            return f"{self.pick('INNER; INNER; LEFT; RIGHT; FULL')} JOIN {{}} {right} ON {left}.{key}{step} = {right}.{key}"

        last = f"(FROM u{self.where(scope_of('u'))})"
        source = f"t a {on('a', 'b').format('t')} {on(self.pick('a; b'), 'c').format(last)}"
        scope = scope_of(*self.random.sample("abc", 2))
        return ["a.id", "b.id", self.fill("<>", scope, depth=0)], f"FROM {source}{self.where(scope)}"

    def combined(self) -> tuple[list[str], str]:
        kinds = self.several(lambda: self.random.choice(KINDS), 2)

        def side(table: str) -> str:
            scope = scope_of(table)
            items = (f"{self.fill('<>', scope, kind)} AS v{at}" for at, kind in enumerate(kinds))
            return f"SELECT {', '.join(items)} FROM {table}{self.where(scope)}"

        how = self.pick("UNION; UNION ALL; INTERSECT; EXCEPT; INTERSECT ALL; EXCEPT ALL")
        return [f"v{at}" for at in range(len(kinds))], f"FROM ({side('t')} {how} {side('u')})"

    def nested(self) -> tuple[list[str], str]:
        # A subquery of the same table has columns of the same names.
        kind, table, key = self.random.choice(KINDS), self.pick("t; u"), self.pick("i; s; d; part; day")
        outer, value, other = (self.fill("<>", scope_of(name), kind) for name in ["t", table, "u"])
        rows = f"FROM {table}{self.where(scope_of(table))}"
        values = [
            f"{outer} {self.pick('=; <; >=')} (SELECT max({value}) {rows})",
            f"{outer} {self.pick('=; <; >=')} (SELECT min({other}) FROM u WHERE u.{key} = t.{key})",
            f"(SELECT count(*) FROM u WHERE u.{key} = t.{key}) {self.pick('= 0; > 1')}",
            f"{self.pick('EXISTS; NOT EXISTS')} (SELECT 1 FROM u WHERE u.{key} = t.{key})",
        ]
        if self.random.random() < 0.2:
            return ["t.id", self.random.choice(values)], "FROM t"
        conditions = [
            f"{outer} {self.pick('IN; NOT IN; > ALL; <= ANY; = ANY; != ALL')} (SELECT {value} {rows})",
            f"{outer} {self.pick('IN; NOT IN; >= ALL; < ANY')} (SELECT {other} FROM u WHERE u.{key} = t.{key})",
            f"{self.pick('EXISTS; NOT EXISTS')} (SELECT 1 FROM u WHERE {self.across('=; =; <')})",
        ]
        also = self.fill(self.random.choice(["", "", " AND <bool>", " OR <bool>"]), scope_of("t"))
        return ["t.id"], f"FROM t WHERE {self.random.choice(values + conditions * 3)}{also}"

    def correlated(self) -> tuple[list[str], str]:
        kind, key = self.random.choice(KINDS), self.pick("i; s; part; day; tiny")
        parts = {
            "VALUE": self.fill("<>", scope_of(*self.pick("u; u; ut")), kind),
            "TEST": self.random.choice([f"u.{key} = t.{key}", self.across("=; <; IS NOT DISTINCT FROM")]),
            "COMBINE": self.pick("UNION ALL; UNION; INTERSECT; EXCEPT; EXCEPT ALL"),
            "HOW": self.pick("INNER; LEFT; RIGHT; FULL"),
        }
        rows = re.sub("|".join(parts), lambda it: parts[it[0]], self.fill(self.pick(CORRELATED), scope_of("u")))
        source = self.pick("t; t; (FROM t ORDER BY id LIMIT 12) t")
        tests = [
            f"{self.pick('EXISTS; NOT EXISTS')} ({rows})",
            f"{self.fill('<>', scope_of('t'), kind)} {self.pick('IN; NOT IN')} ({rows})",
        ]
        values = [
            f"(SELECT {self.pick('count(*); max(v)')} FROM ({rows}) x(v))",
            f"(FROM ({rows}) x(v) ORDER BY v LIMIT 1){self.pick('; ;  IS NULL')}",
        ]
        return self.random.choice(
            [
                (["t.id", "x.v"], f"FROM {source} {self.pick('INNER; LEFT')} JOIN LATERAL ({rows}) x(v) ON true"),
                (["t.id", self.random.choice(values * 2 + tests)], f"FROM {source}"),
                (["t.id"], f"FROM {source} WHERE {self.random.choice(tests)}"),
            ]
        )

    def reused(self) -> tuple[list[str], str]:
        """A CTE that is read twice, with other conditions and columns each time."""
        rest = self.pick("ORDER BY <key>, t.id LIMIT 10; QUALIFY row_number() OVER (<window>, t.id) <= 2")
        on = f"{self.pick('INNER; LEFT; FULL')} JOIN c b ON a.id = b.id + 1"
        value = self.fill("<>", scope_of("a", "b"))
        query = f"SELECT a.id, {value} AS v FROM c a {on}{self.where(scope_of(self.pick('a; b')))}"
        return ["id", "v"], f"FROM (WITH c AS (FROM t {self.fill(rest, scope_of('t'))}) {query})"

    def presorted(self) -> tuple[list[str], str]:
        """What depends on the order of its rows takes that of an inner query."""
        scope = scope_of("t")
        rows = self.fill(f"FROM (FROM t ORDER BY <key>, t.id{self.pick(';  LIMIT 15')}) t", scope) + self.where(scope)
        if self.random.random() < 0.5:
            return [
                "t.part",
                self.fill(self.pick("list(<>); first(<>); string_agg(<text>)"), scope),
            ], f"{rows} GROUP BY 1"
        return ["t.id", self.fill(self.pick("row_number() OVER (); lag(<>) OVER ()"), scope)], rows

    def layered(self) -> tuple[list[str], str]:
        """A query over another, through which the optimizer moves what it can."""
        scope, kinds = scope_of("t"), self.several(lambda: self.random.choice(KINDS), 2)
        # Which zero or interval stands for a group is left open, so no group is computed with.
        items = ", ".join(f"{self.fill('<>', scope, kind)} AS v{at}" for at, kind in enumerate(kinds))
        rest = self.pick(
            """FROM t; FROM t WHERE <bool>; FROM t ORDER BY <key>, t.id LIMIT 10
            FROM t QUALIFY row_number() OVER (<window>, t.id) <= 2; FROM t UNION ALL FROM twice"""
        )
        twice = f"(SELECT -1 - t.id, {items} FROM t)"
        inner = f"(SELECT t.id, {items} {self.fill(rest, scope).replace('FROM twice', twice)}) AS x"
        outer: Scope = {"int": ["x.id"]}
        for at, kind in enumerate(kinds):
            outer.setdefault(kind, []).append(f"x.v{at}")
        source = self.random.choice([inner, f"u LEFT JOIN {inner} ON x.id = u.i", f"{inner} FULL JOIN u USING (id)"])
        test = self.fill(self.pick(TESTS), outer, kinds[0])
        return ["x.id", self.fill("<>", outer, kinds[-1])], f"FROM {source} WHERE {test}"

    def rolled_up(self) -> tuple[list[str], str]:
        keys = self.random.sample(["t.i", "t.d", "t.s", "t.b", "t.day", "t.m", "t.part", "t.l", "t.st.a"], 2)
        clause = f"GROUP BY {self.pick('ROLLUP; CUBE')} ({', '.join(keys)})"
        return [*keys, self.aggregate(scope_of("t"))], f"FROM t{self.where(scope_of('t'))} {clause}"

    def query(self) -> tuple[str, bool]:
        """A query of the tables `t` and `u`, and whether it orders its rows."""
        shapes = [self.plain, self.filtered, self.distinct, self.grouped, self.grouped, self.windowed]
        shapes += [self.joined, self.chained, self.combined, self.nested, self.correlated, self.correlated]
        items, rest = self.random.choice([*shapes, self.reused, self.presorted, self.layered, self.rolled_up])()
        sql = f"SELECT {', '.join(f'{item} AS c{at}' for at, item in enumerate(items))} {rest}"
        # The last digits of a mean depend on the order of its terms.
        if self.random.random() < 0.5 or re.search(r"avg|var_pop", sql):
            return sql, False
        keys = [f"c{at}{self.direction()}" for at in self.random.sample(range(len(items)), len(items))]
        limit = self.random.choice(["", " LIMIT 5", " LIMIT 20", " LIMIT 7 OFFSET 3"])
        return f"{sql} ORDER BY {', '.join(keys)}{limit}", True
