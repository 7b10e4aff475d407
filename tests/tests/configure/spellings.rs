//! A purge reaches a response however its id was spelt, and a template cannot be misspelt unnoticed.

use axum::{Router, routing};
use cache_layer::{Cache, Policies, Policy};
use cache_layer_tests::Logs;

use crate::client::{cache, get, seconds};
use crate::origin::{Origin, page};

const UUID: &str = "0b9e7c52-6f1d-4c8a-9d3e-5a7b1c2d3e4f";

fn rows(cache: &Cache, tag: impl FnOnce(Policy) -> Policy) -> Router {
    let layer = cache.layer(tag(Policy::ttl(seconds(3600))));
    let routes = Router::new().route("/rows", routing::get(page));
    routes.route("/rows/{id}", routing::get(page)).layer(layer).with_state(Origin::default())
}

#[tokio::test(start_paused = true)]
async fn an_id_is_purged_in_any_spelling() {
    let (upper, bare) = (UUID.to_uppercase(), UUID.replace('-', ""));
    let numbers = [("007", "7"), ("%2B7", "7"), ("7", "007"), ("07", "007")];
    let others = [(&*upper, UUID), (&bare, UUID), (UUID, &upper), ("Ada", "Ada"), ("Ada", "ada")];
    for (in_url, in_purge) in numbers.into_iter().chain(others) {
        let cache = cache();
        let app = rows(&cache, |policy| policy.tag_template("row:{id}"));
        for (index, uri) in
            [format!("/rows/{in_url}"), format!("/rows?id={in_url}")].iter().enumerate()
        {
            get(&app, uri).await;
            cache.invalidate_tag("row:70").await;
            get(&app, uri).await.is(&(2 * index + 1).to_string(), "hit");
            cache.invalidate_tag(format!("row:{in_purge}")).await;
            get(&app, uri).await.is(&(2 * index + 2).to_string(), "stored");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeated_query_parameter_gives_a_tag_for_each_value() {
    let cache = cache();
    let app = rows(&cache, |policy| policy.tag_template("row:{id}"));
    get(&app, "/rows?id=1&id=2").await;
    for (tag, body) in [("row:1", "2"), ("row:2", "3")] {
        cache.invalidate_tag(tag).await;
        get(&app, "/rows?id=1&id=2").await.is(body, "stored");
    }
}

#[tokio::test(start_paused = true)]
async fn no_client_can_make_a_misspelt_template_store() {
    let logs = Logs::capture();
    let app = rows(&cache(), |policy| policy.tag_template("row:{idd}"));
    for (uri, call) in
        ["/rows/7", "/rows/7?idd=1", "/rows/7?idd=1", "/rows/7", "/rows/7"].iter().zip(1..)
    {
        assert_eq!(get(&app, uri).await.body, call.to_string());
    }
    assert_eq!([logs.count("ERROR"), logs.count("no parameter `idd`")], [1, 1]);
}

#[test]
fn a_file_with_a_misspelt_template_is_refused() {
    let parse =
        |tag| format!("[\"/rows/{{id}}\"]\nttl = \"1h\"\ntags = [{tag}]").parse::<Policies>();
    let error = parse(r#""row:{idd}""#).unwrap_err().to_string();
    assert!(error.contains("line 1") && error.contains("`idd`"), "{error}");
    parse(r#""row:{id}", "lang:{lang}""#).unwrap();
    parse(r#""lang:{lang?}""#).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_plain_tag_is_never_filled() {
    let (logs, cache) = (Logs::capture(), cache());
    let app = rows(&cache, |policy| policy.tag("row:{id}"));
    for call in ["1", "2"] {
        assert_eq!(get(&app, "/rows/7").await.body, call);
    }
    assert_eq!(logs.count("use `.tag_template(..)`"), 1);

    get(&app, "/rows").await.is("3", "stored");
    cache.invalidate_tag("row:{id}").await;
    get(&app, "/rows").await.is("4", "stored");
}
