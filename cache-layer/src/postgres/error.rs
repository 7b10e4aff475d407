//! What can go wrong between the follower and the database.

use std::{fmt, io};

use pgwire_replication::PgWireError;
use pgwire_replication::protocol::ErrorFields;

/// Why a follower cannot start. It lists every fault that was found, each with the SQL that mends it,
/// and never shows a password.
#[derive(Clone)]
pub struct FollowError {
    cause: String,
    /// The SQLSTATE, if the server sent it.
    code: Option<String>,
}

pub(super) type Result<T> = std::result::Result<T, FollowError>;

impl FollowError {
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), code: None }
    }

    pub(super) fn from_server(payload: &[u8]) -> Self {
        let ErrorFields { code, message, detail, hint, .. } = ErrorFields::parse(payload);
        let parts: Vec<_> = [message, detail, hint].into_iter().flatten().collect();
        Self { cause: parts.join(". "), code }
    }

    pub(super) fn malformed() -> Self {
        Self::new("the server's answer is not in PostgreSQL's protocol")
    }

    pub(super) fn context(self, context: impl fmt::Display) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }

    /// Keeps the cause of an earlier attempt, if it was another.
    pub(super) fn after(self, earlier: Option<Self>) -> Self {
        match earlier.filter(|earlier| earlier.cause != self.cause) {
            Some(earlier) => {
                let code = self.code.or(earlier.code);
                Self { cause: format!("{}; then: {}", earlier.cause, self.cause), code }
            }
            None => self,
        }
    }

    pub(crate) fn code(&self) -> &str {
        self.code.as_deref().unwrap_or_default()
    }

    pub(crate) fn cause(&self) -> &str {
        &self.cause
    }
}

/// Not `From`, which would make the protocol's crate part of the public API.
pub(super) fn from_wire(error: PgWireError) -> FollowError {
    FollowError::new(error)
}

/// A refused connection gets the code by which a server says that it is starting or stopping.
pub(super) fn from_io(error: io::Error) -> FollowError {
    let code = (error.kind() == io::ErrorKind::ConnectionRefused).then(|| "57P03".into());
    FollowError { code, ..FollowError::new(error) }
}

impl fmt::Display for FollowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot follow PostgreSQL: {}", self.cause)
    }
}

/// As `Display`, since this is what an operator reads when `main` returns the error.
impl fmt::Debug for FollowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for FollowError {}
