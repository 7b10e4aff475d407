//! The request headers that are known not to name a user.
//!
//! No list of credentials can be complete, so this is the opposite list: what browsers, proxies, CDNs
//! and tracers ordinarily add. A header that is missing here costs a load, and never a leak.

use http::header::{self, HeaderName};

/// A hit asks this of each of a browser's headers, so the commonest come first.
#[inline(always)]
pub(crate) fn is_harmless(name: &HeaderName) -> bool {
    is_usual(name) || {
        let name = name.as_str();
        name.starts_with("sec-fetch-") || name.starts_with("sec-ch-") || is_rarer(name)
    }
}

/// These compare as small integers.
#[inline(always)]
pub(crate) fn is_usual(name: &HeaderName) -> bool {
    name == header::ACCEPT
        || name == header::ACCEPT_ENCODING
        || name == header::ACCEPT_LANGUAGE
        || name == header::CONNECTION
        || name == header::REFERER
        || name == header::UPGRADE_INSECURE_REQUESTS
        || name == header::USER_AGENT
}

/// Whether a proxy uses it to say which site was asked for. Such a header is keyed, as `Host` is.
#[inline(always)]
pub(crate) fn names_a_site(name: &str) -> bool {
    matches!(name, "forwarded" | "x-forwarded-host" | "x-forwarded-prefix")
}

#[inline(never)]
fn is_rarer(name: &str) -> bool {
    is_from_client(name) || is_from_proxy(name) || is_from_tracer(name) || is_from_cdn(name)
}

#[rustfmt::skip]
fn is_from_client(name: &str) -> bool {
    matches!(
        name,
        "accept-charset" | "alt-used" | "available-dictionary" | "cache-position"
            | "content-encoding" | "content-language" | "content-length" | "content-location"
            | "content-type" | "date" | "device-memory" | "dnt" | "downlink" | "dpr" | "ect"
            | "expect" | "from" | "http2-settings" | "if-range" | "keep-alive" | "origin"
            | "postman-token" | "priority" | "purpose" | "rtt" | "save-data" | "sec-gpc" | "sec-purpose"
            | "sec-speculation-tags" | "te" | "transfer-encoding" | "viewport-width"
            | "x-client-data" | "x-moz" | "x-purpose" | "x-requested-with"
    )
}

#[rustfmt::skip]
fn is_from_proxy(name: &str) -> bool {
    matches!(
        name,
        "cdn-loop" | "connect-time" | "early-data" | "max-forwards" | "proxy-connection"
            | "surrogate-capability" | "total-route-time" | "true-client-ip" | "via"
            | "x-client-ip" | "x-cluster-client-ip" | "x-forwarded-for" | "x-forwarded-port"
            | "x-forwarded-proto" | "x-forwarded-protocol" | "x-forwarded-scheme"
            | "x-forwarded-server" | "x-forwarded-ssl" | "x-nginx-proxy"
            | "x-original-forwarded-for" | "x-queue-start" | "x-real-ip" | "x-request-start"
            | "x-scheme" | "x-varnish"
    ) || name.starts_with("x-envoy-")
}

#[rustfmt::skip]
fn is_from_tracer(name: &str) -> bool {
    matches!(
        name,
        "b3" | "baggage" | "correlation-context" | "correlation-id" | "elastic-apm-traceparent"
            | "grpc-trace-bin" | "newrelic" | "request-context" | "request-id" | "sentry-trace"
            | "sw8" | "traceparent" | "tracestate" | "uber-trace-id" | "x-amzn-trace-id"
            | "x-appgw-trace-id" | "x-arr-log-id" | "x-cloud-trace-context" | "x-correlation-id"
            | "x-dynatrace" | "x-ot-span-context" | "x-request-id" | "x-trace-id"
    ) || starts_with_any(name, &["ot-tracer-", "x-b3-", "x-datadog-", "x-instana-", "x-newrelic-"])
}

/// These are named one by one wherever the vendor also has a header for a signed-in user, such as
/// `Cf-Access-Jwt-Assertion`.
#[rustfmt::skip]
fn is_from_cdn(name: &str) -> bool {
    matches!(
        name,
        "akamai-origin-hop" | "cf-connecting-ip" | "cf-connecting-ipv6" | "cf-connecting-o2o"
            | "cf-device-type" | "cf-ew-via" | "cf-metro-code" | "cf-postal-code"
            | "cf-pseudo-ipv4" | "cf-ray" | "cf-region" | "cf-region-code" | "cf-timezone"
            | "cf-visitor" | "cf-worker" | "fastly-client" | "fastly-client-ip" | "fastly-ff"
            | "fastly-orig-accept-encoding" | "fastly-ssl" | "fly-client-ip" | "fly-region"
            | "fly-request-id" | "fly-traceparent" | "fly-tracestate" | "render-proxy-ttl"
            | "rndr-id" | "x-akamai-config-log-detail" | "x-akamai-edgescape" | "x-amz-cf-id"
            | "x-azure-clientip" | "x-azure-fdid" | "x-azure-ref" | "x-azure-requestchain"
            | "x-azure-socketip" | "x-railway-edge" | "x-railway-request-id" | "x-timer"
            | "x-vercel-deployment-url" | "x-vercel-forwarded-for" | "x-vercel-id"
            | "x-vercel-proxied-for"
    ) || starts_with_any(name, &["cf-ip", "cloudfront-", "fly-forwarded-", "x-vercel-ip-"])
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
