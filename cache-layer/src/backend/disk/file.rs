//! The file: a header of our own, then a redb database.
//!
//! The header tells our file from any other, even another redb file, before a byte is written. It
//! also holds all that decides whether the database can still be trusted.
//!
//! | Offset | Holds |
//! | --- | --- |
//! | 0 | [`MAGIC`] |
//! | 16 | [`FORMAT`] |
//! | 17 | 1 if the database has missed a purge |
//! | 18 | 1 while a write is running, or its purges are not in the database yet |
//! | 24 | the size limit, as a little-endian `u64` |
//! | 32 | the time of the latest write, in Unix milliseconds, as a little-endian `i64` |
//! | 4096 | the database |

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::budget::PAGE;
use crate::core::{Millis, SECOND};

const MAGIC: &[u8; 16] = b"cache-layer disk";

/// Raise it with any change to the header or the tables. Format 2 added a table, and reads format 1.
const FORMAT: u8 = 2;

const MISSED_PURGE_AT: u64 = 17;
const DIRTY_AT: u64 = 18;
const TIME_AT: u64 = 32;
const HEADER: usize = 40;
const DATABASE_AT: u64 = 4096;

/// A process that is being replaced may need a moment to let go.
const LOCK_WAIT: Duration = Duration::from_millis(500);
const LOCK_POLL: Duration = Duration::from_millis(10);

/// A clock that was corrected by less than this has not gone backwards.
const CLOCK_SLACK: Millis = SECOND;

/// A file that is ours, or empty.
#[derive(Debug)]
pub(super) struct OwnFile(File);

impl OwnFile {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        // It will hold responses that are keyed by user.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = Self(options.open(path)?);
        if !file.0.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        match file.header()? {
            header if header.is_empty() || header.starts_with(MAGIC) => Ok(file),
            _ => Err(io::Error::other("it is not a cache-layer file, and was left as it is")),
        }
    }

    /// Returns false if another cache keeps it.
    pub(super) fn lock(&self) -> io::Result<bool> {
        let began = Instant::now();
        loop {
            match self.0.try_lock() {
                Ok(()) => return Ok(true),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if began.elapsed() > LOCK_WAIT => return Ok(false),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL),
            }
        }
    }

    pub(super) fn unlock(&self) -> io::Result<()> {
        self.0.unlock()
    }

    /// Readies the locked file for use, emptying it if what it holds cannot be trusted.
    pub(super) fn prepare(&self, limit: u64, now: Millis) -> io::Result<()> {
        let header = self.header()?;
        if let Some(reason) = distrust(&header, limit, now).filter(|_| !header.is_empty()) {
            tracing::info!(reason, "the disk store starts empty");
            self.empty()?;
            self.write_at(MISSED_PURGE_AT, &[0])?;
        }
        // Around the mark of a missed purge, which another process may set at any time.
        self.write_at(0, &[&MAGIC[..], &[FORMAT]].concat())?;
        self.write_at(TIME_AT - 8, &[limit.to_le_bytes(), now.to_le_bytes()].concat())?;
        self.0.sync_data()
    }

    pub(super) fn region(&self, limit: u64) -> io::Result<Region> {
        Ok(Region { file: FileBackend::new(self.0.try_clone()?), limit })
    }

    /// Whether the file is short of its limit, and too long for redb to double it.
    pub(super) fn is_stuck(&self, limit: u64) -> io::Result<bool> {
        Ok((limit / 2..limit / PAGE * PAGE).contains(&self.0.metadata()?.len()))
    }

    /// Grows it to its limit. The database must be closed, and takes the new pages when it opens.
    pub(super) fn extend(&self, limit: u64) -> io::Result<()> {
        self.0.set_len(limit / PAGE * PAGE)?;
        self.0.sync_all()
    }

    /// Drops the database. This needs no free space, so it works on a full disk.
    pub(super) fn empty(&self) -> io::Result<()> {
        self.0.set_len(self.0.metadata()?.len().min(HEADER as u64))?;
        self.0.sync_all()
    }

    /// Makes the next cache that opens the file empty it. This needs no lock.
    pub(super) fn mark_missed_purge(&self) -> io::Result<()> {
        self.write_at(MISSED_PURGE_AT, &[1])
    }

    pub(super) fn note_time(&self, now: Millis) -> io::Result<()> {
        self.write_at(TIME_AT, &now.to_le_bytes())
    }

    fn header(&self) -> io::Result<Vec<u8>> {
        let (mut file, mut header) = (&self.0, Vec::new());
        file.rewind()?;
        file.take(HEADER as u64).read_to_end(&mut header)?;
        Ok(header)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut file = &self.0;
        file.seek(SeekFrom::Start(offset))?;
        file.write_all(bytes)
    }
}

/// The header's mark of a running write. It is not flushed, so it outlasts the process but perhaps
/// not the machine.
#[derive(Default)]
pub(super) struct DirtyFlag {
    /// It writes at an offset, and so need not wait for other writes.
    file: Option<FileBackend>,
    is_set: bool,
}

impl DirtyFlag {
    pub(super) fn attach(&mut self, file: &OwnFile) -> io::Result<()> {
        self.file = Some(FileBackend::new(file.0.try_clone()?));
        self.write()
    }

    pub(super) fn detach(&mut self) {
        self.file = None;
    }

    pub(super) fn set(&mut self, dirty: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.is_set, dirty) == dirty {
            return Ok(());
        }
        self.write().inspect_err(|_| self.detach())
    }

    fn write(&self) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        file.write(DIRTY_AT, &[self.is_set.into()]).map_err(io::Error::other)
    }
}

/// Why the database under this header must not be used, if so.
fn distrust(header: &[u8], limit: u64, now: Millis) -> Option<&'static str> {
    let ([_, _, [format, missed_purge, dirty, ..], old_limit, time], _) = header.as_chunks::<8>()
    else {
        return Some("its header is cut short");
    };
    match () {
        () if !(1..=FORMAT).contains(format) => Some("it has the format of another release"),
        () if *missed_purge != 0 => Some("it missed a purge"),
        () if *dirty != 0 => {
            Some("its last process ended during a write, perhaps before the purge")
        }
        () if u64::from_le_bytes(*old_limit) > limit => Some("its size limit was lowered"),
        () if Millis::from_le_bytes(*time) > now + CLOCK_SLACK => {
            Some("the clock went backwards, so the age of its entries is unknown")
        }
        () => None,
    }
}

/// The part of the file that redb sees. It never lets the file outgrow its limit.
#[derive(Debug)]
pub(super) struct Region {
    file: FileBackend,
    limit: u64,
}

impl StorageBackend for Region {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.len()?.saturating_sub(DATABASE_AT))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.file.read(DATABASE_AT + offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        if DATABASE_AT + len > self.limit {
            return Err(io::Error::other("the file would outgrow its size limit").into());
        }
        self.file.set_len(DATABASE_AT + len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.file.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.file.write(DATABASE_AT + offset, data)
    }
}
