//! What can be told of a statement from its first word, without asking the server.

use bytes::Bytes;

/// A longer statement is not analysed.
const LONGEST: usize = 64 << 10;

const QUERIES: &str = "select with values table";
const TRANSACTIONS: &str = "begin start commit end rollback abort savepoint release";
const SETTINGS: &str = "set reset show discard deallocate listen unlisten";

#[derive(Clone)]
pub(super) enum Statement {
    /// It may read or write, which only its tree can tell.
    Query(Query),
    TooLong,
    /// It begins or ends a transaction or a savepoint.
    Transaction,
    /// It touches the session, and no table.
    Setting,
    /// It writes, or reads in a way that is not followed, as `COPY` and `FETCH` do.
    Other,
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
        if start.starts_with(b"(") || begins_with(QUERIES, start) {
            if text.len() > LONGEST {
                return Self::TooLong;
            }
            let definition = Bytes::from([text, b"\0", types].concat());
            return Self::Query(Query { hash: blake3::hash(&definition).into(), definition });
        }
        let Some(starts) = starts(text) else { return Self::Other };
        let imports_snapshot =
            || text.windows(8).any(|word| word.eq_ignore_ascii_case(b"snapshot"));
        if starts.iter().all(|it| begins_with(TRANSACTIONS, it)) {
            Self::Transaction
        } else if starts.iter().all(|it| begins_with(TRANSACTIONS, it) || begins_with(SETTINGS, it))
            && !imports_snapshot()
        {
            Self::Setting
        } else {
            Self::Other
        }
    }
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
    fn only_what_cannot_touch_a_table_passes_unanalysed() {
        let class = |text: &str| match Statement::new(text.as_bytes(), &[0, 0]) {
            Statement::Query(_) | Statement::TooLong => 'q',
            Statement::Transaction => 't',
            Statement::Setting => 's',
            Statement::Other => 'o',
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
