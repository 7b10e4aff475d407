//! What can be told of a statement from its first word, without asking the server.

use bytes::Bytes;

/// A longer statement is not analysed.
const LONGEST: usize = 64 << 10;

const QUERIES: &str = "select with values table";
const TRANSACTIONS: &str = "begin start commit end rollback abort savepoint release";
const SETTINGS: &str = "set reset show discard deallocate listen unlisten";
const WRITES: &str = "insert update delete merge";

/// A statement that has none of these words returns no rows of a table.
const READS: &str = "select table fetch call execute copy returning";

#[derive(Clone)]
pub(super) enum Statement {
    /// It may read or write, which only its tree can tell.
    Query(Query),
    TooLong,
    /// It begins or ends a transaction or a savepoint.
    Transaction,
    /// It touches the session, and no table.
    Setting,
    Write {
        query: Query,
        returns: bool,
    },
    /// It may write, or read in a way that is not followed, as `COPY` and `FETCH` do.
    Other {
        returns: bool,
    },
}

/// What a statement is seen to do to the session's settings.
#[derive(Clone)]
pub(super) enum Change {
    /// A local one ends with its transaction.
    Set {
        name: Name,
        is_local: bool,
    },
    Rollback,
}

#[derive(Clone)]
pub(super) enum Name {
    Text(String),
    /// It counts from zero.
    Parameter(usize),
}

#[derive(Clone)]
pub(super) struct Query {
    /// As in a `Parse` message: the text, a NUL, and the parameters' types.
    pub(super) definition: Bytes,
    pub(super) hash: [u8; 32],
}

impl Statement {
    pub(super) fn new(text: &[u8], types: &[u8]) -> Self {
        // The tree has the last word on whatever passes for a query.
        let start = skip_blanks(text);
        let query = || {
            let definition = Bytes::from([text, b"\0", types].concat());
            Query { hash: blake3::hash(&definition).into(), definition }
        };
        if start.starts_with(b"(") || begins_with(QUERIES, start) {
            return if text.len() > LONGEST { Self::TooLong } else { Self::Query(query()) };
        }
        if begins_with(WRITES, start) && text.len() <= LONGEST {
            return Self::Write { query: query(), returns: has_word("returning", text) };
        }
        let other = || Self::Other { returns: has_word(READS, text) };
        let Some(starts) = starts(text) else { return other() };
        let imports_snapshot =
            || text.windows(8).any(|word| word.eq_ignore_ascii_case(b"snapshot"));
        if starts.iter().all(|it| begins_with(TRANSACTIONS, it)) {
            Self::Transaction
        } else if starts.iter().all(|it| begins_with(TRANSACTIONS, it) || begins_with(SETTINGS, it))
            && !imports_snapshot()
        {
            Self::Setting
        } else {
            other()
        }
    }
}

impl Change {
    pub(super) fn all_in(text: &[u8]) -> Vec<Self> {
        let starts = starts(text).unwrap_or_else(|| vec![skip_blanks(text)]);
        let mut changes = Vec::from_iter(starts.into_iter().filter_map(Self::of_command));
        if has_word("set_config", text) {
            // Its last argument is not parsed, so it counts as local unless that is ruled out.
            let is_local = !has_word("false", text) || has_word("true", text);
            let text = String::from_utf8_lossy(text).to_ascii_lowercase();
            let names = text.split("set_config").skip(1).filter_map(Name::of_argument);
            changes.extend(names.map(|name| Self::Set { name, is_local }));
        }
        changes
    }

    fn of_command(text: &[u8]) -> Option<Self> {
        if begins_with("rollback abort", text) {
            return Some(Self::Rollback);
        }
        let mut words = words(text).map(|word| String::from_utf8_lossy(word).to_ascii_lowercase());
        words.next().filter(|word| word == "set")?;
        let mut is_local = false;
        let word = words.find(|word| {
            is_local |= word == "local";
            word != "local" && word != "session"
        })?;
        let name = match &*word {
            "time" => "timezone",
            "schema" => "search_path",
            "authorization" => "session_authorization",
            name => name,
        };
        Some(Self::Set { name: Name::Text(name.into()), is_local })
    }
}

