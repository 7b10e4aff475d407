//! What a followed table must be like, and the SQL that makes it so.
//!
//! PostgreSQL refuses the updates and deletes of a published table whose replica identity it cannot
//! send. No advice here may lead to that, so a better identity is never asked for: without one, the
//! follower purges more widely.

use std::hash::{Hash, Hasher};

use xxhash_rust::xxh3::Xxh3;

use super::decoder::Widening;
use super::feed::Feed;
use super::wire::Row;

pub(super) struct Table {
    pub(super) feeds: Vec<usize>,
    pub(super) faults: Vec<String>,
    /// Some of its changes are not in the stream at all.
    pub(super) is_unpublished: bool,
    /// Its name, if the application's writes survive its being published once `faults` are mended.
    pub(super) publishable: Option<String>,
    /// Changes with its columns, its partitions, its files and its place in the publication.
    pub(super) version: u64,
}

pub(super) struct Publication<'a> {
    pub(super) quoted: &'a str,
    pub(super) exists: bool,
}

pub(super) fn fault(what: impl AsRef<str>, sql: impl AsRef<str>) -> String {
    format!("{}. Run:\n    {};", what.as_ref(), sql.as_ref())
}

impl Table {
    /// `members` are the rows of `table.sql`, of which the first is the table itself.
    pub(super) fn new(
        name: &str,
        feeds: Vec<usize>,
        members: &[Row],
        publication: &Publication<'_>,
    ) -> Self {
        let mut version = Xxh3::new();
        members.hash(&mut version);
        let (faults, version) = (Vec::new(), version.finish());
        let mut table = Self { feeds, faults, is_unpublished: false, publishable: None, version };
        let Some(root) = members.first() else {
            return table
                .unpublished(format!("there is no table {name} in the role's search_path"));
        };
        let name = root.text("name");
        if let Some(member) = members.iter().find(|member| !member.is_true("is_logged_table")) {
            let member = member.text("name");
            return table
                .unpublished(format!("{member} is a view, or a foreign or unlogged table"));
        }
        if let Some(column) = Some(root.text("absent")).filter(|column| !column.is_empty()) {
            table.faults.push(format!("the table {name} has no column {column}"));
        }
        table.faults.extend(members.iter().filter_map(identity_fault));

        // A later partition takes its table's key, but not its replica identity.
        let is_keyless = root.is_true("is_partitioned") && !has_good_key(root);
        let is_safe = |member: &Row| identity_fault(member).is_none() || remedy(member).is_some();
        table.publishable = (!is_keyless && members.iter().all(is_safe)).then(|| name.into());
        let Some((what, sql)) = publication_fault(members, publication) else { return table };
        match (table.publishable.is_some(), sql) {
            (true, Some(sql)) => table.unpublished(fault(what, sql)),
            (true, None) => table,
            (false, _) => table.unpublished(format!("{what}, and needs a primary key on it first")),
        }
    }

    fn unpublished(mut self, fault: String) -> Self {
        self.faults.push(fault);
        Self { is_unpublished: true, ..self }
    }
}

/// What the publication lacks of the table, and the SQL that adds it if there is a publication.
fn publication_fault(
    members: &[Row],
    publication: &Publication<'_>,
) -> Option<(String, Option<String>)> {
    let (root, quoted) = (members.first()?, publication.quoted);
    let lacks = |names: &str| format!("the publication lacks {names}");
    if !publication.exists {
        return Some((lacks(root.text("name")), None));
    }
    // Without `ONLY`, children that are published already would come along.
    let has_children = members.len() > 1 && !root.is_true("is_partitioned");
    let only = |member: &Row| {
        format!("{}{}", if has_children { "ONLY " } else { "" }, member.text("name"))
    };
    let alter = |verb, names: &str| format!("ALTER PUBLICATION {quoted} {verb} TABLE {names}");
    let is_partial = |it: &&Row| it.is_true("is_filtered") || !it.text("unlisted").is_empty();
    if let Some(member) = members.iter().find(is_partial) {
        let what = format!("the publication leaves out rows or columns of {}", member.text("name"));
        return Some((
            what,
            Some(format!("{}; {}", alter("DROP", &only(member)), alter("ADD", &only(member)))),
        ));
    }
    let leaves = || members.iter().filter(|member| !member.is_true("is_partitioned"));
    let missing = Vec::from_iter(leaves().filter(|member| !member.is_true("is_published")));
    let first = missing.first()?.text("name");
    Some(if missing.len() == leaves().count() {
        (lacks(root.text("name")), Some(alter("ADD", root.text("name"))))
    } else {
        let names = Vec::from_iter(missing.into_iter().map(only)).join(", ");
        (lacks(first), Some(alter("ADD", &names)))
    })
}

/// Why the server refuses this table's updates and deletes, or would once it is published.
pub(super) fn identity_fault(member: &Row) -> Option<String> {
    let name = member.text("name");
    let why = match () {
        () if member.is_true("is_partitioned") => return None,
        () if !member.is_true("has_identity") => format!("{name} has no replica identity"),
        () if member.is_true("identity_is_unsent") => {
            format!("the replica identity of {name} has a generated column")
        }
        () if member.is_true("is_full") && member.is_true("has_column_list") => {
            format!("{name} has REPLICA IDENTITY FULL, and a publication lists some of its columns")
        }
        () => return None,
    };
    let fail =
        if member.is_true("is_published") { "fail" } else { "would fail once it is published" };
    let what = format!("{why}, so its UPDATE and DELETE {fail}");
    Some(match remedy(member) {
        Some(identity) => fault(what, format!("ALTER TABLE {name} REPLICA IDENTITY {identity}")),
        None => format!(
            "{what}. Give it a primary key with no generated column, as its replica identity"
        ),
    })
}

/// A replica identity with which this table's writes work.
fn remedy(member: &Row) -> Option<&'static str> {
    if has_good_key(member) { Some("DEFAULT") } else { can_be_full(member).then_some("FULL") }
}

fn has_good_key(member: &Row) -> bool {
    member.is_true("has_key") && !member.is_true("key_is_unsent")
}

/// A generated column counts on every version, since the server may be upgraded.
fn can_be_full(member: &Row) -> bool {
    !member.is_true("has_generated") && !member.is_true("has_column_list")
}

/// When the feed's whole family is purged beyond what the decoder sees for itself, and why it ever is.
pub(super) fn widening(feed: &Feed, members: &[Row]) -> (Widening, Option<String>) {
    let find = |list: &str| {
        members.iter().find_map(|member| {
            let is_sent = member.is_true("is_listed") || !member.is_true("is_partitioned");
            let is_needed = |column: &&str| feed.template.names().any(|name| name == *column);
            Some((member, member.text(list).split(' ').find(is_needed).filter(|_| is_sent)?))
        })
    };
    let (table, template) = (&feed.table, feed.template.text());
    if let Some((_, column)) = find("inexact") {
        let why = format!(
            "every change to {table} purges all of `{template}`, because {column} is generated, or \
             its equal values can be spelt differently"
        );
        return (Widening::Always, Some(why));
    }
    let Some((member, column)) = find("unidentified").filter(|_| feed.family().is_some()) else {
        return (Widening::Never, None);
    };
    let name = member.text("name");
    let mut why = format!(
        "every update or delete in {name} purges all of `{template}`, because the log lacks the old {column}"
    );
    if can_be_full(member) {
        why += ": a full replica identity would narrow that, for a larger log";
    }
    let is_routed =
        members.iter().any(|it| it.is_true("is_partitioned") && it.is_true("is_listed"));
    (if is_routed { Widening::WithOldRow } else { Widening::Never }, Some(why))
}
