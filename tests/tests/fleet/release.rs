//! What earlier releases stored keeps its key, and is held to today's rules.

use cache_layer::Policy;
use cache_layer_tests::Redis;
use http::StatusCode;

use crate::rig::{HOUR, Node, Origin, policy, settings};

fn node(redis: &Redis, policy: Policy, origin: &Origin) -> Node {
    Node::new(settings(&redis.url()).namespace("shop").version(""), policy, origin)
}

#[tokio::test]
async fn one_user_and_one_scope_have_the_key_that_the_release_gave_them() {
    let redis = Redis::start();
    let policy = Policy::ttl(HOUR).scope("a").per_user(|_| Some("ann"));
    node(&redis, policy, &Origin::default()).get("/top").await;
    assert_eq!(redis.keys("*:entry"), ["shop:1::{03b5a672663fe29c16730be5f2f3542a}:entry"]);
}

#[tokio::test]
async fn a_stored_redirect_is_not_served_to_the_url_that_it_leads_to() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let nodes = [(); 2].map(|()| node(&redis, policy(), &origin));
    for (path, reader) in [("/memory", &nodes[0]), ("/redis", &nodes[1])] {
        origin.set_status(StatusCode::PERMANENT_REDIRECT);
        origin.set_header("location", &format!("https://public.example{path}"));
        nodes[0].send(path, &[]).await.unwrap();
        assert!(nodes[0].send(path, &[]).await.unwrap().is_hit());
        origin.set_status(StatusCode::OK);
        let answer = reader.send(path, &[("x-forwarded-host", "public.example")]).await.unwrap();
        assert_eq!(answer.status, StatusCode::OK, "{path}");
    }
}
