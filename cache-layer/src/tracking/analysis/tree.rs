//! The text in which PostgreSQL prints a query that it has analysed and rewritten.

use std::iter::Peekable;
use std::str::FromStr;

/// Deeper trees are not understood, so that no walk can run out of stack.
const MOST_DEPTH: usize = 160;

pub(super) enum Item<'a> {
    Null,
    Word(&'a str),
    List(Vec<Item<'a>>),
    Node(Node<'a>),
}

pub(super) struct Node<'a> {
    pub(super) kind: &'a str,
    pub(super) fields: Vec<(&'a str, Item<'a>)>,
}

impl<'a> Item<'a> {
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let mut tokens = Tokens(text).peekable();
        Self::read(&mut tokens, 0).filter(|_| tokens.next().is_none())
    }

    fn read(tokens: &mut Peekable<Tokens<'a>>, depth: usize) -> Option<Self> {
        (depth < MOST_DEPTH).then_some(())?;
        let list = |tokens: &mut Peekable<Tokens<'a>>, end| {
            let mut items = Vec::new();
            while tokens.next_if_eq(&end).is_none() {
                items.push(Self::read(tokens, depth + 1)?);
            }
            Some(Self::List(items))
        };
        match tokens.next()? {
            "<>" => Some(Self::Null),
            "(" => list(tokens, ")"),
            "{" => {
                let mut node = Node { kind: tokens.next()?, fields: Vec::new() };
                while tokens.next_if_eq(&"}").is_none() {
                    let name = tokens.next()?.strip_prefix(':')?;
                    let value = Self::read(tokens, depth + 1)?;
                    // A constant's bytes follow their count.
                    let has_bytes = tokens.next_if_eq(&"[").is_some();
                    node.fields.push((name, if has_bytes { list(tokens, "]")? } else { value }));
                }
                Some(Self::Node(node))
            }
            ")" | "}" => None,
            word => Some(Self::Word(word)),
        }
    }

    pub(super) fn node(&self) -> Option<&Node<'a>> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }

    pub(super) fn word(&self) -> Option<&'a str> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }

    /// An empty list is printed as null.
    pub(super) fn list(&self) -> Option<&[Self]> {
        match self {
            Self::List(items) => Some(items),
            Self::Null => Some(&[]),
            _ => None,
        }
    }
}

/// Each of these is `None` if the field is absent or of another form.
impl<'a> Node<'a> {
    pub(super) fn get(&self, name: &str) -> Option<&Item<'a>> {
        self.fields.iter().find(|(field, _)| *field == name).map(|(_, value)| value)
    }

    pub(super) fn parse<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.word()?.parse().ok()
    }

    pub(super) fn list(&self, name: &str) -> Option<&[Item<'a>]> {
        self.get(name)?.list()
    }

    pub(super) fn node(&self, name: &str) -> Option<&Self> {
        self.get(name)?.node()
    }

    /// Whether none of these fields is set.
    pub(super) fn lacks(&self, names: &[&str]) -> Option<bool> {
        let is_unset = |name| Some(matches!(self.get(name)?, Item::Null | Item::Word("false")));
        names.iter().try_fold(true, |all, name| Some(is_unset(name)? && all))
    }
}

struct Tokens<'a>(&'a str);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.0.trim_start_matches([' ', '\n', '\t']);
        let mut is_escaped = false;
        let ends = |byte: u8| {
            let was_escaped = std::mem::take(&mut is_escaped);
            is_escaped = !was_escaped && byte == b'\\';
            !was_escaped && matches!(byte, b' ' | b'\n' | b'\t' | b'(' | b')' | b'{' | b'}')
        };
        let length = text.bytes().position(ends).map_or(text.len(), |end| end.max(1));
        let (token, rest) = text.split_at(length);
        self.0 = rest;
        Some(token).filter(|token| !token.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_whatever_they_hold() {
        let item = Item::parse("{A :name :x\\ \\}\\\\ :value 2 [ 1\n-2 ] :list <>}").unwrap();
        let node = item.node().unwrap();
        assert_eq!(node.get("name").unwrap().word(), Some(":x\\ \\}\\\\"));
        assert_eq!([node.list("value"), node.list("list")].map(|it| it.unwrap().len()), [2, 0]);
    }

    #[test]
    fn a_broken_or_very_deep_tree_is_refused() {
        let deep = "(".repeat(100_000) + &")".repeat(100_000);
        for text in ["", "{A :b", "{A b c}", "(a))", "{A :b c d}", &deep] {
            assert!(Item::parse(text).is_none());
        }
    }
}
