//! How a request ended. Each request has exactly one outcome.

macro_rules! outcomes {
    ($($variant:ident = $kind:literal / $reason:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Outcome {
            $($variant,)*
        }

        impl Outcome {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) fn kind(self) -> &'static str {
                match self {
                    $(Self::$variant => $kind,)*
                }
            }

            pub(crate) fn reason(self) -> &'static str {
                match self {
                    $(Self::$variant => $reason,)*
                }
            }
        }
    };
}

// These words are public: they appear in `Cache-Status`, stats, metrics and hit-for-miss markers.
outcomes! {
    Hit = "hit" / "memory",
    Backend = "hit" / "second-tier",
    Stale = "stale" / "stale",
    StaleIfError = "stale" / "stale-if-error",
    SoftTimeout = "stale" / "soft-timeout",
    Loaded = "miss" / "loaded",
    Coalesced = "coalesced" / "coalesced",
    UnknownId = "refused" / "unknown-id",
    OnlyIfCached = "refused" / "only-if-cached",
    SetCookie = "pass" / "set-cookie",
    Private = "pass" / "private",
    NoStore = "pass" / "no-store",
    VaryStar = "pass" / "vary-star",
    Status = "pass" / "status",
    NoLifetime = "pass" / "no-lifetime",
    Authorized = "pass" / "authorization",
    UnknownHeader = "pass" / "unknown-header",
    Stream = "pass" / "stream",
    TooLarge = "pass" / "too-large",
    MemoryFull = "pass" / "memory-full",
    TooManyTags = "pass" / "too-many-tags",
    MissingParameter = "pass" / "missing-parameter",
    SelfRedirect = "pass" / "self-redirect",
    Declined = "pass" / "declined",
    Nested = "pass" / "nested",
    Method = "bypass" / "method",
    Upgrade = "bypass" / "upgrade",
    RequestBody = "bypass" / "request-body",
    Credentials = "bypass" / "credentials",
    Session = "bypass" / "session",
    NoUser = "bypass" / "no-user",
    Predicate = "bypass" / "predicate",
    Precondition = "bypass" / "precondition",
    RequestNoStore = "bypass" / "request-no-store",
    Off = "bypass" / "off",
    Shadow = "bypass" / "shadow",
    QueueFull = "shed" / "queue-full",
    QueueTimeout = "shed" / "queue-timeout",
    BreakerOpen = "shed" / "breaker-open",
    ShuttingDown = "shed" / "shutting-down",
    OriginFailed = "failed" / "origin",
    TimedOut = "failed" / "timeout",
    Panicked = "failed" / "panic",
    FailedElsewhere = "failed" / "other-node",
    Cancelled = "cancelled" / "caller-left",
}

impl Outcome {
    /// Whether the request neither got an entry nor made one, for a reason other than leaving.
    pub(crate) fn is_uncached(self) -> bool {
        matches!(self.kind(), "pass" | "bypass" | "refused" | "shed" | "failed")
    }
}
