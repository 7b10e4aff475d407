//! The library can be read from the bottom up: its modules have an order, and its files no circles.

mod imports;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::Path;

use imports::Import;

/// Lowest first. A module may use only those before it.
const ORDER: &str = "core purge store guard route backend engine modes policy cache stats values http postgres \
    tracking warmup cdn metrics admin features simulation";

fn library() -> Vec<Import> {
    imports::of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../cache-layer/src"))
}

fn against_the_order(imports: &[Import], order: &str) -> Vec<String> {
    let rank = |file: &str| {
        let module = file.split(['/', '.']).next().unwrap();
        let rank = order.split(' ').chain(["lib"]).position(|name| name == module);
        rank.unwrap_or_else(|| panic!("`{module}` has no place in the order"))
    };
    let upwards = imports.iter().filter(|import| rank(&import.from) < rank(&import.to));
    upwards.map(Import::to_string).collect()
}

/// The shortest circle through each import that is part of one.
///
/// A file may use what its parent defines, and a re-export only forwards a name.
fn circles(imports: &[Import]) -> BTreeSet<String> {
    let counts = |import: &&Import| {
        let folder = import.to.trim_end_matches(".rs").trim_end_matches("/mod");
        !import.is_re_export && !import.from.starts_with(&format!("{folder}/"))
    };
    let edges: BTreeMap<_, _> =
        imports.iter().filter(counts).map(|it| ((&it.from, &it.to), it)).collect();
    let circle_through = |first: &Import| {
        let (mut paths, mut seen) = (VecDeque::from([vec![first]]), BTreeSet::new());
        while let Some(mut path) = paths.pop_front() {
            let end = &path.last()?.to;
            if *end == first.from {
                let least = (0..path.len()).min_by_key(|&index| &path[index].from)?;
                path.rotate_left(least);
                return Some(path.iter().map(|import| format!("{import}\n")).collect());
            }
            let onwards = edges.values().filter(|next| next.from == *end && seen.insert(&next.to));
            paths.extend(onwards.map(|next| [&path[..], &[*next]].concat()));
        }
        None
    };
    edges.values().filter_map(|first| circle_through(first)).collect()
}

#[test]
fn a_module_uses_only_those_below_it() {
    let found = against_the_order(&library(), ORDER);
    assert!(found.is_empty(), "against the order:\n{}", found.join("\n"));
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let found = Vec::from_iter(circles(&library()));
    assert!(found.is_empty(), "circles:\n{}", found.join("\n"));
}

/// An entry that is given a tag without its families escapes a purge of its whole table.
#[test]
fn only_purges_and_lookups_take_a_tag_without_its_families() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../cache-layer/src");
    let names_a_tag =
        |file: &String| std::fs::read_to_string(root.join(file)).unwrap().contains("Tag::named");
    let files =
        BTreeSet::from_iter(library().into_iter().map(|import| import.from).filter(names_a_tag));
    let purging = ["cache/invalidate.rs", "core/family.rs", "postgres/feed.rs"];
    let looking = [
        "admin/purge.rs",
        "cache/tag_use.rs",
        "modes/compare.rs",
        "http/load/conform.rs",
        "values/terms.rs",
    ];
    let allowed = BTreeSet::from_iter(purging.into_iter().chain(looking).map(String::from));
    assert_eq!(files, allowed, "tag an entry with `entry_tags`");
}

#[test]
fn a_re_export_or_a_macro_hides_nothing() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("low")).unwrap();
    for (file, source) in [
        ("lib.rs", "mod high; mod low; pub use high::High as Renamed;"),
        ("high.rs", "use crate::low::{self}; pub struct High(low::Leaf);"),
        ("low/mod.rs", "mod leaf; pub use self::leaf::*; struct Parent(Leaf, leaf::Leaf);"),
        ("low/leaf.rs", "pub struct Leaf(super::Parent); fn f() { dbg!(crate::Renamed::new()); }"),
    ] {
        std::fs::write(folder.path().join(file), source).unwrap();
    }
    let imports = imports::of(folder.path());
    let (down, up) = ("high.rs uses Leaf of low/leaf.rs", "low/leaf.rs uses High of high.rs");
    assert_eq!(against_the_order(&imports, "low high"), [up]);
    assert_eq!(Vec::from_iter(circles(&imports)), [format!("{down}\n{up}\n")]);
}
