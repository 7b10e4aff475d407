//! Open-loop load: requests leave on a timetable, whether or not earlier ones were answered.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};

use crate::lab::TOP;
use crate::lab::client::{Answer, Connection, Sample};

/// Below the number of ports that Linux lends to outgoing connections.
const MOST_CONNECTIONS: usize = 25_000;

pub struct Plan {
    pub start: Instant,
    pub rate: u32,
    pub seconds: u32,
    pub connections: usize,
}

/// Returns every request's sample, in the order they were due.
pub async fn send(address: SocketAddr, plan: Plan) -> Vec<Sample> {
    let pool = Arc::new(Pool {
        address,
        idle: Mutex::default(),
        permits: Semaphore::new(plan.connections.min(MOST_CONNECTIONS)),
    });
    let (sender, mut receiver) = mpsc::unbounded_channel();
    for number in 0..plan.rate * plan.seconds {
        let due = plan.start + Duration::from_secs(number.into()) / plan.rate;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        let (pool, sender) = (pool.clone(), sender.clone());
        tokio::spawn(async move { sender.send(Sample::new(due, pool.get().await.ok().as_ref())) });
    }
    drop(sender);

    let mut samples = Vec::new();
    while let Some(sample) = receiver.recv().await {
        samples.push(sample);
    }
    samples.sort_unstable_by_key(|sample| sample.due);
    samples
}

/// Reuses an idle connection, or opens another, as a gateway does.
struct Pool {
    address: SocketAddr,
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
}

impl Pool {
    async fn get(&self) -> anyhow::Result<Answer> {
        let _permit = self.permits.acquire().await?;
        let idle = self.idle().pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Connection::open(self.address).await?,
        };
        let answer = connection.get(TOP).await?;
        self.idle().push(connection);
        Ok(answer)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
