//! The network between one node and Redis.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use cache_layer_tests::Redis;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Up,
    Cut,
    /// Up for new connections only.
    Forgetful,
}

/// A TCP relay that a test can break while Redis, and the other nodes, carry on.
pub struct Link {
    port: u16,
    state: watch::Sender<State>,
    delay: watch::Sender<Duration>,
    task: JoinHandle<()>,
}

impl Link {
    pub async fn to(redis: &Redis) -> Self {
        Self::to_port(redis.port()).await
    }

    pub async fn to_port(server: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = watch::Sender::new(State::Up);
        let (states, (delay, delays)) = (state.clone(), watch::channel(Duration::ZERO));
        let task = tokio::spawn(async move {
            while let Ok((node, _)) = listener.accept().await {
                tokio::spawn(relay(node, server, states.subscribe(), delays.clone()));
            }
        });
        Self { port, state, delay, task }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Closes every connection, now and until [`Link::restore`].
    pub async fn cut(&self) {
        self.state.send_replace(State::Cut);
        self.state.closed().await;
    }

    /// Holds each reply back for so long.
    pub fn delay(&self, delay: Duration) {
        self.delay.send_replace(delay);
    }

    pub fn restore(&self) {
        self.state.send_replace(State::Up);
    }

    /// Leaves today's connections open and silent, as a firewall that lost its table does.
    pub async fn forget_connections(&self) {
        self.state.send_replace(State::Forgetful);
        tokio::task::yield_now().await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(
    mut node: TcpStream,
    port: u16,
    mut state: watch::Receiver<State>,
    delay: watch::Receiver<Duration>,
) {
    if *state.borrow_and_update() == State::Cut {
        return;
    }
    let Ok(mut redis) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await else {
        return;
    };
    let _ = (node.set_nodelay(true), redis.set_nodelay(true));
    let ((mut from_node, to_node), (from_redis, mut to_redis)) = (node.split(), redis.split());
    tokio::select! {
        biased;
        _ = state.changed() => {}
        _ = tokio::io::copy(&mut from_node, &mut to_redis) => return,
        _ = copy_late(from_redis, to_node, delay) => return,
    }
    let _ = state.wait_for(|state| *state == State::Cut).await;
}

async fn copy_late(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    delay: watch::Receiver<Duration>,
) -> io::Result<()> {
    let (sender, mut on_the_way) = tokio::sync::mpsc::unbounded_channel();
    let read = async move {
        loop {
            let mut bytes = Vec::with_capacity(16 << 10);
            if from.read_buf(&mut bytes).await? == 0 {
                return io::Result::Ok(());
            }
            let delay = *delay.borrow();
            let _ = sender.send(((!delay.is_zero()).then(|| tokio::time::sleep(delay)), bytes));
        }
    };
    let write = async move {
        while let Some((arrival, bytes)) = on_the_way.recv().await {
            futures_util::future::OptionFuture::from(arrival).await;
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}
