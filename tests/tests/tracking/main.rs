//! Tracking queries: no tag is written, and no write is missed.

mod blog;
mod escapes;
mod middleware;
mod owners;
mod pool;
mod precision;
mod report;
mod rig;
mod schema;
mod sea_orm;
mod sessions;
mod twin;
