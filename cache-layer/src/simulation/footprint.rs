//! What a node holds, measured without the weights by which its store evicts.

use crate::core::{Content, Entry};
use crate::engine::Engine;

/// The least memory that its entries can take: their keys, fields, tags and encoded values.
pub(super) fn of(engine: &Engine) -> u64 {
    let (mut values, mut rest) = (Vec::new(), 0);
    for entry in engine.store.iter() {
        rest += entry.key.bytes().len() + size_of::<Entry>() + size_of_val(&*entry.tags);
        if let Content::Value(value) = &entry.content {
            value.encode(&mut values);
        }
    }
    (values.len() + rest) as u64
}
