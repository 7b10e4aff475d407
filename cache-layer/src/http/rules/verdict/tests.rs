use std::time::{Duration, UNIX_EPOCH};

use self::Verdict::*;
use super::super::headers;
use super::*;
use crate::Policy;

const NOW: &str = "Thu, 01 Jan 1970 00:16:40 GMT";
const EARLIER: &str = "Thu, 01 Jan 1970 00:15:00 GMT";
const LATER: &str = "Thu, 01 Jan 1970 00:18:20 GMT";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Store(Lifetimes),
    Unshareable(Outcome),
    Personal(Outcome),
    Rejected(Outcome),
    Failed { shareable: bool },
}

fn judged(
    policy: &Policy,
    status: u16,
    lines: &str,
    change: impl FnOnce(&mut Exchange<'_>),
) -> Verdict {
    let mut exchange = Exchange {
        with_unknown_header: false,
        status: StatusCode::from_u16(status).unwrap(),
        headers: &headers(lines),
        ttl: None,
        declined: false,
        authorized: false,
        with_cookies: false,
        displaces: false,
        delay: 0,
        now: UNIX_EPOCH + Duration::from_millis(1_000_900),
    };
    change(&mut exchange);
    match judge(&exchange, policy.spec()) {
        LoadResult::Entry(life) => Store(life),
        LoadResult::Unshareable(why, Marker::Shared) => Unshareable(why),
        LoadResult::Unshareable(why, Marker::Partial(_)) => Personal(why),
        LoadResult::Failed(_) => Failed { shareable: may_share_failure(&exchange, policy.spec()) },
        LoadResult::Unshareable(why, Marker::None) => Rejected(why),
        other => panic!("{other:?}"),
    }
}

fn http(status: u16, lines: &str) -> Verdict {
    judged(&Policy::http(), status, lines, |_| {})
}

fn life(verdict: Verdict) -> Lifetimes {
    let Store(life) = verdict else { panic!("not stored: {verdict:?}") };
    life
}

fn ttl() -> Policy {
    Policy::ttl(Duration::from_secs(30)).stale_if_error(Duration::from_secs(9))
}

#[test]
fn rfc_9111_4_2_freshness_and_age() {
    let cases: [(String, i64, i64); _] = [
        ("cache-control: max-age=9, s-maxage=5".into(), 5, 0),
        (format!("cache-control: max-age=9\nexpires: {LATER}"), 9, 0),
        (format!("expires: {LATER}\ndate: {NOW}"), 100, 0),
        (format!("expires: {LATER}\ndate: {EARLIER}"), 100, 100),
        (format!("expires: {LATER}\ndate: soon"), 100, 0),
        (format!("expires: {LATER}\nexpires: {LATER}\netag: \"a\""), 0, 0),
        ("expires: 0\netag: \"a\"".into(), 0, 0),
        (format!("last-modified: {EARLIER}"), 10, 0),
        ("cache-control: max-age=60\nage: 25, 0".into(), 35, 25),
        ("cache-control: max-age=60\nage: -25".into(), 60, 0),
        ("cache-control: max-age=60, no-cache\netag: \"a\"".into(), 0, 0),
    ];
    for (lines, fresh, age) in cases {
        let life = life(http(200, &lines));
        assert_eq!((life.fresh, life.initial_age), (fresh * 1000, age * 1000), "{lines}");
        assert_eq!(life.exclusive, fresh == 0, "{lines}");
    }
}

#[test]
fn rfc_9111_4_2_2_a_heuristic_is_at_most_a_day() {
    let far = |exchange: &mut Exchange<'_>| exchange.now += Duration::from_secs(1 << 30);
    assert_eq!(
        life(judged(&Policy::http(), 200, &format!("last-modified: {NOW}"), far)).fresh,
        86_400_000
    );
}

#[test]
fn a_response_that_went_stale_on_the_way_still_serves_its_waiters() {
    let life = life(judged(&Policy::http(), 200, "cache-control: max-age=2\nage: 1", |exchange| {
        exchange.delay = 3000
    }));
    assert_eq!((life.fresh, life.exclusive), (-2000, false));
}

#[test]
fn rfc_9111_4_2_4_some_directives_forbid_stale() {
    let policy = Policy::http().stale_if_error(Duration::from_secs(7));
    let windows = |policy: &Policy, extra: &str| {
        let life = life(judged(
            policy,
            200,
            &format!("etag: \"a\"\ncache-control: max-age=1, stale-while-revalidate=5, {extra}"),
            |_| {},
        ));
        (life.while_revalidating, life.if_error, life.never_stale)
    };
    assert_eq!(
        [windows(&policy, ""), windows(&policy, "stale-if-error=2")],
        [(5000, 7000, false), (5000, 2000, false)]
    );
    for extra in ["must-revalidate", "proxy-revalidate", "no-cache", "s-maxage=1"] {
        assert_eq!(windows(&policy, extra), (0, 0, true), "{extra}");
    }
    assert_eq!(
        windows(&policy.client_cache(), "s-maxage=1, proxy-revalidate"),
        (5000, 7000, false)
    );
}

#[test]
fn a_response_with_no_lifetime_is_kept_only_if_it_can_be_of_use() {
    assert_eq!(http(200, ""), Unshareable(Outcome::NoLifetime));
    assert_eq!(http(200, "cache-control: max-age=0"), Unshareable(Outcome::NoLifetime));
    assert!(life(http(200, "cache-control: max-age=0, stale-if-error=5")).exclusive);
    assert!(!life(http(200, "cache-control: max-age=0, stale-while-revalidate=5")).exclusive);
}

#[test]
fn rfc_9111_3_some_responses_are_never_shared() {
    let cases = [
        (200, "set-cookie: a=1", Outcome::SetCookie),
        (200, "cache-control: private", Outcome::Private),
        (200, "cache-control: no-store", Outcome::NoStore),
        (200, "vary: a, *", Outcome::VaryStar),
        (200, "content-type: Text/Event-Stream; charset=utf-8", Outcome::Stream),
        (206, "", Outcome::Status),
        (304, "", Outcome::Status),
    ];
    for (status, line, why) in cases {
        for policy in [Policy::http(), ttl(), ttl().public()] {
            let verdict =
                judged(&policy, status, &format!("{line}\ncache-control: max-age=9"), |exchange| {
                    exchange.ttl = Some(1)
                });
            assert_eq!(verdict, Unshareable(why), "{line}");
        }
    }
    assert_eq!(
        life(judged(
            &Policy::http().client_cache(),
            200,
            "cache-control: private, max-age=9, s-maxage=1",
            |_| {}
        ))
        .fresh,
        9000
    );
}

#[test]
fn rfc_9111_5_2_2_3_must_understand() {
    let line = "cache-control: max-age=9, no-store, must-understand";
    assert_eq!(life(http(200, line)).fresh, 9000);
    assert_eq!(
        [http(299, line), judged(&ttl(), 200, line, |_| {})],
        [Unshareable(Outcome::NoStore); 2]
    );
}

#[test]
fn rfc_9111_3_5_an_authorized_request_needs_an_invitation() {
    let authorized = |status, line: &str| {
        judged(&Policy::http(), status, line, |exchange| exchange.authorized = true)
    };
    assert_eq!(authorized(200, "cache-control: max-age=9"), Personal(Outcome::Authorized));
    assert_eq!(authorized(401, ""), Rejected(Outcome::NoLifetime));
    assert_eq!(authorized(500, "cache-control: max-age=9"), Failed { shareable: false });
    for invitation in ["public", "must-revalidate", "s-maxage=9"] {
        assert_eq!(
            life(authorized(200, &format!("cache-control: max-age=9, {invitation}"))).fresh,
            9000
        );
    }
}

#[test]
fn nothing_is_guessed_for_other_statuses_or_with_cookies() {
    let line = format!("last-modified: {EARLIER}");
    assert_eq!(http(201, &line), Unshareable(Outcome::NoLifetime));
    assert_eq!(life(http(201, &format!("{line}\ncache-control: public"))).fresh, 10_000);
    assert_eq!(
        judged(&Policy::http(), 200, &line, |exchange| exchange.with_cookies = true),
        Unshareable(Outcome::NoLifetime)
    );
}

#[test]
fn a_failure_without_a_lifetime_is_shared_only_if_it_is_generic() {
    assert_eq!(
        [http(503, ""), http(429, "cache-control: max-age=0\netag: \"a\"")],
        [Failed { shareable: true }; 2]
    );
    assert_eq!(
        [http(500, "set-cookie: a=1"), http(500, "vary: a")],
        [Failed { shareable: false }; 2]
    );
    assert_eq!(
        judged(&Policy::http(), 500, "", |exchange| exchange.with_cookies = true),
        Failed { shareable: false }
    );
    assert_eq!(life(http(503, "cache-control: max-age=2")).fresh, 2000);
}

#[test]
fn a_ttl_policy_goes_by_status() {
    let verdict = |status| judged(&ttl(), status, "cache-control: max-age=1", |_| {});
    assert_eq!(
        [200, 308, 404, 410].map(|status| life(verdict(status)).total()),
        [39_000, 39_000, 5000, 5000]
    );
    assert_eq!(
        [verdict(302), verdict(500)],
        [Unshareable(Outcome::Status), Failed { shareable: true }]
    );
    assert_eq!(life(judged(&ttl(), 302, "", |exchange| exchange.ttl = Some(70))).fresh, 70);
}

#[test]
fn a_response_that_is_never_fresh_is_not_made_shareable_by_the_policy_or_a_client() {
    let policy = Policy::http().stale_while_revalidate(Duration::from_secs(60));
    assert_eq!(judged(&policy, 200, "", |_| {}), Unshareable(Outcome::NoLifetime));
    let with_cookies = |control: &str| {
        let lines = format!("etag: \"a\"\ncache-control: {control}");
        judged(&policy, 200, &lines, |exchange| exchange.with_cookies = true)
    };
    assert_eq!(
        ["max-age=0", "max-age=9, no-cache"].map(with_cookies),
        [Unshareable(Outcome::NoLifetime); 2]
    );
    assert!(life(with_cookies("max-age=0, public")).exclusive);
    assert!(!life(with_cookies("max-age=0, stale-while-revalidate=5")).exclusive);
}
