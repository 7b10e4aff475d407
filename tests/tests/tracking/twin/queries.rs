//! Random queries. `$1` is an integer and `$2` an array of them, and no result depends on the plan.

use fastrand::Rng;

pub const TABLES: [&str; 5] = ["a", "b", "c", "p", "p1"];
const NUMBERS: [&str; 6] = ["id", "id", "k", "k", "x", "y"];

/// A deep random query is often empty, and so hides a fault. Each of these leans on one rule.
pub const SHARP: [&str; 15] = [
    "SELECT id FROM (SELECT id FROM c WHERE id <> $1 ORDER BY y, id LIMIT 3) s",
    "SELECT count(*) FROM (SELECT DISTINCT y FROM a WHERE id <> $1) s",
    "SELECT id, r FROM (SELECT id, rank() OVER (ORDER BY x) r FROM a WHERE id <> $1) s",
    "SELECT a.x, b.x FROM a LEFT JOIN b ON a.k = $1 AND b.k = a.id",
    "SELECT x FROM b WHERE k = $1 OR id = 2",
    "SELECT x FROM a WHERE NOT k = $1",
    "SELECT x FROM (SELECT * FROM a ORDER BY y, id LIMIT 4) s WHERE id = $1",
    "SELECT r FROM (SELECT id, rank() OVER (ORDER BY x) r FROM b) s WHERE id = $1",
    "SELECT id FROM c WHERE id <> $1 ORDER BY y, x, id LIMIT 3",
    "SELECT x FROM a WHERE k = $1",
    "SELECT x FROM b WHERE k = $1",
    "SELECT x FROM p WHERE id = $1",
    "SELECT total($1)",
    "SELECT id, x FROM c WHERE name = 'bob'",
    "SELECT x, y FROM v WHERE id = $1",
];

pub struct Queries {
    rng: Rng,
    aliases: usize,
}

impl Queries {
    pub fn new(rng: Rng) -> Self {
        Self { rng, aliases: 0 }
    }

