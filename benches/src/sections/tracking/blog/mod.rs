//! The blog example over sockets, with every request signed in and 95% of them reads.
//!
//! The clients, the server and the database share the machine.

#[allow(dead_code)]
#[path = "../../../../../cache-layer/examples/blog/main.rs"]
mod example;
mod rivals;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use axum::serve::ListenerExt;
use fastrand::Rng;
use futures_util::future::try_join_all;
use sqlx::PgPool;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::database::Server;
use super::traffic::{Visit, Visitor, measure, popular};
use crate::report::{row, table};

/// These three grow with the scale.
const USERS: i64 = 200;
const POSTS: i64 = 5 * USERS;
const RATE: u32 = 200;

const CONNECTIONS: usize = 64;
const LENGTH: Duration = Duration::from_secs(5);

pub(super) fn run(server: &Server) -> Result<()> {
    let columns = ["Scale", "Cache", "Offered a second", "Served a second", "Reads: p99, ms"];
    let rest = ["Writes: p99, ms", "Database CPU, µs a request", "Failed"];
    table("The blog at 95% reads", &[&columns[..], &rest].concat());
    for scale in [1, 10] {
        let user =
            |id: i64| format!("('User {id}', '{}')", blake3::hash(id.to_string().as_bytes()));
        let users = Vec::from_iter((1..=USERS * scale).map(user)).join(", ");
        let scripts = [
            include_str!("../../../../../cache-layer/examples/blog/schema.sql"),
            "TRUNCATE users RESTART IDENTITY CASCADE",
            &format!("INSERT INTO users (name, token_hash) VALUES {users}"),
            include_str!("seed.sql"),
        ];
        for name in ["None", "moka, by table", "Tracked queries"] {
            server.with_database(&scripts, async |url| {
                let app = match name {
                    "Tracked queries" => example::app(url).await.map_err(Error::from_boxed)?,
                    _ => rivals::app(PgPool::connect(url).await?, name != "None"),
                };
                let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
                let address = listener.local_addr()?;
                let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
                tokio::spawn(axum::serve(listener, app.into_make_service()).into_future());
                let connect = |count| try_join_all((0..count).map(|_| Client::new(address, scale)));

                let keys = if name == "None" { 100 } else { POSTS * scale };
                let warmers = (1..).zip(connect(8).await?);
                try_join_all(warmers.map(|(first, client)| client.warm(first, 8, keys))).await?;
                for offered in [Some(RATE * scale as u32), None] {
                    let it = measure(server, connect(CONNECTIONS).await?, offered, LENGTH).await?;
                    let offered = offered.map_or("No limit".into(), |rate| rate.to_string());
                    let [reads, writes] = [&it.reads, &it.writes].map(|ms| ms.quantile(0.99));
                    let (rate, cpu, failed) = (it.rate, it.database_us_a_request, it.failed);
                    row!(
                        "{scale}",
                        "{name}",
                        "{offered}",
                        "{rate:.0}",
                        "{reads:.1}",
                        "{writes:.1}",
                        "{cpu:.0}",
                        "{failed}"
                    );
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

struct Client {
    stream: BufReader<TcpStream>,
    scale: i64,
}

impl Client {
    async fn new(address: SocketAddr, scale: i64) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream: BufReader::new(stream), scale })
    }

    /// Asks for its share of the posts, and of the feeds.
    async fn warm(mut self, first: i64, step: usize, last: i64) -> Result<()> {
        for id in (first..=last).step_by(step) {
            ensure!(self.send(1, &format!("GET /posts/{id}"), "").await?, "post {id} failed");
            ensure!(
                id > USERS * self.scale || self.send(id, "GET /feed", "").await?,
                "a feed failed"
            );
        }
        Ok(())
    }

    /// Returns whether the status is 200.
    async fn send(&mut self, user: i64, target: &str, body: &str) -> Result<bool> {
        let mut request =
            format!("{target} HTTP/1.1\r\nHost: blog\r\nAuthorization: Bearer {user}\r\n");
        if !body.is_empty() {
            request +=
                &format!("Content-Type: application/json\r\nContent-Length: {}\r\n", body.len());
        }
        self.stream.write_all(format!("{request}\r\n{body}").as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.stream.read_line(&mut head).await? > 0, "the server hung up");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        self.stream
            .read_exact(&mut vec![0; length.context("a body has a length")?.parse()?])
            .await?;
        Ok(head.starts_with("HTTP/1.1 200"))
    }
}

impl Visitor for Client {
    async fn visit(&mut self, rng: &mut Rng) -> Result<Visit> {
        let (user, post) = (rng.i64(1..=USERS * self.scale), popular(rng, POSTS * self.scale));
        let (target, body) = match rng.u16(..1000) {
            0..600 => (format!("GET /posts/{post}"), ""),
            600..850 => ("GET /feed".into(), ""),
            850..950 => ("GET /posts".into(), ""),
            950..990 => (format!("POST /posts/{post}/comments"), "Well said."),
            990..995 => ("POST /posts".into(), r#"{"title": "News", "body": "Some text."}"#),
            _ => (format!("PUT /following/{}", rng.i64(1..=USERS * self.scale)), ""),
        };
        Ok(match self.send(user, &target, body).await? {
            true if target.starts_with("GET") => Visit::Read,
            true => Visit::Write,
            false => Visit::Failed,
        })
    }
}
