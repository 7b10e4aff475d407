//! The names of keys and of the channel, and how a purge is spelt in the log.
//!
//! | After `NAMESPACE:1:` | Holds |
//! | --- | --- |
//! | `VERSION:{KEY}:entry` | `id`, `ttl`, `data` as [`codec`] writes it, and perhaps `checked` |
//! | `VERSION:{KEY}:lease` | `token`; `awaited` if a node waits; `writer` for a `set`; a lock's `fence` |
//! | `VERSION:{KEY}:ended` | The `token` and `code` of a load that stored nothing |
//! | `VERSION:{KEY}:backup` | Under `volatile-ttl`, a copy of the lease |
//! | `purges`, `shares`, `bell` | The log, each node's share of the fleet's limit, and the channel |
//!
//! `KEY` is a hash, so that no URL or user shows.

use crate::backend::{Position, Slot, codec};
use crate::core::{Purge, PurgeKind, Tag};

pub(super) struct Names {
    /// Includes the application's version, which separates entries and leases.
    entries: String,
    lasting: String,
    pub(super) log: String,
    pub(super) shares: String,
    pub(super) channel: String,
}

impl Names {
    pub(super) fn new(namespace: &str, version: &str) -> Self {
        let prefix = format!("{namespace}:{}", codec::VERSION);
        Self {
            entries: format!("{prefix}:{version}"),
            lasting: format!("{prefix}:"),
            log: format!("{prefix}:purges"),
            shares: format!("{prefix}:shares"),
            channel: format!("{prefix}:bell"),
        }
    }

    /// The braces keep all that belongs to one base key on one shard of a cluster.
    pub(super) fn key(&self, slot: Slot, role: &str) -> String {
        let (entries, base) = (if slot.lasting { &self.lasting } else { &self.entries }, slot.base);
        match slot.variant {
            Some(variant) => format!("{entries}:{{{base:032x}}}:{variant:032x}:{role}"),
            None => format!("{entries}:{{{base:032x}}}:{role}"),
        }
    }
}

pub(super) fn hex(id: u64) -> String {
    format!("{id:016x}")
}

pub(super) fn checked(position: Position) -> String {
    hex(position.epoch) + &hex(position.number)
}

pub(super) fn position(checked: &[u8]) -> Option<Position> {
    let both = u128::from_str_radix(str::from_utf8(checked).ok()?, 16).ok()?;
    Some(Position { epoch: (both >> 64) as u64, number: both as u64 })
}

pub(super) fn member(purge: &Purge) -> String {
    let kind = match purge.kind {
        PurgeKind::Hard => 'h',
        PurgeKind::Soft => 's',
        PurgeKind::Added => 'a',
    };
    format!("{kind}{:016x}", purge.tag.0)
}

/// A member that cannot be read might have been any purge, so it makes everything stale.
pub(super) fn purge(member: &[u8]) -> Purge {
    let read = || {
        let (kind, tag) = member.split_first()?;
        let kind = match kind {
            b'h' => PurgeKind::Hard,
            b's' => PurgeKind::Soft,
            b'a' => PurgeKind::Added,
            _ => return None,
        };
        Some(Purge { kind, tag: Tag(u64::from_str_radix(str::from_utf8(tag).ok()?, 16).ok()?) })
    };
    read().unwrap_or(Purge::soft(Tag::ALL))
}
