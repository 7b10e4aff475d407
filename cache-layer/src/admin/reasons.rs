//! Each reason for not caching, in an operator's words.

/// The cause, to follow "because", and what to do about it.
pub(super) fn explain(reason: &str) -> (&'static str, &'static str) {
    const INTENDED: &str = "Nothing needs doing if that is intended.";
    const CHECK: &str = "Check the origin. `.stale_if_error(d)` serves old entries meanwhile.";
    const RELIEVE: &str = "Cache for longer, or raise `.origin_limit(n)` if it is fixed and the origin can take more.";
    match reason {
        "credentials" => (
            "the request had cookies or other credentials",
            "Add `.public()` if the response is the same for everyone, or `.per_user(f)` if not.",
        ),
        "session" => (
            "a session layer is outside the cache",
            "Move it inside, or name its extensions with `.credential_extension::<T>()`.",
        ),
        "unknown-header" => (
            "the request had a header that may name a user, which `Cache-Status` and the log name",
            "Add `.public()` or `.per_user(f)`, key it with `.key_header(name)`, or declare it a `.harmless_header(name)`.",
        ),
        "no-user" => ("`.per_user(f)` found no user", "Put the auth layer outside the cache."),
        "predicate" => ("`.bypass_if(f)` or `.bypass_if_body(f)` picked the request", INTENDED),
        "method" => (
            "the request was not GET, HEAD or QUERY",
            "Add `.cache_post()` if it is a POST that only reads.",
        ),
        "upgrade" => ("the request asked for an upgrade", INTENDED),
        "request-body" => (
            "the request's body was too large, or came with GET",
            "Raise `.max_request_body(bytes)`, or send QUERY.",
        ),
        "precondition" => {
            ("the request had a precondition that only the origin can judge", INTENDED)
        }
        "request-no-store" => ("the request said `no-store`", INTENDED),
        "off" => ("the route was off at the time", ""),
        "shadow" => ("the route was in shadow mode at the time", ""),
        "set-cookie" => ("the response set a cookie", "Set cookies on routes that are not cached."),
        "private" => ("the response said `private`", "Drop `private` if it may be shared."),
        "no-store" => ("the response said `no-store`", "Drop `no-store` if it may be stored."),
        "vary-star" => ("the response said `Vary: *`", "Name the headers that it varies by."),
        "status" => ("the response's status is not one that is stored", INTENDED),
        "no-lifetime" => {
            ("the response had no lifetime", "Send `max-age`, or use `Policy::ttl(d)`.")
        }
        "authorization" => (
            "the request had `Authorization` or a credential like it",
            "Send `Cache-Control: public` if the response is the same for everyone.",
        ),
        "stream" => ("the response was a stream", "Take the cache layer off this route."),
        "too-large" => ("the response was too large", "Raise `.max_body(bytes)`."),
        "memory-full" => (
            "bodies that were being loaded or sent filled the memory",
            "Raise `.memory(bytes)`, or have the server time out slow readers.",
        ),
        "too-many-tags" => ("the response had too many tags", "Use fewer and broader tags."),
        "missing-parameter" => (
            "a tag names a parameter that the request did not have",
            "Check its spelling, or write `{name?}` if it is optional.",
        ),
        "self-redirect" => {
            ("the response redirected to its own URL, as from HTTP to HTTPS", INTENDED)
        }
        "declined" => (
            "the handler returned `Caching::never()`, or `.store_if(f)` refused the response",
            INTENDED,
        ),
        "nested" => ("an inner cache layer handled the request", INTENDED),
        "unknown-id" => {
            ("the id is not among the known ids", "Call `KnownIds::add` after an insert.")
        }
        "only-if-cached" => ("the request said `only-if-cached`, and there was no entry", INTENDED),
        "queue-full" => ("the queue for the origin was full", RELIEVE),
        "queue-timeout" => ("the wait for the origin was too long", RELIEVE),
        "breaker-open" => ("the breaker was open", CHECK),
        "shutting-down" => ("the cache was shutting down", "Drain the server before `shutdown`."),
        "origin" => ("the origin failed", CHECK),
        "timeout" => ("the load timed out", "Speed up the origin, or raise `.load_timeout(d)`."),
        "panic" => ("the handler panicked", "The log has the panic."),
        "other-node" => ("another node's load failed", CHECK),
        _ => ("", ""),
    }
}

#[cfg(test)]
mod tests {
    use crate::core::Outcome;

    #[test]
    fn every_reason_for_not_caching_has_words() {
        for outcome in Outcome::ALL.iter().filter(|outcome| outcome.is_uncached()) {
            assert_ne!(super::explain(outcome.reason()).0, "", "{outcome:?}");
        }
    }
}
