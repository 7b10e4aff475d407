//! The table of routes: how it is read, what is refused, and which requests it matches.

use std::convert::Infallible;

use axum::body::Body;
use axum::{Router, routing};
use cache_layer::{Cache, Policies, Policy};
use http::{Request, Response};
use tower::{Layer, ServiceExt};

use crate::client::{cache, get, get_with, put, wait};
use crate::origin::{Origin, page};

fn serve(text: &str) -> (Router, Cache, Origin) {
    let (cache, origin) = (cache(), Origin::default());
    let app = Router::new().fallback(page).layer(cache.layer_from(text.parse().unwrap()));
    (app.with_state(origin.clone()), cache, origin)
}

#[tokio::test(start_paused = true)]
async fn files_read_alike_however_they_were_saved() {
    let texts = [
        "[\"/a\"]\nttl = \"300s\"\n",
        "[\"/a\"]\r\nttl = \"300 s\"\r\n",
        "\u{feff}[\"/a\"]\r\nttl = \"5min\"",
        "# größe\n\n\t['/a']  \n\tttl='5m' # five\n\n",
        "\"/a\" = { ttl = \" 5 minutes \" }",
        "\"/a\".ttl = \"4m 60s\"",
    ];
    for text in texts {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let layer = cache().layer_from(Policies::from_file(&file).unwrap());
        get(&Router::new().fallback("a").layer(layer), "/a").await.is("a", "ttl=300");
    }
}