    pub fn next(&mut self) -> String {
        let (from, aliases) = self.from(2);
        let mut conditions = vec![self.equality(&aliases)];
        if self.rng.u8(..3) == 0 {
            conditions.push(self.condition(&aliases, 1));
        }
        let output = match self.rng.u8(..12) {
            0 => "count(*)".into(),
            1 => format!("{}::text", self.pick(&aliases)),
            2 => format!("({})", self.subquery("max({})", &aliases)),
            3 => format!("total({})", self.column(&aliases)),
            _ => format!("{}, {}", self.column(&aliases), self.column(&aliases)),
        };
        format!("SELECT {output} FROM {from} WHERE {}", conditions.join(" AND "))
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())].clone()
    }

    fn column(&mut self, aliases: &[String]) -> String {
        format!("{}.{}", self.pick(aliases), self.pick(&NUMBERS))
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    fn from(&mut self, depth: u8) -> (String, Vec<String>) {
        let mut aliases = vec![self.alias()];
        let mut from = format!("{} {}", self.relation(depth), aliases[0]);
        for _ in 0..self.pick(&[0, 0, 1, 1, 2]) {
            let (alias, left) = (self.alias(), self.column(&aliases));
            let mut on = format!("{} = {left}", self.column(std::slice::from_ref(&alias)));
            let (mut kind, mut relation) =
                (self.pick(&["", "LEFT", "LEFT", "RIGHT", "FULL"]), self.relation(depth - 1));
            if self.rng.u8(..8) == 0 {
                let first = "ORDER BY y, id LIMIT 1";
                relation = format!(
                    "LATERAL (SELECT * FROM {} {alias} WHERE {on} {first})",
                    self.pick(&TABLES)
                );
                (kind, on) = ("LEFT", "true".into());
            }
            aliases.push(alias.clone());
            if self.rng.u8(..3) == 0 {
                on = format!("{on} AND {}", self.equality(&aliases));
            }
            from = format!("{from} {kind} JOIN {relation} {alias} ON {on}");
        }
        (from, aliases)
    }

    /// Each has the columns of a table.
    fn relation(&mut self, depth: u8) -> String {
        if depth == 0 || self.rng.u8(..5) < 2 + 2 * u8::from(depth == 1) {
            return self.pick(&["a", "a", "b", "b", "c", "p", "p1", "v"]).into();
        }
        let (one, other) = (self.relation(depth - 1), self.pick(&TABLES));
        let (all, order) = ("id, k, x, y, name", "id, k, x, y, name COLLATE \"C\"");
        // Which spelling of a name stands for its equals would depend on the plan.
        let plain = "id, k, x, y, NULL::text COLLATE any_case AS name";
        match self.rng.u8(..10) {
            0 => {
                format!("(SELECT * FROM {one} s ORDER BY {}, {order} LIMIT 4)", self.pick(&NUMBERS))
            }
            1 => format!("(SELECT DISTINCT ON (y) * FROM {one} s ORDER BY y, {order})"),
            2 => format!("(SELECT id, k, rank() OVER (ORDER BY x) x, y, name FROM {one} s)"),
            3 => format!(
                "(SELECT min(id) id, k, count(*) x, max(y) y, NULL::text COLLATE any_case AS name FROM {one} s GROUP BY {})",
                self.pick(&["k", "ROLLUP (k)"])
            ),
            4 => format!(
                "(SELECT {all} FROM {one} s UNION ALL SELECT k, id, y, x, name FROM {other})"
            ),
            5 => format!(
                "(SELECT {plain} FROM {one} s {} SELECT {plain} FROM {other})",
                self.pick(&["UNION", "EXCEPT", "INTERSECT ALL"])
            ),
            6 => format!(
                "(WITH w AS (SELECT * FROM {one} s) SELECT w.* FROM w JOIN w u ON u.id = w.k)"
            ),
            7 => format!(
                "(WITH RECURSIVE r AS (SELECT *, 0 n FROM {other} WHERE x < 4 UNION ALL \
                 SELECT s.*, n + 1 FROM r JOIN {other} s ON s.k = r.id WHERE n < 2) SELECT {all} FROM r)"
            ),
            8 => format!(
                "(SELECT DISTINCT id, k, x, y, NULL::text COLLATE any_case AS name FROM {one} s)"
            ),
            _ => format!("(SELECT * FROM {one} s WHERE {})", self.condition(&["s".into()], 0)),
        }
    }

    fn equality(&mut self, aliases: &[String]) -> String {
        let column = self.column(aliases);
        match self.rng.u8(..12) {
            0 => format!("{column} = ANY ($2)"),
            1 => format!("{column} IN ($1, 3)"),
            2 => format!("{}.name = 'bob'", self.pick(aliases)),
            3 => format!("({column} = $1 OR {} = 2)", self.column(aliases)),
            _ => format!("{column} = $1"),
        }
    }

    fn condition(&mut self, aliases: &[String], depth: u8) -> String {
        let column = self.column(aliases);
        let not = self.pick(&["", "", "NOT"]);
        match self.rng.u8(..3 + 6 * depth) {
            0 => format!("{not} {}", self.equality(aliases)),
            1 => format!("{column} IS {not} NULL"),
            2 => format!("{column} > $1"),
            3..6 => {
                let output = self.pick(&["{}", "{}", "max({})"]);
                format!("{not} EXISTS ({})", self.subquery(output, aliases))
            }
            6 => format!("{column} = ALL ({})", self.subquery("{}", &[])),
            _ => format!("{column} {not} IN ({})", self.subquery("{}", &[])),
        }
    }

    /// It refers to one of `outer`, if there are any.
    fn subquery(&mut self, output: &str, outer: &[String]) -> String {
        let own = [self.alias()];
        let mut conditions = Vec::new();
        if !outer.is_empty() {
            conditions.push(format!("{} = {}", self.column(&own), self.column(outer)));
        }
        if outer.is_empty() || self.rng.bool() {
            conditions.push(self.equality(&own));
        }
        let output = output.replace("{}", &self.column(&own));
        format!(
            "SELECT {output} FROM {} {} WHERE {}",
            self.relation(1),
            own[0],
            conditions.join(" AND ")
        )
    }
}
