//! HTTP/1.1 over real sockets, one request at a time on each.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use axum::http::{HeaderValue, Request, StatusCode, header};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::shop::GATEWAY_TIMEOUT;

/// The shop answers within its gateway timeout. This only keeps a broken one from hanging the run.
const PATIENCE: Duration = GATEWAY_TIMEOUT.saturating_mul(3);

pub struct Answer {
    pub status: StatusCode,
    pub stale: bool,
    pub body: Bytes,
}

/// How one request went.
pub struct Sample {
    pub due: Instant,
    /// Counted from when the request was due, so a late sender cannot hide a slow server.
    pub latency: Duration,
    pub failed: bool,
    pub stale: bool,
}

impl Sample {
    pub fn new(due: Instant, answer: Option<&Answer>) -> Self {
        Self {
            due,
            latency: due.elapsed(),
            failed: answer.is_none_or(|answer| answer.status != StatusCode::OK),
            stale: answer.is_some_and(|answer| answer.stale),
        }
    }
}

pub struct Connection {
    sender: SendRequest<Empty<Bytes>>,
    host: HeaderValue,
    authorization: Option<HeaderValue>,
}

impl Connection {
    pub async fn open(address: SocketAddr) -> anyhow::Result<Self> {
        let stream = timeout(PATIENCE, TcpStream::connect(address))
            .await?
            .with_context(|| format!("cannot connect to the shop at {address}"))?;
        stream.set_nodelay(true)?;
        let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Self { sender, host: address.to_string().try_into()?, authorization: None })
    }

    pub fn authorized(self, authorization: Option<HeaderValue>) -> Self {
        Self { authorization, ..self }
    }

    pub async fn get(&mut self, path: &str) -> anyhow::Result<Answer> {
        let mut request = Request::get(path).header(header::HOST, &self.host);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let exchange = async {
            self.sender.ready().await?;
            let response = self.sender.send_request(request.body(Empty::new())?).await?;
            let (head, body) = response.into_parts();
            let stale = head.headers.get("cache-status").and_then(|value| value.to_str().ok());
            Ok(Answer {
                status: head.status,
                stale: stale.is_some_and(|value| value.contains("detail=stale")),
                body: body.collect().await?.to_bytes(),
            })
        };
        timeout(PATIENCE, exchange).await?
    }
}

/// Sends one request on every connection at the same moment.
pub async fn volley(connections: Vec<Connection>, path: &'static str) -> Vec<Sample> {
    let due = Instant::now();
    let mut requests = JoinSet::new();
    for mut connection in connections {
        requests.spawn(async move { Sample::new(due, connection.get(path).await.ok().as_ref()) });
    }
    requests.join_all().await
}
