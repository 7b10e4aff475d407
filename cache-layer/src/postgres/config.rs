//! What a follower was told to do.

use std::time::Duration;

use super::feed::Feed;
use super::wire::Address;

pub(super) struct Config {
    pub(super) primary: Address,
    pub(super) replicas: Vec<Address>,
    pub(super) publication: String,
    /// Without a fleet it has a name of this node's own.
    pub(super) slot: String,
    pub(super) max_staleness: Duration,
    pub(super) feeds: Vec<Feed>,
    /// Whether purges are derived from queries too.
    pub(super) tracks: bool,
    pub(super) pure: Vec<String>,
}

impl Config {
    /// Each table once, with the indexes of its feeds.
    pub(super) fn tables(&self) -> Vec<(&str, Vec<usize>)> {
        let mut tables: Vec<(&str, Vec<usize>)> = Vec::new();
        for (index, feed) in self.feeds.iter().enumerate() {
            match tables.iter_mut().find(|(name, _)| *name == feed.table) {
                Some((_, indexes)) => indexes.push(index),
                None => tables.push((&feed.table, vec![index])),
            }
        }
        tables
    }
}
