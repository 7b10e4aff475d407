//! What Redis is asked.

use std::sync::{Arc, Mutex};

use cache_layer_tests::{Redis, eventually};

/// Records the commands that clients send, through `MONITOR`.
pub struct Monitor<'a> {
    redis: &'a Redis,
    lines: Arc<Mutex<Vec<String>>>,
}

impl<'a> Monitor<'a> {
    pub fn start(redis: &'a Redis) -> Self {
        let mut connection = redis.connect().unwrap();
        redis::cmd("MONITOR").exec(&mut connection).unwrap();
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let record = lines.clone();
        std::thread::spawn(move || {
            while let Ok(redis::Value::SimpleString(line)) = connection.recv_response() {
                record.lock().unwrap().push(line);
            }
        });
        Self { redis, lines }
    }

    /// The commands so far that name an entry or its lease.
    pub async fn entry_calls(&self) -> Vec<String> {
        let mut calls = self.calls().await;
        calls.retain(|call| call.contains(":entry"));
        calls
    }

    /// Waits until nodes have asked for entries so many times.
    pub async fn until_entry_calls(&self, count: usize) {
        let what = format!("Redis has had {count} calls for entries");
        eventually(&what, async || self.entry_calls().await.len() >= count).await;
    }

    /// The commands so far, without those that scripts ran.
    pub async fn calls(&self) -> Vec<String> {
        let mark = format!("mark-{}", fastrand::u64(..));
        self.redis.run(&["ECHO", &mark]);
        let lines = || self.lines.lock().unwrap().clone();
        eventually("the monitor has caught up", async || {
            lines().iter().any(|line| line.contains(&mark))
        })
        .await;
        let from_node = |line: &String| !line.contains(" lua] ") && !line.contains("\"mark-");
        lines().into_iter().filter(from_node).collect()
    }
}
