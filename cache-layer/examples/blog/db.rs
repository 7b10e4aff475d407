//! The blog's queries. Nothing here knows of caching.

use serde::{Deserialize, Serialize};
use sqlx::{PgPool, Result};

#[derive(Clone, Copy, Hash, PartialEq, Serialize, Deserialize)]
pub struct Reader(pub i64);

#[derive(Serialize)]
pub struct Headline {
    id: i64,
    title: String,
    author: String,
}

#[derive(Serialize)]
pub struct Post {
    title: String,
    body: String,
    author: String,
    comments: Vec<Comment>,
}

#[derive(Serialize)]
struct Comment {
    author: String,
    body: String,
}

#[derive(Deserialize)]
pub struct Draft {
    title: String,
    body: String,
}

pub async fn reader(pool: &PgPool, token_hash: &str) -> Result<Option<Reader>> {
    let query = sqlx::query_scalar("SELECT id FROM users WHERE token_hash = $1").bind(token_hash);
    Ok(query.fetch_optional(pool).await?.map(Reader))
}

pub async fn latest(pool: &PgPool) -> Result<Vec<Headline>> {
    let sql = "SELECT posts.id, title, name FROM posts JOIN users ON users.id = author_id
        ORDER BY posts.id DESC LIMIT 20";
    sqlx::query_as(sql).fetch_all(pool).await.map(headlines)
}

pub async fn feed(pool: &PgPool, reader: Reader) -> Result<Vec<Headline>> {
    let sql = "SELECT posts.id, title, name
        FROM follows JOIN posts USING (author_id) JOIN users ON users.id = author_id
        WHERE reader_id = $1 ORDER BY posts.id DESC LIMIT 20";
    sqlx::query_as(sql).bind(reader.0).fetch_all(pool).await.map(headlines)
}

fn headlines(rows: Vec<(i64, String, String)>) -> Vec<Headline> {
    rows.into_iter().map(|(id, title, author)| Headline { id, title, author }).collect()
}

pub async fn post(pool: &PgPool, id: i64) -> Result<Post> {
    let sql = "SELECT title, body, name FROM posts JOIN users ON users.id = author_id
        WHERE posts.id = $1";
    let (title, body, author) = sqlx::query_as(sql).bind(id).fetch_one(pool).await?;
    let sql = "SELECT name, body FROM comments JOIN users ON users.id = author_id
        WHERE post_id = $1 ORDER BY comments.id DESC LIMIT 20";
    let rows = sqlx::query_as(sql).bind(id).fetch_all(pool).await?;
    let comments = rows.into_iter().map(|(author, body)| Comment { author, body }).collect();
    Ok(Post { title, body, author, comments })
}

pub async fn publish(pool: &PgPool, author: Reader, draft: &Draft) -> Result<i64> {
    let sql = "INSERT INTO posts (author_id, title, body) VALUES ($1, $2, $3) RETURNING id";
    sqlx::query_scalar(sql)
        .bind(author.0)
        .bind(&draft.title)
        .bind(&draft.body)
        .fetch_one(pool)
        .await
}

pub async fn comment(pool: &PgPool, author: Reader, post: i64, body: &str) -> Result<()> {
    let sql = "INSERT INTO comments (post_id, author_id, body) VALUES ($1, $2, $3)";
    sqlx::query(sql).bind(post).bind(author.0).bind(body).execute(pool).await.map(drop)
}

pub async fn follow(pool: &PgPool, reader: Reader, author: i64) -> Result<()> {
    let sql = "INSERT INTO follows VALUES ($1, $2) ON CONFLICT DO NOTHING";
    sqlx::query(sql).bind(reader.0).bind(author).execute(pool).await.map(drop)
}
