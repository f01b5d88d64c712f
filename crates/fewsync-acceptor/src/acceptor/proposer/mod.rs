//! A proposer for tests and the benchmark: its rules, and a driver for real connections.

mod link;
mod quorum;
mod rules;

pub use link::{Link, WalStream};
pub use quorum::Quorum;
pub use rules::{Fetch, Proposer, Step};
