//! What `start` checks: the catalog, the right to replicate, and each function that is used later.

use super::catalog::{self, Catalog, refuse};
use super::config::Config;
use super::error::Result;
use super::slot::{self, Session, Slot};
use super::table::fault;
use super::visibility::Servers;
use super::wire::Client;

const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// Finds every fault at once, and returns the server's identifier if there is none.
pub(super) async fn check(config: &Config, has_fleet: bool) -> Result<String> {
    let client = &mut Client::new(&config.primary);
    let catalog = Catalog::read(client, config).await?;
    // Tables first: one must have its replica identity before it is published.
    let mut faults = Vec::from_iter(catalog.table_faults().chain(&catalog.faults).cloned());
    let mut server = String::new();
    match slot::connect(config).await {
        Ok(mut connection) if faults.is_empty() => {
            server = Session::of(&mut connection).await?.server
        }
        Ok(_) => {}
        Err(error) if error.code() == INSUFFICIENT_PRIVILEGE => {
            let role = &catalog.role;
            let sql = format!("ALTER ROLE {role} REPLICATION");
            let rds = format!(" -- on RDS: GRANT rds_replication TO {role}");
            faults.push(fault(format!("the role {role} may not replicate"), sql) + &rds);
        }
        Err(error) => faults.push(error.cause().into()),
    }
    for replica in &config.replicas {
        let row = Client::new(replica).row("SELECT pg_is_in_recovery() AS is_standby", &[]).await?;
        if !row.is_true("is_standby") {
            faults.push(format!("the replica {replica} is not a standby"));
        }
    }
    refuse(&faults)?;
    (try_functions(client, config).await)
        .map_err(|error| error.context("the server refuses something that the follower needs"))?;

    for fault in catalog::broken(client, config).await? {
        tracing::error!("a table in the publication cannot be written to: {fault}");
    }
    catalog.notes.iter().for_each(|note| tracing::warn!("{note}"));
    if has_fleet && !catalog.is_capped {
        tracing::warn!(
            "the server does not cap its slots, so the follower's slot goes with its reader. Each \
             handover then purges all that is followed, and waits for open write transactions. With \
             max_slot_wal_keep_size set, the slot would stay and be replayed"
        );
    }
    Ok(server)
}

/// Hosted services leave some out.
async fn try_functions(client: &mut Client, config: &Config) -> Result<()> {
    let mut servers = Servers::new(config);
    slot::flush(client, true).await?;
    Slot::look(client, config).await?;
    servers.view().await?;
    servers.writers(config).await.map(drop)
}
