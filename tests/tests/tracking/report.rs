//! Tracking shows its work, and checks tags that were written by hand.

use cache_layer::{Access, Cache, Policy};
use cache_layer_tests::{Browser, Logs};

use crate::rig::{BLOG, HOUR, Site, rows};

#[tokio::test]
async fn the_report_names_keys_columns_reasons_and_the_table_that_purges_most() {
    let site = Site::start(&[BLOG]).await;
    let query = "SELECT title, (SELECT max(bio) FROM users) FROM posts WHERE author = 1";
    let viewed = "UPDATE posts SET views = views + 1";
    site.check(query, &[], &[viewed, "UPDATE users SET bio = 'hi'", viewed]).await;

    let report = site.report();
    let [posts, users] = &report.tables[..] else { panic!("{report:?}") };
    assert_eq!((&*posts.table, posts.reloads, posts.probes, users.reloads), ("posts", 2, 4, 1));
    assert_eq!(
        (&posts.keys[..], posts.columns.join(" ")),
        (&["author".into()][..], "author title".into())
    );
    assert!(posts.widened.is_empty() && users.widened[0].starts_with("No equality"));
    let advice = posts.advice.as_ref().unwrap();
    assert!(advice.contains("spared 4 probes") && advice.contains("2 of 4 columns"), "{advice}");
}

#[tokio::test]
async fn a_load_is_told_when_its_entry_has_no_tag_of_a_table_that_it_read() {
    let by_hand = |cache: &Cache, url: &str| {
        cache.follow_postgres(url).table("posts", ["post:{id}"]).table("users", ["user:{id}"])
    };
    let (logs, site) = (Logs::capture(), Site::start_with(&[BLOG], by_hand).await);
    let query = "SELECT title, name FROM posts JOIN users ON users.id = author WHERE posts.id = 1";
    for key in ["first", "second"] {
        let policy = Policy::ttl(HOUR).name("test").tag("post:1");
        site.get_with(key, policy, async move |pool| rows(&pool, query).await).await;
    }
    assert_eq!(logs.count("read `users`, and no tag of that table is on its entry"), 1);
    assert_eq!(logs.count("`posts`"), 0);
    let untagged = site.report().tables.into_iter().map(|it| (it.table, it.untagged));
    assert_eq!(Vec::from_iter(untagged), [("users".into(), 2), ("posts".into(), 0)]);
}

#[tokio::test]
async fn the_admin_page_shows_the_report_with_names_as_text() {
    let site = Site::start(&[BLOG, r#"CREATE TABLE "<img>" (n int)"#]).await;
    site.read(r#"SELECT title, (TABLE "<img>") FROM posts WHERE author = 1"#).await;
    site.read("SELECT bio FROM users").await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let admin = site.cache.admin(Access::unprotected()).into_router();
    tokio::spawn(axum::serve(listener, admin).into_future());
    let look = move || {
        let mut browser = Browser::start();
        browser.open(&url);
        browser.expect("#tracked", "author, title");
        browser.expect("#tracked", "(any row)");
        browser.expect("#tracked-remarks", "test, users: No equality");
        browser.expect("#tracked-remarks", r#"The publication lacks "<img>""#);
        assert_eq!(browser.query("#tracked-card", "hidden"), false);
        assert!(browser.query("img", "tagName").is_null());
    };
    tokio::task::spawn_blocking(look).await.unwrap();
}

#[tokio::test]
async fn a_mismatch_names_the_table_that_changed() {
    let by_hand = |cache: &Cache, url: &str| {
        cache.follow_postgres(url).table("posts", ["post:{id}"]).table("users", ["usr:{id}"])
    };
    let site = Site::start_with(&[BLOG], by_hand).await;
    let query = "SELECT title, name FROM posts JOIN users ON users.id = author WHERE posts.id = 1";
    let policy = Policy::ttl(HOUR).name("test").tag("post:1").tag("user:1").verify(1.0);
    let read = || site.get_with("post", policy.clone(), async move |pool| rows(&pool, query).await);
    read().await;
    site.write("UPDATE users SET name = 'amy' WHERE id = 1").await;
    cache_layer_tests::eventually("it is found", async || read().await.0.contains("amy")).await;
    let said = site.cache.mismatches()[0].to_string();
    assert!(said.contains("there was a write to `users`.") && !said.contains("`posts`"), "{said}");
}
