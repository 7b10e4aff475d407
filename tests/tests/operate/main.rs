//! Running a cache: the disk store, metrics, tracing and the admin router.

mod admin;
mod advice;
mod counts;
mod disk;
mod disk_faults;
mod disk_share;
mod figures;
mod metrics;
mod page;
mod page_faults;
mod page_modes;
mod page_verdicts;
mod proxy;
mod site;
mod switching;
mod tags;
mod verdicts;
mod warm_up;
