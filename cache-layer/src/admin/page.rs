//! The page, with its style and script inside it, so that it works under any prefix.

use std::hash::{BuildHasher, RandomState};

use axum::response::{Html, IntoResponse};
use http::header::{CONTENT_SECURITY_POLICY, REFERRER_POLICY};

pub(super) async fn serve() -> impl IntoResponse {
    let random = RandomState::new();
    let nonce = format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    let page = format!(
        include_str!("page/index.html"),
        nonce = nonce,
        style = concat!(include_str!("page/style.css"), include_str!("page/modes.css")),
        script = concat!(
            include_str!("page/text.js"),
            include_str!("page/dom.js"),
            include_str!("page/server.js"),
            include_str!("page/chart.js"),
            include_str!("page/tables.js"),
            include_str!("page/overview.js"),
            include_str!("page/commands.js"),
            include_str!("page/modes.js"),
            include_str!("page/tracking.js"),
            include_str!("page/main.js"),
        ),
    );
    ([(CONTENT_SECURITY_POLICY, policy), (REFERRER_POLICY, "no-referrer".into())], Html(page))
}