impl Name {
    /// `text` follows the name of the function.
    fn of_argument(text: &str) -> Option<Self> {
        let text = text.trim_start().strip_prefix('(')?.trim_start();
        if let Some(quoted) = text.strip_prefix('\'') {
            let (name, rest) = quoted.split_once('\'')?;
            return (!rest.trim_start().starts_with('|')).then(|| Self::Text(name.into()));
        }
        let digits = text.strip_prefix('$')?.split(|it: char| !it.is_ascii_digit()).next()?;
        Some(Self::Parameter(digits.parse::<usize>().ok()?.checked_sub(1)?))
    }
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_gap = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"_.".contains(byte);
    text.split(is_gap).filter(|word| !word.is_empty())
}

fn has_word(any_of: &str, text: &[u8]) -> bool {
    let mut words = words(text).flat_map(|word| word.split(|&byte| byte == b'.'));
    words.any(|word| any_of.split(' ').any(|it| word.eq_ignore_ascii_case(it.as_bytes())))
}

fn begins_with(words: &str, text: &[u8]) -> bool {
    let first = text.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or_default();
    words.split(' ').any(|word| first.eq_ignore_ascii_case(word.as_bytes()))
}

/// The text from the start of each of its statements. `None` if it quotes in a way that is not plain.
fn starts(mut text: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut starts, mut is_between) = (Vec::new(), true);
    loop {
        text = skip_blanks(text);
        let Some((&first, rest)) = text.split_first() else { return Some(starts) };
        if std::mem::replace(&mut is_between, first == b';') && first != b';' {
            starts.push(text);
        }
        text = match first {
            b'$' => return None,
            b'\'' | b'"' => {
                let end = rest.iter().position(|&byte| byte == first || byte == b'\\')?;
                rest[end..].strip_prefix(&[first])?
            }
            _ => rest,
        };
    }
}

/// Comments count as blanks, and nest.
fn skip_blanks(mut text: &[u8]) -> &[u8] {
    let mut depth = 0_usize;
    loop {
        (text, depth) = match text {
            [b'/', b'*', rest @ ..] => (rest, depth + 1),
            [b'*', b'/', rest @ ..] if depth > 0 => (rest, depth - 1),
            [byte, rest @ ..] if depth > 0 || byte.is_ascii_whitespace() => (rest, depth),
            [b'-', b'-', rest @ ..] => {
                let end = rest.iter().position(|byte| b"\r\n".contains(byte));
                (&rest[end.unwrap_or(rest.len())..], depth)
            }
            rest => return rest,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_set_names_its_setting() {
        let names = |text: &str| {
            let name = |change| match change {
                Change::Set { name: Name::Text(name), is_local } => format!("{name} {is_local}"),
                Change::Set { name: Name::Parameter(at), is_local } => format!("{at} {is_local}"),
                Change::Rollback => "rollback".into(),
            };
            Vec::from_iter(Change::all_in(text.as_bytes()).into_iter().map(name))
        };
        assert_eq!(names("BEGIN; SET LOCAL ROLE a; ABORT"), ["role true", "rollback"]);
        assert_eq!(
            names(r#"SET SESSION "App.User"=1; SET TIME ZONE 2"#),
            ["app.user false", "timezone false"]
        );
        assert_eq!(names("SELECT pg_catalog.SET_CONFIG( $2, $1, false)"), ["1 false"]);
        assert_eq!(names("SELECT set_config('a.b', '', $1), set_config('a.' || x)"), ["a.b true"]);
        assert!(names("UPDATE users SET role = 'admin'").is_empty());
    }

    #[test]
    fn only_what_cannot_touch_a_table_passes_unanalysed() {
        let class = |text: &str| match Statement::new(text.as_bytes(), &[0, 0]) {
            Statement::Query(_) | Statement::TooLong => 'q',
            Statement::Transaction => 't',
            Statement::Setting => 's',
            Statement::Write { .. } | Statement::Other { .. } => 'o',
        };
        assert_eq!(["/* a */ (SELECT 1)", "-- b\nwith a AS (DELETE FROM b)"].map(class), ['q'; 2]);
        assert_eq!(["BEGIN;", "", "begin; SET LOCAL a = 1"].map(class), ['t', 't', 's']);
        assert_eq!(class("-- Don't; wait.\nSET a = ';'; /* /* */ ; */ SET b = 1;"), 's');
        assert_eq!(
            [r"SET a = E'\''; DELETE FROM a --'", "SET a = $$'$$; TABLE a --'"].map(class),
            ['o'; 2]
        );
        let hidden = ["BEGIN; DELETE FROM a", "SET a = 1; /* ; set */ DELETE FROM a", "FETCH c"];
        assert_eq!(hidden.map(class), ['o'; 3]);
        assert_eq!(class("SET TRANSACTION SNAPSHOT '1-2-3'"), 'o');
    }
}
