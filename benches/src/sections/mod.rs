//! The sections of the report. Each can run alone.

pub(crate) mod counts;
