//! Puts load on three processes that share Redis and PostgreSQL, while nodes and Redis are killed and
//! paused. It fails on a wrong, failed or hung answer, and on anything that keeps growing.
//!
//! The argument is the length in seconds, 900 by default. It reads `/proc`, so it needs Linux.

mod clients;
mod service;

use std::process::{Child, Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, fs};

use cache_layer_tests::{Port, Postgres, Redis, eventually};
use tokio::task::block_in_place;
use tokio::time::sleep;

use self::clients::Clients;

const NODES: usize = 3;
const ITEMS: u32 = 8;
const CLIENTS: usize = 32;

/// What is watched, and by how much its median may rise beyond a tenth before that counts as growth.
const GAUGES: [(&str, u64); 4] =
    [("resident KiB", 0), ("tasks", 5), ("sockets", 5), ("Redis keys", 50)];

struct Node(Child);

impl Node {
    fn signal(&self, name: &str) {
        let kill =
            Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.0.id())]).status();
        assert!(kill.is_ok_and(|status| status.success()), "cannot send {name} to a node");
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

struct Fleet {
    nodes: [Option<Node>; NODES],
    ports: [Port; NODES],
    redis: Redis,
    postgres: Postgres,
    clients: Clients,
}

impl Fleet {
    async fn start() -> Self {
        let (redis, postgres) = (Redis::start(), Postgres::start());
        postgres.query(&format!(
            "CREATE TABLE items AS SELECT id::bigint, 0::bigint AS version \
             FROM generate_series(0, {ITEMS}) AS id"
        ));
        let ports = [(); NODES].map(|()| Port::free());
        let clients = Clients::new(ports.each_ref().map(Port::number));
        let mut fleet = Self { nodes: Default::default(), ports, redis, postgres, clients };
        for node in 0..NODES {
            fleet.start_node(node).await;
        }
        fleet
    }

    async fn start_node(&mut self, node: usize) {
        let arguments = [self.ports[node].to_string(), self.redis.url(), self.postgres.url()];
        let child = Command::new(env::current_exe().expect("this program")).args(arguments).spawn();
        self.nodes[node] = Some(Node(child.expect("a node")));
        let answers = async || self.clients.send(node, "/tasks", "").await.is_ok();
        eventually("the node answers", answers).await;
    }

    /// Node 0 is never killed, nor is Redis late in the run, since a restart would hide a leak.
    async fn inject_fault(&mut self, round: usize, is_late: bool) {
        // Some outlast a lease, and some do not.
        let spell = sleep(Duration::from_millis(fastrand::u64(200..5000)));
        self.clients.notes().calm_since = None;
        let fault = match round % 4 {
            0 => {
                let node = fastrand::usize(1..NODES);
                self.clients.notes().lives[node] += 1;
                self.nodes[node] = None;
                spell.await;
                self.start_node(node).await;
                self.clients.notes().lives[node] += 1;
                "node kills"
            }
            1 if !is_late => {
                self.redis.kill();
                spell.await;
                block_in_place(|| self.redis.restart());
                "Redis kills"
            }
            2 => {
                let node = self.nodes[fastrand::usize(..NODES)].as_ref().expect("a node");
                node.signal("STOP");
                spell.await;
                node.signal("CONT");
                "node pauses"
            }
            _ => {
                self.redis.pause();
                spell.await;
                self.redis.resume();
                "Redis pauses"
            }
        };
        let mut notes = self.clients.notes();
        notes.calm_since = Some(Instant::now());
        notes.count(fault);
    }

    async fn read_gauges(&self) -> [u64; GAUGES.len()] {
        let folder = format!("/proc/{}", self.nodes[0].as_ref().expect("node 0").0.id());
        let status = fs::read_to_string(format!("{folder}/status")).expect("node 0 is alive");
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let resident = resident.and_then(|line| line.split_whitespace().next()?.parse().ok());
        let files = fs::read_dir(format!("{folder}/fd")).expect("open files").flatten();
        let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
        let sockets = targets.filter(|target| target.to_string_lossy().starts_with("socket:"));
        let tasks = self.clients.send(0, "/tasks", "").await.expect("node 0 answers");
        [
            resident.expect("a resident size"),
            tasks.parse().expect("a count"),
            sockets.count() as u64,
            self.redis.query(&["DBSIZE"]),
        ]
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let seconds = match &arguments[..] {
        [port, redis, postgres] => {
            service::serve(port, redis, postgres).await;
            return ExitCode::SUCCESS;
        }
        [] => Some(900),
        [seconds] => seconds.parse().ok().filter(|&seconds| seconds >= 60),
        _ => None,
    };
    let Some(seconds) = seconds else {
        eprintln!("usage: soak [SECONDS], with at least 60");
        return ExitCode::FAILURE;
    };
    if soak(Duration::from_secs(seconds)).await { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn soak(length: Duration) -> bool {
    let (mut fleet, began) = (Fleet::start().await, Instant::now());
    let clients: tokio::task::JoinSet<()> =
        (0..CLIENTS).map(|_| fleet.clients.clone().run(began + length)).collect();
    let (mut samples, mut round) = (Vec::new(), 0);
    while began.elapsed() < length {
        fleet.inject_fault(round, began.elapsed() > length * 2 / 3).await;
        round += 1;
        // The gauges are read once the fleet has had time to recover.
        sleep(Duration::from_secs(7)).await;
        for _ in 0..3 {
            samples.push(fleet.read_gauges().await);
            sleep(Duration::from_secs(1)).await;
        }
    }
    clients.join_all().await;

    let notes = fleet.clients.notes();
    println!("{length:?}: {:?}", notes.counts);
    println!("{} violations; the slowest request took {:.1?}", notes.violations, notes.slowest);
    let mut is_flat = true;
    for (index, (name, slack)) in GAUGES.into_iter().enumerate() {
        let medians = [0, 1, 2, 3].map(|quarter| {
            let part = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
            let mut values: Vec<u64> = part.iter().map(|sample| sample[index]).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        // The first quarter is for warming up.
        let grew = medians[3] > medians[1] + medians[1] / 10 + slack;
        println!("{name}, median by quarter: {medians:?}{}", if grew { " GROWING" } else { "" });
        is_flat &= !grew;
    }
    notes.violations == 0 && is_flat
}
