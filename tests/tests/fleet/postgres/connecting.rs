//! Options of a connection, and servers that end or restrict it.

use std::process::Command;
use std::sync::Mutex;

use cache_layer_tests::Logs;

use super::*;

const CHANGE: &str = "UPDATE products SET price = price + 1 WHERE id = 1";

/// Returns the URL of a role with a SCRAM password.
fn with_password(postgres: &Postgres) -> String {
    postgres.query("SET password_encryption = 'scram-sha-256'; CREATE ROLE shop LOGIN REPLICATION PASSWORD 'one'");
    postgres.url().replace("postgres@", "shop:one@")
}

async fn assert_follows(postgres: &Postgres, url: &str) {
    let node = Node::alone(|cache| following(cache, url)).await;
    assert_eq!(
        node.purged_by(&postgres.url(), CHANGE, &["product:1"]).await,
        ["product:1"],
        "{url}"
    );
    node.cache.shutdown().await;
}

#[tokio::test]
async fn a_revoked_certificate_and_a_forbidden_login_are_refused() {
    let (mut postgres, cache) = (database(), Cache::builder().build().unwrap());
    let (url, root) = (with_password(&postgres), postgres.require_tls());
    let verified = format!("{url}?sslmode=verify-full&sslrootcert={}", root.display());
    for (url, fault) in [
        (format!("{verified}&sslcrl={}", root.with_extension("crl").display()), "Revoked"),
        (format!("{verified}&require_auth=md5"), "`scram-sha-256`, which `require_auth` forbids"),
        (format!("{verified}&require_auth=!scram-sha-256"), "which `require_auth` forbids"),
        (format!("{}?require_auth=scram-sha-256", postgres.url()), "`none`, which `require_auth`"),
    ] {
        let error = refusal(following(&cache, &url)).await;
        assert!(error.contains(fault), "{error}");
    }
    let text = std::fs::read_to_string(root).unwrap().replace('+', "%2B").replace('\n', "%0A");
    let options = "require_auth=scram-sha-256&ssl_min_protocol_version=TLSv1.3&hostaddr=127.0.0.1";
    let elsewhere = url.replace("127.0.0.1", "db.invalid");
    assert_follows(
        &postgres,
        &format!("{elsewhere}?sslmode=verify-ca&sslrootcert={text}&{options}"),
    )
    .await;
}

/// The environment belongs to the process, so the test runs itself again in one that has the variable.
#[tokio::test]
async fn channel_binding_is_required_by_its_variable_too() {
    if let Ok(url) = std::env::var("FOLLOWED_URL") {
        let error = refusal(following(&Cache::builder().build().unwrap(), &url)).await;
        return assert!(error.contains("`channel_binding=require` needs TLS"), "{error}");
    }
    let postgres = database();
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.arg("channel_binding_is_required_by_its_variable_too");
    let output =
        again.env("FOLLOWED_URL", postgres.url()).env("PGCHANNELBINDING", "require").output();
    let said = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}

#[tokio::test]
async fn prefer_and_allow_reach_a_server_that_wants_the_other_way_or_has_an_old_certificate() {
    let mut postgres = database();
    let url = with_password(&postgres);
    postgres.require_tls();
    assert_follows(&postgres, &format!("{url}?sslmode=allow")).await;

    // Only TLS is admitted, so there is no falling back.
    postgres.query("ALTER SYSTEM SET ssl_cert_file = 'v1.crt'");
    postgres.restart();
    for options in ["", "?sslmode=require&channel_binding=require&ssl_max_protocol_version=TLSv1.2"]
    {
        assert_follows(&postgres, &format!("{url}{options}")).await;
    }

    postgres.write("pg_hba.conf", b"host all postgres all trust\nhostnossl all all all md5\n");
    postgres.restart();
    assert_follows(&postgres, &url).await;
}

#[tokio::test]
async fn a_rotated_password_is_asked_for_at_each_connection() {
    let mut postgres = database();
    let url = with_password(&postgres).replace(":one", "");
    postgres.require_tls();
    let password = Arc::new(Mutex::new("one"));
    let current = password.clone();
    let provider = move |host: String| {
        assert_eq!(host, "127.0.0.1");
        std::future::ready(Ok::<_, Infallible>(current.lock().unwrap().to_string()))
    };
    let node = Node::alone(|cache| following(cache, &url).password_provider(provider)).await;
    postgres.query("ALTER ROLE shop PASSWORD 'two'");
    *password.lock().unwrap() = "two";
    postgres.restart();
    assert_eq!(node.purged_by(&postgres.url(), CHANGE, &["product:1"]).await, ["product:1"]);
}

#[tokio::test]
async fn connections_that_are_ended_while_idle_do_not_break_the_stream() {
    let (postgres, logs) = (database(), Logs::capture());
    let (url, tags) = (&postgres.url(), &["product:1", "product:2"]);
    postgres.query("CREATE ROLE shop LOGIN REPLICATION");
    // The setting came with version 14.
    if postgres.version() > 13 {
        postgres.query("ALTER ROLE shop SET idle_session_timeout = '300ms'");
    }
    let node = Node::alone(|cache| following(cache, &url.replace("postgres@", "shop@"))).await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert_eq!(node.purged_by(url, CHANGE, tags).await, tags[..1]);

    let idle = "FROM pg_stat_activity WHERE usename = 'shop' AND backend_type = 'client backend'";
    postgres.query(&format!("SELECT pg_terminate_backend(pid) {idle}"));
    assert_eq!(node.purged_by(url, CHANGE, tags).await, tags[..1]);
    assert_eq!(logs.count("WARN"), 0);
}
