//! What tells this build of the application from every other.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::{env, fs, io};

/// A hash of the running executable. If that cannot be read, it is one that no other process has.
pub(super) fn build_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        let hash = hash_of_executable().unwrap_or_else(|error| {
            tracing::error!(
                %error,
                "the executable cannot be read, so this process shares entries with no other: give \
                 the cache a `version`"
            );
            blake3::hash(&RandomState::new().hash_one(std::process::id()).to_le_bytes())
        });
        format!("build-{}", &hash.to_hex()[..16])
    });
    &ID
}

fn hash_of_executable() -> io::Result<blake3::Hash> {
    let (mut file, mut hasher) = (fs::File::open(env::current_exe()?)?, blake3::Hasher::new());
    let mut buffer = vec![0; 1 << 16];
    loop {
        match io::Read::read(&mut file, &mut buffer)? {
            0 => return Ok(hasher.finalize()),
            length => hasher.update(&buffer[..length]),
        };
    }
}
