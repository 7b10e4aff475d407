//! Cache groups (RFC 9875), and the older headers that CDNs read them from.

use http::{HeaderMap, HeaderName};
use sfv::{List, ListEntry, Parser};

use super::fields;
use crate::policy::TagHeader;

pub(crate) const GROUPS: HeaderName = HeaderName::from_static("cache-groups");
pub(crate) const INVALIDATION: HeaderName = HeaderName::from_static("cache-group-invalidation");

/// The groups that a response is in, each once.
pub(crate) fn of_response(headers: &HeaderMap) -> Vec<String> {
    let may_list =
        |name: &HeaderName| name == GROUPS || TagHeader::ALL.iter().any(|it| it.name() == name);
    if !headers.keys().any(may_list) {
        return Vec::new();
    }
    let mut groups = names(headers, GROUPS);
    for header in TagHeader::ALL {
        for line in headers.get_all(header.name()) {
            let line = String::from_utf8_lossy(line.as_bytes());
            let tags = line.split(header.separator()).map(str::trim).filter(|tag| !tag.is_empty());
            groups.extend(tags.map(String::from));
        }
    }
    groups.sort_unstable();
    groups.dedup();
    groups
}

/// The strings of a structured list. A field that does not parse is ignored (RFC 9651 §4.2).
pub(crate) fn names(headers: &HeaderMap, field: HeaderName) -> Vec<String> {
    let list =
        fields::combined(headers, field).and_then(|value| Parser::new(&value).parse::<List>().ok());
    let name = |member: &ListEntry| match member {
        ListEntry::Item(item) => item.bare_item.as_string().map(|name| name.as_str().to_owned()),
        ListEntry::InnerList(_) => None,
    };
    list.iter().flatten().filter_map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::super::headers;
    use super::*;

    #[test]
    fn rfc_9875_2_groups_are_the_strings_of_a_list() {
        assert_eq!(
            names(&headers("cache-groups: \"a\";x=1, token\ncache-groups: \"B, c\""), GROUPS),
            ["a", "B, c"]
        );
        assert!(names(&headers("cache-groups: \"a\", \"open"), GROUPS).is_empty());
    }
}