#[test]
fn a_fault_is_told_with_its_line_and_cause() {
    let many = format!("['{}']\nttl = '1s'", "/{a}".repeat(30));
    let cases = [
        ("['/b']\nttl = '1s'\nstail = '5m'", 5, "`stail`: unknown setting, expected one of `ttl`"),
        ("['/b']\nttl = '30 parsecs'", 4, r#""30 parsecs" is refused: `ttl` must be a duration"#),
        ("['/b']\nttl = '30'", 4, "with its unit"),
        ("['/b']\nttl = '-5s'", 4, "must be a duration"),
        ("['/b']\nttl = '5M'", 4, "write `m` for minutes"),
        ("['/b']\nttl = 30", 4, r#"a duration with its unit, in quotes, such as "30s""#),
        ("['/b']\nttl = 30s", 4, "quoted"),
        ("['/b']\nttl = '1s'\ntags = [\n'a',\n'b:{id',\n]", 7, "a `{` is never closed"),
        ("['/b']\nttl = '1s'\ntags = 'a'", 5, "must be a list"),
        (
            "['/b']\nttl = '1s'\nkey_headers = ['x y']",
            5,
            r#""x y" is refused: `key_headers` must be a list of names"#,
        ),
        ("['/b']\nttl = '1s'\norigin_limit = 0", 5, "at least 1"),
        ("['/b']\nttl = '1s'\nbreaker_window = 1", 5, "from 2 to 10,000"),
        ("['/b']\nttl = '1s'\nbreaker_cooldown = '0s'", 5, "above zero"),
        ("['/b']\nttl = '1s'\npublic = 'yes'", 5, "must be true or false"),
        ("['/b']\nexclude = ''", 4, "`exclude` must be true or false"),
        ("['/b']\nttl = '1s'\ncheck_purges = []", 5, "`check_purges` must be true or false"),
        ("['/b']\nstale = '1s'", 3, "exactly one of `ttl`, `http` and `pinned`"),
        ("['/b']\nttl = '1s'\nhttp = true", 3, "exactly one of"),
        (
            "['/b']\nhttp = true\npublic = true\nclient_cache = true",
            3,
            "both `public` and `client_cache`",
        ),
        (
            "['/b']\nhttp = true\nclient_cache = true\nrefresh_ahead = 'auto'",
            3,
            "cannot refresh ahead",
        ),
        ("['/a/{a}']\nttl = '1s'", 3, r#"in "/a/{a}", the pattern conflicts with "/a/{id}""#),
        ("['/a/{id}']\nttl = '1s'", 3, "duplicate"),
        ("['b']\nttl = '1s'", 3, "begins with `/`"),
        ("['/b/:id']\nttl = '1s'", 3, "write `{name}`"),
        ("['/b/*']\nttl = '1s'", 3, "`{*name}` for the rest"),
        ("['/b?page=1']\nttl = '1s'", 3, "without a query"),
        ("['/b/{id']\nttl = '1s'", 3, "a parameter is written `{name}`"),
        ("['/b/{*rest}/c']\nttl = '1s'", 3, "only allowed at the end"),
        (&many, 3, "too many parameters"),
    ];
    for (text, line, cause) in cases {
        let text = format!("['/a/{{id}}']\nttl = '1s'\n{text}");
        for text in [format!("\u{feff}{}", text.replace('\n', "\r\n")), text] {
            let error = text.parse::<Policies>().unwrap_err().to_string();
            let is_told = error.starts_with(&format!("line {line}: ")) && error.contains(cause);
            assert!(is_told, "{text}\n{error}");
        }
    }
}

#[test]
fn an_error_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("policies.toml");
    let error = || {
        let error = Policies::from_file(&path).unwrap_err().to_string();
        error.strip_prefix(path.to_str().unwrap()).unwrap().to_owned()
    };
    assert!(error().contains("os error 2"));
    std::fs::write(&path, "ttl = '30s'").unwrap();
    assert!(error().starts_with(", line 1: "), "{}", error());
    assert!(error().contains("expected a table of settings"), "{}", error());
    // What a failed copy leaves must not quietly turn the cache off.
    std::fs::write(&path, "").unwrap();
    assert!(error().starts_with(": there is no route"), "{}", error());
}

#[test]
fn no_pattern_makes_the_reader_panic() {
    let mut random = fastrand::Rng::with_seed(4);
    let pieces = ["/", "/", "{", "}", "{a}", "{b}", "{*c}", "*", "a", "é", "{{", "}}"];
    let mut pattern = || {
        let length = random.usize(..6);
        String::from_iter((0..length).map(|_| pieces[random.usize(..pieces.len())]))
    };
    let accepted = (0..5_000).filter(|_| {
        let text = format!("'/{}'.http = true\n'/{}'.http = true", pattern(), pattern());
        text.parse::<Policies>().is_ok()
    });
    assert!((100..4_900).contains(&accepted.count()));
}

#[tokio::test(start_paused = true)]
async fn a_policy_reads_from_any_format_and_serves_for_values() {
    let policy: Policy = serde_json::from_str(r#"{"ttl": "30s", "tags": ["prices"]}"#).unwrap();
    let cache = cache();
    let load =
        |price| cache.get_or_load("price", &policy, move || async move { Ok::<u8, ()>(price) });
    assert_eq!((load(1).await.unwrap(), load(2).await.unwrap()), (1, 1));
    cache.invalidate_tag("prices").await;
    assert_eq!(load(3).await.unwrap(), 3);
    wait(31).await;
    assert_eq!(load(4).await.unwrap(), 4);

    for (text, cause) in [
        (r#"{"ttl": "30s", "colour": "red"}"#, "`colour`: unknown setting"),
        (r#"{"ttl": "30s", "exclude": true}"#, "only in a table of routes"),
        (r#"{"ttl": "30s", "tags": ["{}"]}"#, "needs the name"),
        (r#"{"ttl": "30s", "client_cache": true, "refresh_ahead": "1s"}"#, "cannot refresh ahead"),
    ] {
        let error = serde_json::from_str::<Policy>(text).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_pattern_wins_and_names_the_route() {
    let (app, cache, _) =
        serve("'/{*rest}'.ttl = '1s'\n'/users/{id}'.ttl = '2s'\n'/users/all'.ttl = '3s'");
    get(&app, "/users/7/posts").await.is("1", "ttl=1");
    get(&app, "/users/7").await.is("2", "ttl=2");
    get(&app, "/users/all").await.is("3", "ttl=3");
    for pattern in ["/{*rest}", "/users/{id}", "/users/all"] {
        assert_eq!(cache.stats().route(pattern).unwrap().requests(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn excluded_and_unmatched_requests_pass_through_untouched() {
    let (app, cache, origin) = serve(
        "['/users/{id}']\nttl = '30s'\npublic = true\n['/users/me']\nttl = '30s'\nexclude = true",
    );
    for uri in ["/users/me", "/users/me", "/orders", "/orders", "/users/7/"] {
        let calls = origin.calls();
        let reply = get_with(&app, uri, &[("cookie", "id=ann")]).await;
        assert_eq!(reply.body, (calls + 1).to_string());
        assert_eq!(reply.header("cache-status") + &reply.header("etag"), "");
        assert_eq!(origin.desk().last_headers["cookie"], "id=ann");
    }
    assert!(cache.stats().routes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_write_to_a_matched_path_purges_it() {
    let (app, ..) = serve("'/users/{id}'.ttl = '30s'");
    get(&app, "/users/7").await;
    put(&app, "/users/7", "").await.is("2", "fwd=method");
    get(&app, "/users/7").await.is("3", "stored");
}

#[tokio::test(start_paused = true)]
async fn patterns_match_the_whole_path_under_nest_with_their_own_parameter_names() {
    let cache = cache();
    let policies = "'/api/users/{user}' = { ttl = '30s', tags = ['user:{user}'] }".parse().unwrap();
    let users =
        Router::new().route("/users/{id}", routing::get(page)).layer(cache.layer_from(policies));
    let app = Router::new().nest("/api", users).with_state(Origin::default());
    get(&app, "/api/users/7").await;
    get(&app, "/api/users/7").await.is("1", "hit");
    cache.invalidate_tag("user:7").await;
    get(&app, "/api/users/7").await.is("2", "stored");
}

#[tokio::test(start_paused = true)]
async fn the_table_needs_no_router() {
    let cache = cache();
    let policies = "'/users/{id}' = { ttl = '30s', tags = ['user:{id}'] }".parse().unwrap();
    let inner = tower::service_fn(async |_| Ok::<_, Infallible>(Response::new(Body::empty())));
    let service = cache.layer_from(policies).layer(inner);
    let is_hit = async || {
        let request = Request::get("/users/7").body(Body::empty()).unwrap();
        let response = service.clone().oneshot(request).await.unwrap();
        response.headers()["cache-status"] == "cache-layer; hit"
    };
    assert_eq!((is_hit().await, is_hit().await), (false, true));
    cache.invalidate_tag("user:7").await;
    assert!(!is_hit().await);
}

#[tokio::test(start_paused = true)]
async fn a_parameter_does_not_cover_a_segment_that_has_a_route_of_its_own() {
    let policies = "['/users/{user}']\nttl = '30s'\npublic = true".parse().unwrap();
    let handler = axum::routing::get(async || ());
    let app = axum::Router::new().route("/users/{id}", handler.clone()).route("/users/me", handler);
    let app = app.layer(cache_layer::Cache::builder().build().unwrap().layer_from(policies));
    assert_eq!(get_with(&app, "/users/me", &[]).await.header("cache-status"), "");
    assert!(get_with(&app, "/users/7", &[]).await.header("cache-status").contains("stored"));
}
