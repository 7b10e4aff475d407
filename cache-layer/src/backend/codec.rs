//! An entry as bytes: a version, a header in postcard, the value, and a checksum of all three.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Position, compression};
use crate::core::{Content, Entry, FOREVER, Lifetimes, MAX_INHERITED_TAGS, Outcome, Tag, Value};
#[cfg(any(feature = "disk", feature = "memcached"))]
use crate::core::{Purge, PurgeKind};

pub(crate) const VERSION: u8 = 1;

/// A larger entry stays on the node that loaded it.
pub(crate) const MAX_BYTES: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Header {
    /// Where the purge log stood when the load began.
    seen: Position,
    life: Lifetimes,
    cost: u32,
    tags: Box<[Tag]>,
    kind: Kind,
}

#[derive(Serialize, Deserialize)]
enum Kind {
    Value,
    Pass(Box<str>),
    Varies(Vec<Box<str>>),
    /// A value of this length, as an LZ4 block. To a node that lacks this kind, the entry is a miss.
    Compressed(u32),
}

/// A value of more than `compress_over` bytes is compressed, if that is worth it.
pub(crate) fn encode(
    entry: &Entry,
    seen: Position,
    compress_over: Option<usize>,
) -> Option<Vec<u8>> {
    let kind = match &entry.content {
        Content::Value(_) => Kind::Value,
        Content::HitForMiss(why) => Kind::Pass(why.reason().into()),
        Content::Varies(names) => Kind::Varies(names.to_vec()),
    };
    let header =
        Header { seen, life: entry.life, cost: entry.cost, tags: entry.tags[..].into(), kind };
    let mut bytes = postcard::to_extend(&header, vec![VERSION]).ok()?;
    let value_at = bytes.len();
    if let Content::Value(value) = &entry.content {
        value.encode(&mut bytes);
    }
    if bytes.len() + size_of::<u64>() > MAX_BYTES {
        return None;
    }
    let value = &bytes[value_at..];
    if compress_over.is_some_and(|least| value.len() > least)
        && let Some(block) = compression::compress(value)
    {
        let header = Header { kind: Kind::Compressed(value.len() as u32), ..header };
        bytes = postcard::to_extend(&header, vec![VERSION]).ok()?;
        bytes.extend(block);
    }
    Some(with_checksum(bytes))
}

/// A document has the form of a pinned entry with no tags.
pub(super) fn encode_document(document: &[u8], seen: Position) -> Option<Vec<u8>> {
    let life = Lifetimes::fresh_for(FOREVER);
    let header = Header { seen, life, cost: 0, tags: Box::default(), kind: Kind::Value };
    let header = postcard::to_extend(&header, vec![VERSION]).ok()?;
    Some(with_checksum([&header, document].concat()))
}

pub(super) fn decode_document(bytes: &[u8]) -> Option<(Vec<u8>, Position)> {
    open(bytes).map(|(header, document)| (document.into(), header.seen))
}

pub(super) fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// What comes before the checksum, if that is right.
pub(super) fn verified(bytes: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = bytes.split_last_chunk()?;
    (xxh3_64(bytes) == u64::from_le_bytes(*checksum)).then_some(bytes)
}

/// The header and the value, which is no longer compressed.
fn open(bytes: &[u8]) -> Option<(Header, Cow<'_, [u8]>)> {
    let rest = verified(bytes).filter(|_| bytes.len() <= MAX_BYTES)?.strip_prefix(&[VERSION])?;
    let (header, value): (Header, _) = postcard::take_from_bytes(rest).ok()?;
    let value = match header.kind {
        Kind::Compressed(length) if length as usize > MAX_BYTES => return None,
        Kind::Compressed(length) => compression::decompress(value, length as usize)?.into(),
        _ => value.into(),
    };
    Some((header, value))
}

/// In a purge log, a kind is stored as its place here.
#[cfg(any(feature = "disk", feature = "memcached"))]
const KINDS: [PurgeKind; 3] = [PurgeKind::Hard, PurgeKind::Soft, PurgeKind::Added];

#[cfg(any(feature = "disk", feature = "memcached"))]
pub(super) fn encode_purge(Purge { tag, kind }: &Purge) -> (u64, u8) {
    (tag.0, KINDS.iter().position(|it| it == kind).unwrap_or(0) as u8)
}

#[cfg(any(feature = "disk", feature = "memcached"))]
pub(super) fn decode_purge((tag, kind): (u64, u8)) -> Purge {
    Purge { tag: Tag(tag), kind: KINDS.get(usize::from(kind)).copied().unwrap_or(PurgeKind::Hard) }
}

/// Where the log stood when an entry's load began, and its tags.
#[cfg(feature = "disk")]
pub(crate) type Peeked = (Position, Box<[Tag]>);

/// What decides whether an entry is purged. The start of its bytes will do, so it is not verified.
#[cfg(feature = "disk")]
pub(crate) fn peek(bytes: &[u8]) -> Option<Peeked> {
    let (header, _): (Header, _) =
        postcard::take_from_bytes(bytes.strip_prefix(&[VERSION])?).ok()?;
    Some((header.seen, header.tags))
}

