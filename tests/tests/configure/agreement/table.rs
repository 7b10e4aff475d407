//! Every setting, in its three spellings. A body is the number of the origin's call that made it.

use std::num::NonZeroUsize;

use cache_layer::{Mode, Policy, cached};
use futures_util::future::{join, join_all};
use http::{HeaderName, StatusCode};
use tokio::time::Instant;

use crate::client::{jump, seconds, wait};

fn thirty_seconds() -> Policy {
    Policy::ttl(seconds(30))
}

super::cases! {
    an_entry_lasts_for_its_ttl:
    #[cached(ttl = "30s")], thirty_seconds(), r#"ttl = "30s""#,
    |site| {
        site.get("/items/1").await.is("1", "stored; ttl=30");
        site.get("/items/2").await.is("2", "stored");
        wait(29).await;
        site.get("/items/1").await.is("1", "hit");
        wait(2).await;
        site.get("/items/1").await.is("3", "stored");
        assert_eq!(site.cache.stats().route("/items/{id}").unwrap().count("hit"), 1);
    }

    simultaneous_misses_share_one_load:
    #[cached(ttl = "30s")], thirty_seconds(), r#"ttl = "30s""#,
    |site| {
        site.origin.desk().delay = seconds(1);
        let replies = join_all((0..50).map(|_| site.get("/items/1"))).await;
        assert!(replies.iter().all(|reply| reply.body == "1"));
    }

    without_single_flight_each_miss_loads:
    #[cached(ttl = "30s", single_flight = false)],
    thirty_seconds().single_flight(false),
    "ttl = '30s'\nsingle_flight = false",
    |site| {
        site.origin.desk().delay = seconds(1);
        join_all((0..5).map(|_| site.get("/items/1"))).await;
        assert_eq!(site.origin.calls(), 5);
    }

    a_stale_entry_is_served_while_it_refreshes:
    #[cached(ttl = "30s", stale = "5m")],
    thirty_seconds().stale_while_revalidate(seconds(300)),
    "ttl = '30s'\nstale = '5m'",
    |site| {
        site.get("/items/1").await;
        wait(329).await;
        site.get("/items/1").await.is("1", "detail=stale");
        wait(1).await;
        site.get("/items/1").await.is("2", "hit");
        wait(331).await;
        site.get("/items/1").await.is("3", "stored");
    }

    a_stale_entry_stands_in_for_a_failure:
    #[cached(ttl = "30s", stale_if_error = "1h")],
    thirty_seconds().stale_if_error(seconds(3600)),
    "ttl = '30s'\nstale_if_error = '1h'",
    |site| {
        site.get("/items/1").await;
        site.origin.desk().status = StatusCode::BAD_GATEWAY;
        jump(3600).await;
        site.get("/items/1").await.is("1", "stale-if-error");
        wait(31).await;
        assert_eq!(site.get("/items/1").await.status, 502);
    }

    a_404_lasts_for_the_negative_ttl:
    #[cached(ttl = "30s", negative_ttl = "12s")],
    thirty_seconds().negative_ttl(seconds(12)),
    "ttl = '30s'\nnegative_ttl = '12s'",
    |site| {
        site.origin.desk().status = StatusCode::NOT_FOUND;
        site.get("/items/1").await.is("1", "stored; ttl=12");
    }

    a_pinned_entry_never_expires:
    #[cached(pinned)], Policy::pinned(), "pinned = true",
    |site| {
        site.get("/items/1").await;
        jump(4_000).await;
        assert_eq!(site.get("/items/1").await.body, "1");
    }

    an_http_policy_obeys_the_targeted_field:
    #[cached(http, targeted_fields("CDN-Cache-Control"))],
    Policy::http().targeted_field(HeaderName::from_static("cdn-cache-control")),
    "http = true\ntargeted_fields = ['CDN-Cache-Control']",
    |site| {
        site.origin.desk().headers =
            vec![("cache-control", "max-age=5"), ("cdn-cache-control", "max-age=60")];
        site.get("/items/1").await.is("1", "stored; ttl=60");
    }

    an_entry_in_use_is_refreshed_ahead:
    #[cached(ttl = "30s", refresh_ahead = "10s")],
    thirty_seconds().refresh_ahead(seconds(10)),
    "ttl = '30s'\nrefresh_ahead = '10s'",
    |site| {
        site.get("/items/1").await;
        site.get("/items/1").await;
        wait(18).await;
        assert_eq!(site.origin.calls(), 1);
        wait(4).await;
        assert_eq!(site.origin.calls(), 2);
    }

    the_lead_of_a_refresh_can_be_automatic:
    #[cached(ttl = "30s", refresh_ahead = "auto")],
    thirty_seconds().refresh_ahead_auto(),
    "ttl = '30s'\nrefresh_ahead = 'auto'",
    |site| {
        for _ in 0..15 {
            site.get("/items/1").await;
            wait(1).await;
        }
        assert_eq!(site.origin.calls(), 1);
        wait(16).await;
        assert_eq!(site.origin.calls(), 2);
    }

    early_refresh_and_jitter_can_be_turned_off:
    #[cached(ttl = "1h", early_refresh = false, jitter = false)],
    Policy::ttl(seconds(3600)).early_refresh(false).jitter(false),
    "ttl = '1h'\nearly_refresh = false\njitter = false",
    Cache.jitter_share(0.5).early_refresh_beta(1000.0),
    |site| {
        site.origin.desk().delay = seconds(5);
        site.get("/items/1").await;
        jump(3590).await;
        site.get("/items/1").await.is("1", "hit");
        wait(1).await;
        assert_eq!(site.origin.calls(), 1);
    }

    credentials_bypass_by_default:
    #[cached(ttl = "30s", public = false)], thirty_seconds(), "ttl = '30s'\npublic = false",
    |site| {
        site.get("/items/1").await;
        site.get_with("/items/1", &[("authorization", "ann")]).await.is("2", "credentials");
        assert_eq!(site.origin.desk().last_headers["authorization"], "ann");
        site.get("/items/1").await.is("1", "hit");
    }

    a_public_handler_never_sees_credentials:
    #[cached(ttl = "30s", public)], thirty_seconds().public(), "ttl = '30s'\npublic = true",
    |site| {
        site.get_with("/items/1", &[("authorization", "ann"), ("cookie", "id=ann")]).await;
        assert!(site.origin.desk().last_headers.is_empty());
        site.get_with("/items/1", &[("authorization", "bob")]).await.is("1", "hit");
    }

    a_private_cache_keeps_tokens_apart:
    #[cached(ttl = "30s", client_cache)], thirty_seconds().client_cache(), "ttl = '30s'\nclient_cache = true",
    |site| {
        site.get_with("/items/1", &[("authorization", "ann")]).await.is("1", "stored");
        site.get_with("/items/1", &[("authorization", "bob")]).await.is("2", "stored");
        site.get_with("/items/1", &[("authorization", "ann")]).await.is("1", "hit");
    }

    chosen_headers_are_in_the_key:
    #[cached(ttl = "30s", key_headers("X-Tenant"))],
    thirty_seconds().key_header(HeaderName::from_static("x-tenant")),
    "ttl = '30s'\nkey_headers = ['X-Tenant']",
    |site| {
        site.get_with("/items/1", &[("x-tenant", "a")]).await.is("1", "stored");
        site.get_with("/items/1", &[("x-tenant", "")]).await.is("2", "stored");
        site.get("/items/1").await.is("3", "stored");
        site.get_with("/items/1", &[("x-tenant", "a"), ("referer", "b")]).await.is("1", "hit");
    }

    a_chosen_cookie_is_in_the_key_and_the_only_one_seen:
    #[cached(ttl = "30s", public, key_cookies("lang"))],
    thirty_seconds().public().key_cookie("lang"),
    "ttl = '30s'\npublic = true\nkey_cookies = ['lang']",
    |site| {
        site.get_with("/items/1", &[("cookie", "id=ann; lang=de")]).await.is("1", "stored");
        assert_eq!(site.origin.desk().last_headers["cookie"], "lang=de");
        site.get_with("/items/1", &[("cookie", "lang=de; id=bob")]).await.is("1", "hit");
        site.get_with("/items/1", &[("cookie", "lang=fr; id=ann")]).await.is("2", "stored");
    }

    the_query_is_sorted_and_thinned_for_key_and_handler:
    #[cached(ttl = "30s", sort_query, ignore_query("utm_*", "ref"))],
    thirty_seconds().sort_query().ignore_query("utm_*").ignore_query("ref"),
    "ttl = '30s'\nsort_query = true\nignore_query = ['utm_*', 'ref']",
    |site| {
        site.get("/items/1?b=2&utm_source=mail&a=1&ref=x").await.is("1", "stored");
        assert_eq!(site.origin.desk().last_uri, "/items/1?a=1&b=2");
        site.get("/items/1?a=1&b=2").await.is("1", "hit");
        site.get("/items/1?a=1&b=2&reference=x").await.is("2", "stored");
    }

    an_ignored_host_reaches_neither_the_key_nor_the_handler:
    #[cached(ttl = "30s", ignore_host)], thirty_seconds().ignore_host(),
    "ttl = '30s'\nignore_host = true",
    |site| {
        site.get_with("http://10.0.0.1/items/1?a", &[("host", "10.0.0.1")]).await.is("1", "stored");
        assert_eq!(site.origin.desk().last_uri, "/items/1?a");
        assert!(!site.origin.desk().last_headers.contains_key("host"));
        site.get_with("/items/1?a", &[("host", "10.0.0.2:3000")]).await.is("1", "hit");
        site.cache.invalidate_uri(&"/items/1?a".parse().unwrap()).await;
        site.get("https://shop.test/items/1?a").await.is("2", "stored");
    }

    tags_go_out_in_both_headers_as_text_and_as_keys_that_never_change:
    #[cached(ttl = "30s", tags("item:{id}", "a b", "c,d"), send_surrogate_key, send_cache_tag)],
    thirty_seconds().tag_template("item:{id}").tag("a b").tag("c,d").send_cache_tag().send_surrogate_key(),
    "ttl = '30s'\ntags = ['item:{id}', 'a b', 'c,d']\nsend_surrogate_key = true\nsend_cache_tag = true",
    |site| {
        site.origin.desk().headers = vec![("surrogate-key", "own")];
        let keys = "000000000000 0d4f3179541f 160c4fd5fc77 5ac1743663e5 9928d75af22e \
                    a05bda2cf4a1 ac713e4d0165 e8ab73ccf0e0";
        for how in ["stored", "hit"] {
            let reply = site.get("/items/1").await;
            assert_eq!(reply.is("1", how).header("surrogate-key"), format!("c,d item:1 own {keys}"));
            assert_eq!(reply.header("cache-tag"), format!("item:1 own {keys}").replace(' ', ","));
        }
    }

    tags_take_decoded_path_and_query_parameters:
    #[cached(ttl = "30s", tags("items", "item:{id}", "lang:{lang?}"))],
    thirty_seconds().tag("items").tag_template("item:{id}").tag_template("lang:{lang?}"),
    "ttl = '30s'\ntags = ['items', 'item:{id}', 'lang:{lang?}']",
    |site| {
        let uris = ["/items/caf%C3%A9+?id=2", "/items/2?lang=de+CH"];
        let mut bodies = Vec::new();
        for tag in ["none", "item:café+", "item:2", "lang:de CH", "items"] {
            site.cache.invalidate_tag(tag).await;
            bodies.push(site.get(uris[0]).await.body + &site.get(uris[1]).await.body);
        }
        assert_eq!(bodies, ["12", "32", "34", "35", "67"]);
    }

    a_scope_keeps_two_routers_apart:
    #[cached(ttl = "30s", scope = "a")], thirty_seconds().scope("a"), "ttl = '30s'\nscope = 'a'",
    |site| {
        site.get("/items/1").await;
        for (scope, body) in [("a", "1"), ("", "other")] {
            let layer = site.cache.layer(thirty_seconds().scope(scope));
            let other = axum::Router::new().fallback("other").layer(layer);
            assert_eq!(crate::client::get(&other, "/items/1").await.body, body);
        }
    }

    a_named_route_has_its_own_limit:
    #[cached(ttl = "30s", name = "reports", origin_limit = 1)],
    thirty_seconds().name("reports").origin_limit(NonZeroUsize::MIN),
    "ttl = '30s'\nname = 'reports'\norigin_limit = 1",
    |site| {
        site.origin.desk().delay = seconds(1);
        let start = Instant::now();
        join(site.get("/items/1"), site.get("/items/2")).await;
        assert_eq!(start.elapsed().as_secs(), 2);
        assert_eq!(site.cache.stats().route("reports").unwrap().loads(), 2);
    }

    a_route_can_tune_its_breaker:
    #[cached(ttl = "30s", breaker, breaker_window = 2, breaker_cooldown = "1m")],
    thirty_seconds().breaker(true).breaker_window(2).breaker_cooldown(seconds(60)),
    "ttl = '30s'\nbreaker = true\nbreaker_window = 2\nbreaker_cooldown = '1m'",
    |site| {
        site.origin.desk().status = http::StatusCode::INTERNAL_SERVER_ERROR;
        site.get("/items/1").await;
        site.get("/items/2").await;
        assert_eq!(site.get("/items/3").await.headers["retry-after"], "60");
    }

    lifetimes_can_be_advertised:
    #[cached(ttl = "1m 30s", advertise)],
    Policy::ttl(seconds(90)).advertise(),
    "ttl = '1m 30s'\nadvertise = true",
    |site| {
        assert!(site.get("/items/1").await.header("cache-control").contains("max-age=90"));
    }

    a_request_can_be_allowed_to_demand_a_load:
    #[cached(ttl = "30s", request_directives)],
    thirty_seconds().request_directives(),
    "ttl = '30s'\nrequest_directives = true",
    |site| {
        site.get("/items/1").await;
        wait(2).await;
        site.get_with("/items/1", &[("cache-control", "no-cache")]).await.is("2", "fwd=request");
    }

    a_route_can_start_in_shadow_mode:
    #[cached(ttl = "30s", mode = "shadow")],
    thirty_seconds().mode(Mode::Shadow),
    "ttl = '30s'\nmode = 'shadow'",
    |site| {
        site.get("/items/1").await.is("1", "");
        site.get("/items/1").await.is("2", "");
        site.cache.set_route_mode("/items/{id}", Mode::On);
        site.get("/items/1").await.is("3", "stored");
    }

    a_route_can_verify_its_hits:
    #[cached(ttl = "30s", verify = 1, compare_ignoring("at"))],
    thirty_seconds().verify(1.0).compare_ignoring("at"),
    "ttl = '30s'\nverify = 1\ncompare_ignoring = ['at']",
    |site| {
        site.get("/items/1").await;
        site.get("/items/1").await.is("1", "hit");
        wait(5).await;
        assert_eq!(site.cache.stats().route("/items/{id}").unwrap().verification().compared(), 1);
    }

    a_matching_etag_gets_304:
    #[cached(ttl = "30s")], thirty_seconds(), r#"ttl = "30s""#,
    |site| {
        let tag = site.get("/items/1").await.header("etag");
        assert_eq!(site.get_with("/items/1", &[("if-none-match", &tag)]).await.status, 304);
    }

    a_response_that_sets_a_cookie_is_not_shared:
    #[cached(ttl = "30s", public)], thirty_seconds().public(), "ttl = '30s'\npublic = true",
    |site| {
        site.origin.desk().headers = vec![("set-cookie", "id=ann")];
        site.get("/items/1").await.is("1", "set-cookie");
        site.get("/items/1").await.is("2", "set-cookie");
    }
}
