//! The guard in front of the origin: a limit on calls and a circuit breaker. Hits never come here.

mod adaptive;
mod admission;
mod breaker;
mod history;
mod limit;
#[cfg_attr(not(all(feature = "sqlx", unix)), allow(dead_code))]
mod outside;
mod permits;
mod reentry;
mod round;
#[cfg_attr(not(all(feature = "sqlx", unix)), allow(dead_code))]
mod running;
mod spawned;
mod task_locals;

#[cfg(feature = "metrics")]
pub(crate) use self::adaptive::Reason;
pub(crate) use self::admission::{Admission, Call, Guard};
pub(crate) use self::breaker::BreakerConfig;
pub(crate) use self::history::History;
pub(crate) use self::limit::{Limit, Queue};
#[cfg(all(feature = "sqlx", unix))]
pub(crate) use self::outside::{Mark, WorkKind};
pub(crate) use self::outside::{Outside, Read, Work};
pub(crate) use self::permits::{LimitConfig, Priority};
pub(crate) use self::reentry::{ActiveCall, Interest, InterestGuard, Wanted};
pub(crate) use self::round::CallResult;
#[cfg(all(feature = "sqlx", unix))]
pub(crate) use self::running::{Running, RunningLoad};
pub(crate) use self::spawned::{Spawners, StandIn};
pub(crate) use self::task_locals::{Context, TaskLocals};
