//! Who may use the admin router.

use std::fmt;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};

use crate::BuildError;

/// Who may use the [admin router](crate::Cache::admin). There is no default.
#[derive(Clone)]
pub struct Access {
    /// The token's hash, whose comparison takes constant time and shows nothing of the token's length.
    token: Option<blake3::Hash>,
}

impl Access {
    /// Requests that carry `Authorization: Bearer <token>`. Use a long random one, over TLS.
    ///
    /// # Errors
    ///
    /// If the token is empty, or has anything but visible ASCII, which a header could not carry.
    pub fn token(token: impl AsRef<str>) -> Result<Self, BuildError> {
        let token = token.as_ref().as_bytes();
        if token.is_empty() || !token.iter().all(u8::is_ascii_graphic) {
            let fault =
                "must not be empty, and may have only visible ASCII characters, with no spaces";
            return Err(BuildError::new("Access::token", fault));
        }
        Ok(Self { token: Some(blake3::hash(token)) })
    }

    /// Anyone who can reach the router, for one that your own authentication already covers.
    pub fn unprotected() -> Self {
        Self { token: None }
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        self.token
            .is_none_or(|token| bearer(headers).is_some_and(|given| blake3::hash(given) == token))
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim_start().as_bytes())
}

pub(super) async fn require(
    State(access): State<Access>,
    request: Request,
    next: Next,
) -> Response {
    if access.admits(request.headers()) {
        return next.run(request).await;
    }
    let hint = "send the admin token as `Authorization: Bearer <token>`";
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], hint).into_response()
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.token.is_some() {
            "Access::token(..)"
        } else {
            "Access::unprotected()"
        })
    }
}