/// The entry, with its id, time and place in the purge log still to be set.
pub(crate) fn decode(
    bytes: &[u8],
    decode_value: impl FnOnce(&[u8]) -> Option<Box<dyn Value>>,
) -> Option<(Entry, Position)> {
    let (header, value) = open(bytes)?;
    if !header.life.is_sound() || header.tags.len() > MAX_INHERITED_TAGS {
        return None;
    }
    let content = match header.kind {
        Kind::Value | Kind::Compressed(_) => Content::Value(decode_value(&value)?),
        Kind::Varies(vary_names) if vary_names.is_empty() => return None,
        Kind::Varies(vary_names) => Content::Varies(vary_names.into()),
        Kind::Pass(reason) => {
            let is_it = |why: &&Outcome| why.kind() == "pass" && why.reason() == &*reason;
            Content::HitForMiss(*Outcome::ALL.iter().find(is_it)?)
        }
    };
    let mut entry = Entry::new(0, content, header.life, 0, 0);
    (entry.cost, entry.tags) = (header.cost, header.tags[..].into());
    Some((entry, header.seen))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Raw(Vec<u8>);

    impl Value for Raw {
        fn weight(&self) -> usize {
            self.0.len()
        }

        fn encode(&self, out: &mut Vec<u8>) {
            out.extend(&self.0);
        }
    }

    fn read(bytes: &[u8]) -> Option<(Entry, Position)> {
        decode(bytes, |value| Some(Box::new(Raw(value.to_vec()))))
    }

    fn sample(value: Vec<u8>) -> Option<Vec<u8>> {
        let mut entry =
            Entry::new(1, Content::Value(Box::new(Raw(value))), Lifetimes::fresh_for(30_000), 0, 0);
        (entry.cost, entry.tags) = (380, vec![Tag(7)].into());
        encode(&entry, Position { epoch: 3, number: 9 }, None)
    }

    #[test]
    fn an_entry_reads_back() {
        let (entry, seen) = read(&sample(b"top".to_vec()).unwrap()).unwrap();
        assert_eq!(entry.value::<Raw>().unwrap().0, b"top");
        assert_eq!((entry.life.fresh, entry.cost, &*entry.tags), (30_000, 380, &[Tag(7)][..]));
        assert_eq!(seen, Position { epoch: 3, number: 9 });
    }

    #[test]
    fn any_damage_is_noticed() {
        let whole = sample(b"top".to_vec()).unwrap();
        for index in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[index] ^= 4;
            assert!(read(&damaged).is_none() && read(&whole[..index]).is_none(), "byte {index}");
        }
    }

    #[test]
    fn a_marker_reads_back() {
        let again = |content| {
            let entry = Entry::new(1, content, Lifetimes::default(), 0, 0);
            read(&encode(&entry, Position::default(), None).unwrap())
                .map(|(entry, _)| entry.content)
        };
        for &why in Outcome::ALL.iter() {
            let is_kept = matches!(again(Content::HitForMiss(why)), Some(Content::HitForMiss(it)) if it == why);
            assert_eq!(is_kept, why.kind() == "pass", "{why:?}");
        }
        let varies = |names: Vec<Box<str>>| again(Content::Varies(names.into()));
        assert!(matches!(varies(vec!["a".into()]), Some(Content::Varies(it)) if &*it[0] == "a"));
        assert!(varies(vec![]).is_none());
    }

    #[test]
    fn an_oversized_entry_is_neither_written_nor_read() {
        let room = MAX_BYTES - sample(vec![]).unwrap().len();
        assert!(sample(vec![0; room + 1]).is_none());
        let mut bytes = sample(vec![0; room]).unwrap();
        assert!(read(&bytes).is_some());
        bytes.truncate(bytes.len() - 7);
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        assert!(read(&bytes).is_none());
    }

    #[cfg(feature = "lz4")]
    #[test]
    fn a_block_is_read_only_if_it_has_its_stated_length_and_that_is_within_the_limit() {
        let is_read = |length: usize, stated: usize| {
            // One zero, a match that repeats it, and the five literals that end every block.
            let more = length - 25;
            let block = [&[0x1f, 0, 1, 0], &*vec![255; more / 255], &[(more % 255) as u8, 0x50]];
            let (life, kind) = (Lifetimes::default(), Kind::Compressed(stated as u32));
            let header = Header { seen: Position::default(), life, cost: 0, tags: [].into(), kind };
            let mut bytes = postcard::to_extend(&header, vec![VERSION]).unwrap();
            bytes.extend(block.concat().into_iter().chain([0; 5]));
            bytes.extend(xxh3_64(&bytes).to_le_bytes());
            read(&bytes).is_some()
        };
        assert_eq!([999, 1000, 1001].map(|stated| is_read(1000, stated)), [false, true, false]);
        assert_eq!([MAX_BYTES, MAX_BYTES + 1].map(|it| is_read(it, it)), [true, false]);
    }

    #[test]
    fn an_entry_with_too_many_tags_is_not_read() {
        let is_read = |tags| {
            let mut entry =
                Entry::new(1, Content::HitForMiss(Outcome::Status), Lifetimes::default(), 0, 0);
            entry.tags = vec![Tag(7); tags].into();
            read(&encode(&entry, Position::default(), None).unwrap()).is_some()
        };
        assert_eq!([MAX_INHERITED_TAGS, MAX_INHERITED_TAGS + 1].map(is_read), [true, false]);
    }

    #[test]
    fn arbitrary_bytes_under_a_valid_checksum_give_a_sound_entry_or_none() {
        let (mut random, mut decoded) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let mut bytes = sample(b"top".to_vec()).unwrap();
            bytes.truncate(bytes.len() - 8);
            for _ in 0..random.usize(1..4) {
                let at = random.usize(1..bytes.len());
                let noise: Vec<u8> = (0..random.usize(1..12)).map(|_| random.u8(..)).collect();
                bytes.splice(at..=at, noise);
            }
            bytes.extend(xxh3_64(&bytes).to_le_bytes());
            if let Some((entry, _)) = read(&bytes) {
                assert!(entry.life.is_sound());
                decoded += 1;
            }
        }
        assert!(decoded > 100, "the noise should sometimes get past the header");
    }
}
