//! The acceptor: it stores WAL that a proposer pushes over Neon's safekeeper protocol.

pub(crate) mod inspect;
pub(crate) mod proposer;
pub(crate) mod push;
pub(crate) mod server;
