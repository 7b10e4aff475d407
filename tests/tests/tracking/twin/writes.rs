//! Random changes to the rows and to the schema. The server may refuse some, as for a duplicate key.

use fastrand::Rng;

use super::queries::TABLES;

fn value(rng: &mut Rng, column: &str) -> String {
    match (column, rng.u8(..8)) {
        ("name", pick) => ["'bob'", "'Bob'", "'al'"][usize::from(pick % 3)].into(),
        (_, 0) => "NULL".into(),
        (_, number) => number.to_string(),
    }
}

pub fn insert(rng: &mut Rng, table: &str, id: u8) -> String {
    let values = ["k", "x", "y", "name"].map(|column| value(rng, column));
    format!("INSERT INTO {table} VALUES ({id}, {})", values.join(", "))
}

pub fn row(rng: &mut Rng) -> String {
    let (table, id) = (TABLES[rng.usize(..TABLES.len())], rng.u8(1..10));
    let column = ["id", "k", "k", "x", "y", "name"][rng.usize(..6)];
    match rng.u8(..14) {
        12 => format!("{} ON CONFLICT (id) DO UPDATE SET k = excluded.k", insert(rng, table, id)),
        13 => format!(
            "WITH gone AS (DELETE FROM {table} WHERE id = {id} RETURNING *) \
             UPDATE c SET x = gone.y FROM gone WHERE c.id = gone.k"
        ),
        0..3 => insert(rng, table, id),
        3 => format!("DELETE FROM {table} WHERE id = {id}"),
        4 => format!("UPDATE {table} SET {column} = {} WHERE k = {id}", value(rng, column)),
        _ => format!("UPDATE {table} SET {column} = {} WHERE id = {id}", value(rng, column)),
    }
}

pub fn schema(rng: &mut Rng) -> String {
    let mut table = || ["a", "b", "c", "p1", "p2"][rng.usize(..5)];
    let (table, other) = (table(), table());
    match rng.u8(..8) {
        0 => format!("ALTER TABLE {table} REPLICA IDENTITY FULL"),
        1 => format!("ALTER TABLE {table} REPLICA IDENTITY DEFAULT"),
        2 => format!("CREATE INDEX {table}_x ON {table} (x)"),
        3 => format!("DROP INDEX {table}_x"),
        4 => format!("ALTER TABLE {table} ALTER y TYPE int USING 8 - y"),
        5 => format!(
            "CREATE OR REPLACE FUNCTION total(bigint) RETURNS bigint STABLE LANGUAGE sql \
             AS 'SELECT sum(x) FROM {table} WHERE k = $1'"
        ),
        _ => format!(
            "CREATE OR REPLACE VIEW v AS SELECT s.id, s.k, t.x, t.y, s.name \
             FROM {table} s JOIN {other} t ON t.k = s.id"
        ),
    }
}
