//! The open database, and what becomes of the file when it fails. The work here blocks.
//!
//! A cache that has given up on its file no longer records purges, so the file would bring purged
//! entries back at the next start. It is therefore emptied before anyone hears of the failure.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use redb::{Database, Error, ReadTransaction, ReadableDatabase, WriteTransaction};

use super::file::{DirtyFlag, OwnFile};
use crate::backend::BackendError;
use crate::core::{Millis, millis, unix_time};

/// Hot entries are in the memory store, so redb need only keep the top of its trees.
const PAGE_CACHE: usize = 4 << 20;

pub(super) struct Store {
    path: PathBuf,
    limit: u64,
    /// The wall clock is read once, so that setting it changes no age while the cache runs.
    began: (Millis, Instant),
    /// The locked file. Whoever writes holds this.
    file: Mutex<Option<OwnFile>>,
    database: RwLock<Option<Database>>,
    is_reopening: AtomicBool,
    unlogged: Mutex<Unlogged>,
    dirty: Mutex<DirtyFlag>,
    failure: OnceLock<String>,
}

/// A cache that found the file locked, or has closed it, cannot log its purges. It marks the file.
#[derive(Default)]
struct Unlogged {
    file: Option<OwnFile>,
    has_purged: bool,
}

impl Store {
    pub(super) fn new(path: PathBuf, limit: u64) -> Self {
        Self {
            path,
            limit,
            began: (unix_time(), Instant::now()),
            file: Mutex::default(),
            database: RwLock::default(),
            is_reopening: AtomicBool::new(false),
            unlogged: Mutex::default(),
            dirty: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    /// In Unix milliseconds.
    pub(super) fn now(&self) -> Millis {
        self.began.0 + millis(self.began.1.elapsed())
    }

    pub(super) fn check(&self) -> Result<(), BackendError> {
        self.failure.get().map_or(Ok(()), |cause| Err(BackendError::Gone(cause.clone())))
    }

    pub(super) fn open(&self) -> Result<(), BackendError> {
        let mut held = self.file.lock();
        if held.is_some() || self.failure.get().is_some() {
            return self.check();
        }
        let opened = attempt(|| {
            let file = OwnFile::open(&self.path)?;
            if !file.lock()? {
                self.update_unlogged(|unlogged| unlogged.file = Some(file));
                return Err(std::io::Error::other("another cache has locked it").into());
            }
            let file = held.insert(file);
            file.prepare(self.limit, self.now())?;
            self.dirty.lock().attach(file)?;
            self.open_database(file)
        });
        opened.map_err(|cause| self.fail(&mut held, &cause))
    }

    /// redb grows its file only by doubling it, so the last step to the limit is taken here.
    fn open_database(&self, file: &OwnFile) -> Result<(), Error> {
        let mut database = self.database.write();
        // If it is open it has failed, and closing it says so again.
        let _ = database.take().map(Database::close);
        if file.is_stuck(self.limit)? {
            file.extend(self.limit)?;
        }
        // Unchecked, damage to the purge log could bring an entry back.
        let mut builder = Database::builder();
        builder.set_cache_size(PAGE_CACHE).set_check_integrity_on_open(true);
        *database = Some(builder.create_with_backend(file.region(self.limit)?)?);
        Ok(())
    }

    /// Whether a read would have to wait for the whole file to be verified.
    pub(super) fn is_reopening(&self) -> bool {
        self.is_reopening.load(Relaxed)
    }

    /// Costs one write to the page cache without the lock, and nothing otherwise.
    pub(super) fn note_purge(&self) {
        self.update_unlogged(|unlogged| unlogged.has_purged = true);
    }

    /// Costs one write to the page cache if it is a change.
    pub(super) fn note_dirty(&self, dirty: bool) {
        if let Err(error) = self.dirty.lock().set(dirty) {
            let path = self.path.display();
            tracing::warn!(%error, %path, "the disk store cannot note writes, so a crash may lose a purge");
        }
    }

    fn update_unlogged(&self, change: impl FnOnce(&mut Unlogged)) {
        let mut unlogged = self.unlogged.lock();
        change(&mut unlogged);
        if let Unlogged { file: Some(file), has_purged: true } = &*unlogged
            && let Err(error) = file.mark_missed_purge()
        {
            unlogged.file = None;
            tracing::error!(%error, path = %self.path.display(), "{UNSAFE}");
        }
    }

    pub(super) fn read<T>(
        &self,
        work: impl Fn(&ReadTransaction) -> Result<T, Error>,
    ) -> Result<T, BackendError> {
        let read = || {
            let database = self.database.read();
            work(&database.as_ref().ok_or(Error::DatabaseClosed)?.begin_read()?)
        };
        attempt(read).or_else(|_| {
            // A write that fails takes the reads with it, until it has opened the database again.
            let mut file = self.file.lock();
            attempt(read).map_err(|cause| self.fail(&mut file, &cause))
        })
    }

    /// The transaction is durable when this returns.
    pub(super) fn write<T>(
        &self,
        work: impl Fn(&WriteTransaction) -> Result<T, Error>,
    ) -> Result<T, BackendError> {
        let mut file = self.file.lock();
        let write = || {
            // Waits out the readers so far, which would keep replaced pages from being used again.
            let database = RwLockWriteGuard::downgrade(self.database.write());
            let (file, database) =
                file.as_ref().zip(database.as_ref()).ok_or(Error::DatabaseClosed)?;
            file.note_time(self.now())?;
            let mut transaction = database.begin_write()?;
            // Otherwise redb takes damage to the last commit for a crash, and falls back past it.
            transaction.set_two_phase_commit(true);
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        let result = attempt(|| match (write(), &*file) {
            (Err(_), Some(file)) if self.check().is_ok() && file.is_stuck(self.limit)? => {
                self.is_reopening.store(true, Relaxed);
                let opened = self.open_database(file);
                self.is_reopening.store(false, Relaxed);
                opened.and_then(|()| write())
            }
            (result, _) => result,
        });
        result.map_err(|cause| self.fail(&mut file, &cause))
    }

    pub(super) fn close(&self) {
        let mut file = self.file.lock();
        self.drop_database();
        self.dirty.lock().detach();
        if let Some(file) = file.take() {
            let _ = file.note_time(self.now()).and(file.unlock());
            *self.unlogged.lock() = Unlogged { file: Some(file), has_purged: false };
        }
        let _ = self.failure.set("it has been closed".into());
    }

    /// The file stays locked, so that no other cache fills it with entries that this one then purges.
    fn fail(&self, file: &mut Option<OwnFile>, cause: &str) -> BackendError {
        let give_up = || {
            self.drop_database();
            if let Some(file) = file
                && let Err(error) = file.empty().or_else(|_| file.mark_missed_purge())
            {
                tracing::error!(%error, path = %self.path.display(), "{UNSAFE}");
            }
            format!("{}: {cause}", self.path.display())
        };
        BackendError::Gone(self.failure.get_or_init(give_up).clone())
    }

    fn drop_database(&self) {
        let database = self.database.write().take();
        let _ = attempt(|| Ok(database.map(Database::close).transpose()?));
    }
}

const UNSAFE: &str = "purges cannot reach the disk store's file: delete it before the next start";

/// redb may panic on a file that was damaged after it was opened.
fn attempt<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Err(Error::Io(error))) => Err(error.to_string()),
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("it is damaged".into()),
    }
}
