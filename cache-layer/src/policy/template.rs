//! Text with holes for a request's parameters, such as `product:{id}`.

use std::collections::BTreeSet;

use parking_lot::Mutex;

const MOST_REPORTS: usize = 256;

#[derive(Clone, Debug)]
pub(crate) struct Template(Box<str>);

impl Template {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match Self::fault(text) {
            Some(fault) => Err(format!("in the template {text:?}, {fault}")),
            None => Ok(Self(text.into())),
        }
    }

    /// What is wrong with `text`, if anything. It is `const` so that an attribute can fail to compile.
    pub(crate) const fn fault(text: &str) -> Option<&'static str> {
        let (mut rest, mut name_length) = (text.as_bytes(), None);
        while let [byte, tail @ ..] = rest {
            name_length = match (*byte, name_length) {
                (b'{', None) => Some(0),
                (b'}', None) => return Some("a `}` closes nothing"),
                (b'}', Some(0)) => return Some("`{}` needs the name of a path or query parameter"),
                (b'}', Some(_)) | (_, None) => None,
                (b'{' | b'*' | b':' | ..=b' ', Some(_)) => {
                    return Some("only a parameter's name may stand between `{` and `}`");
                }
                (_, Some(length)) => Some(length + 1),
            };
            rest = tail;
        }
        match name_length {
            Some(_) => Some("a `{` is never closed"),
            None if text.is_empty() => Some("there is no text"),
            None => None,
        }
    }

    /// Fills the holes from the first of `parameters` with each name. One that is absent is empty.
    pub(crate) fn render(&self, parameters: &[(String, String)]) -> String {
        self.pieces(parameters).flatten().collect()
    }

    /// The same, or `None` if one is absent.
    pub(crate) fn render_whole(&self, parameters: &[(String, String)]) -> Option<String> {
        self.pieces(parameters).collect()
    }

    fn pieces<'a>(
        &'a self,
        parameters: &'a [(String, String)],
    ) -> impl Iterator<Item = Option<&'a str>> {
        self.0.split(['{', '}']).enumerate().map(|(index, piece)| {
            if index % 2 == 0 {
                return Some(piece);
            }
            let found = parameters.iter().find(|(name, _)| name == piece);
            if found.is_none() {
                self.report_once(piece);
            }
            found.map(|(_, value)| &**value)
        })
    }

    /// A query parameter may be optional, but a misspelt name would defeat every purge unnoticed.
    fn report_once(&self, absent: &str) {
        static REPORTED: Mutex<BTreeSet<Box<str>>> = Mutex::new(BTreeSet::new());
        let mut reported = REPORTED.lock();
        if reported.len() < MOST_REPORTS && reported.insert(self.0.clone()) {
            tracing::warn!(
                template = &*self.0,
                "a request has no path or query parameter `{absent}`: check the spelling, unless it is optional"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_is_inserted_as_text() {
        let parameters =
            [("id".into(), "{b}".into()), ("b".into(), "é".into()), ("b".into(), "later".into())];
        let template = Template::parse("{id}:{b}{absent}!").unwrap();
        assert_eq!(template.render(&parameters), "{b}:é!");
    }

    #[test]
    fn a_malformed_template_is_told_why() {
        let cases = [
            ("a{", "never closed"),
            ("a}", "closes nothing"),
            ("{}", "needs the name"),
            ("", "no text"),
        ];
        let names =
            ["{{a}}", "{ a }", "{*rest}", "{a:?}"].map(|text| (text, "only a parameter's name"));
        for (text, why) in cases.into_iter().chain(names) {
            assert!(Template::parse(text).unwrap_err().contains(why), "{text}");
        }
    }
}
