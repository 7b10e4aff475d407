//! The key has no scheme, so a redirect from HTTP to HTTPS must not reach the request that follows it.

use axum::response::Response;
use cache_layer::Policy;
use http::Version;
use tower::ServiceExt;

use crate::shop::{Call, Shop, exact, reply, request, secs};

const INSECURE: &str = "GET /top\nx-forwarded-proto: http";
const SECURE: &str = "GET /top\nx-forwarded-proto: https";

/// Redirects to the request's `to` header, or else to `/top`, unless it came by HTTPS.
fn insist_on_https(call: Call) -> Response {
    let signs =
        [call.header("x-forwarded-proto"), call.header("forwarded"), call.request.uri.to_string()];
    if signs.iter().any(|sign| sign.contains("https")) {
        return reply(200, "cache-control: max-age=60", call.version());
    }
    let to =
        call.request.headers.get("to").map_or("https://shop.test/top", |to| to.to_str().unwrap());
    reply(308, &format!("cache-control: max-age=60\nlocation: {to}"), "")
}

#[tokio::test(start_paused = true)]
async fn a_redirect_to_https_does_not_loop_behind_a_proxy() {
    let cases = [
        "/top\nx-forwarded-proto: SCHEME",
        "/top\nforwarded: proto=SCHEME",
        "/top\nforwarded: proto=SCHEME\nhost: backend:3000",
        "/top\nforwarded: proto=SCHEME\nto: HTTPS://Shop.Test:443/top#menu",
        "/item/café?a[]=1%\nforwarded: proto=SCHEME\nto: https://shop.test/item/caf%C3%A9?a[]=1%",
    ];
    for (case, policy) in
        cases.into_iter().flat_map(|case| [(case, exact(60).public()), (case, Policy::http())])
    {
        let shop = Shop::slow(policy, insist_on_https);
        let ask = async |scheme| shop.ask(&format!("GET {}", case.replace("SCHEME", scheme))).await;
        let redirect = ask("http").await;
        assert!(
            redirect.status == 308 && redirect.cache_status().ends_with("self-redirect"),
            "{case}"
        );
        assert!(ask("https").await.is(200, "v2") && ask("https").await.is(200, "v2"), "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_to_https_does_not_loop_over_http_2() {
    let shop = Shop::slow(exact(60), insist_on_https);
    for (scheme, status) in [("http", 308), ("https", 200)] {
        let mut request = request(&format!("GET {scheme}://shop.test/top"));
        *request.version_mut() = Version::HTTP_2;
        assert_eq!(shop.app.clone().oneshot(request).await.unwrap().status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_do_not_get_the_redirect_and_still_share_a_load() {
    let shop = Shop::slow(exact(60), insist_on_https);
    let first = shop.begin(INSECURE).await;
    assert!(shop.herd(50, |_| SECURE.into()).await.iter().all(|answer| answer.is(200, "v2")));
    assert_eq!((first.await.unwrap().status, shop.calls()), (308, 2));
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_is_redirected_leaves_the_page() {
    let shop = Shop::slow(exact(10).stale_while_revalidate(secs(60)), insist_on_https);
    shop.ask(SECURE).await;
    tokio::time::sleep(secs(11)).await;
    shop.ask(INSECURE).await;
    tokio::time::sleep(secs(1)).await;
    assert_eq!(shop.calls(), 2);
    assert!(shop.ask(SECURE).await.is(200, "v1"));
}

#[tokio::test(start_paused = true)]
async fn a_redirect_to_another_url_is_stored() {
    for to in ["/top/", "?page=1", "https://shop.test/new", "https://www.shop.test/top"] {
        let (shop, head) =
            (Shop::slow(exact(60).public(), insist_on_https), format!("GET /top\nto: {to}"));
        assert_eq!([shop.ask(&head).await.status, shop.ask(&head).await.status], [308; 2]);
        assert_eq!(shop.calls(), 1, "{to}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_much_asked_for_redirect_still_does_not_reach_a_request_that_it_would_loop() {
    let shop = Shop::slow(exact(60).public(), insist_on_https);
    for _ in 0..600 {
        assert_eq!(shop.ask("GET /top\nhost: backend:3000").await.status, 308);
    }
    assert_eq!(shop.calls(), 1);
    assert_eq!(shop.ask(&format!("{SECURE}\nhost: backend:3000")).await.status, 200);
}
