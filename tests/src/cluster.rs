//! A Redis Cluster of three masters.

use crate::{Port, Redis, RedisOptions, eventually_blocking};

const SLOT_RANGES: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];

/// Three masters that share the slots evenly.
#[derive(Debug)]
pub struct Cluster {
    servers: [Redis; 3],
    _bus_ports: [Port; 3],
}

impl Cluster {
    /// Starts a plain cluster, and returns once every server accepts writes.
    pub fn start() -> Self {
        Self::start_with(&Redis::options())
    }

    /// Starts a cluster whose servers all have these options.
    pub fn start_with(options: &RedisOptions) -> Self {
        let bus_ports = [(); 3].map(|()| Port::free());
        let servers = bus_ports.each_ref().map(|bus_port| {
            let config = format!("cluster-enabled yes\ncluster-port {bus_port}");
            options.clone().config(config).start()
        });
        for (index, server) in servers.iter().enumerate() {
            let [first, last] = SLOT_RANGES[index];
            server.run(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
            // Equal epochs are settled by gossip, which could undo an early slot move.
            server.run(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (index, server) in servers.iter().enumerate() {
            let next = (index + 1) % servers.len();
            let (port, bus_port) =
                (servers[next].public_port().to_string(), bus_ports[next].to_string());
            server.run(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]);
        }
        eventually_blocking("the cluster has formed", || {
            let state = |server: &Redis| server.query::<String>(&["CLUSTER", "INFO"]);
            servers.iter().all(|server| state(server).contains("cluster_state:ok"))
        });
        Self { servers, _bus_ports: bus_ports }
    }

    /// The URL to give a cache. It says nothing of a password or TLS.
    pub fn url(&self) -> String {
        let addresses = self.servers.each_ref().map(Redis::address);
        format!("redis+cluster://{}", addresses.join(","))
    }

    /// The masters.
    pub fn servers(&self) -> &[Redis] {
        &self.servers
    }

    /// The keys on any server that match a glob.
    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.servers.iter().flat_map(|server| server.keys(pattern)).collect()
    }

    /// Moves the slot of `key`, with its keys, to the next server.
    pub fn move_slot(&self, key: &str) {
        self.begin_move(key).finish();
    }

    /// Marks the slot of `key` as migrating to the next server, and moves nothing yet.
    pub fn begin_move(&self, key: &str) -> SlotMove<'_> {
        let slot: u16 = self.servers[0].query(&["CLUSTER", "KEYSLOT", key]);
        let slot = slot.to_string();
        // Every server but the owner answers MOVED.
        let owns = |server: &Redis| server.try_query::<()>(&["EXISTS", key]).is_ok();
        let owner = self.servers.iter().position(owns).expect("a slot has an owner");
        let [from, to, other] = [0, 1, 2].map(|step| &self.servers[(owner + step) % 3]);
        to.run(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.run(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
        SlotMove { slot, from, to, other }
    }
}

/// A slot on its way from one server to another.
#[derive(Debug)]
pub struct SlotMove<'a> {
    slot: String,
    from: &'a Redis,
    to: &'a Redis,
    other: &'a Redis,
}

impl SlotMove<'_> {
    /// Moves the slot's keys, so that the old owner answers `ASK` for them.
    pub fn move_keys(&self) {
        let port = self.to.port().to_string();
        loop {
            let keys: Vec<String> =
                self.from.query(&["CLUSTER", "GETKEYSINSLOT", &self.slot, "100"]);
            if keys.is_empty() {
                return;
            }
            let mut command =
                vec!["MIGRATE", "127.0.0.1", &port, "", "0", "30000", "REPLACE", "KEYS"];
            command.extend(keys.iter().map(String::as_str));
            self.from.run(&command);
        }
    }

    /// Moves the keys that are left, and hands the slot over.
    pub fn finish(self) {
        self.move_keys();
        let owner = id(self.to);
        for server in [self.to, self.from, self.other] {
            server.run(&["CLUSTER", "SETSLOT", &self.slot, "NODE", &owner]);
        }
    }
}

fn id(server: &Redis) -> String {
    server.query(&["CLUSTER", "MYID"])
}
