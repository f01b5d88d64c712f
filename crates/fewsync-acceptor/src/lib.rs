//! Makes PostgreSQL WAL durable, in PostgreSQL's own segment files, with one sync per segment.
//!
//! A [`Server`] accepts WAL that a proposer pushes over Neon's safekeeper protocol. [`status`] and
//! [`verify`] look at what it has stored.
//!
//! ```
//! use fewsync_acceptor::ServerOptions;
//!
//! # let dir = tempfile::tempdir()?;
//! let server = ServerOptions::new().node_id(1).start(dir.path(), "127.0.0.1:0")?;
//! println!("listening on {}", server.address());
//! server.stop()?;
//!
//! for timeline in fewsync_acceptor::timelines(dir.path())? {
//!     println!("committed up to {}", fewsync_acceptor::status(&timeline)?.commit_lsn);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod error;
mod inspect;
mod net;
mod proposer;
mod push;
mod server;
mod store;
mod wal;

pub use error::{Error, Result};
pub use inspect::{Status, Verified, status, timelines, verify};
pub use server::{Server, ServerOptions};
pub use wal::Lsn;

/// The parts that tests and the benchmark drive. They have no stable API.
#[doc(hidden)]
pub mod rig {
    pub use crate::inspect::{status_on, verify_on};
    pub use crate::net::{Client, Transport};
    pub use crate::proposer::{Fetch, Link, Proposer, Quorum, Step, WalStream};
    pub use crate::push::message::*;
    pub use crate::push::{Acceptor, AcceptorOptions, History, Session, Term, TimelineId};
    pub use crate::server::serve_trusted;
    pub use crate::wal::{Boundary, Flaw, Layout, Parser, Records};
}

/// The format version of the two-slot files.
const FORMAT_VERSION: u32 = 1;
