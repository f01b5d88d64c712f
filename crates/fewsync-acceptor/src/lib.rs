//! Makes PostgreSQL WAL durable, in PostgreSQL's own segment files, with one sync per segment.
//!
//! One store is fed in two ways:
//!
//! - A [`Receiver`] is a synchronous standby of a stock PostgreSQL. [`Restore`] gives its WAL back
//!   to a recovery, and [`holdings`] looks at it.
//! - A [`Server`] accepts WAL that a proposer pushes over Neon's safekeeper protocol. [`status`] and
//!   [`verify`] look at what it has stored.
//!
//! ```no_run
//! use fewsync_acceptor::{ConnectOptions, ReceiverOptions};
//!
//! let primary = ConnectOptions::parse("host=db user=wal sslmode=verify-full")?;
//! let receiver = ReceiverOptions::new(primary).slot("fewsync").open("/var/lib/wal")?;
//! receiver.run()?;
//! # Ok::<(), fewsync_acceptor::Error>(())
//! ```
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! let server = fewsync_acceptor::ServerOptions::new().node_id(1).start(dir.path(), "127.0.0.1:0")?;
//! println!("listening on {}", server.address());
//! server.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod connect;
mod error;
mod events;
mod inspect;
mod net;
mod proposer;
mod push;
mod receive;
mod restore;
mod serve;
mod server;
mod store;
mod vault;
mod wal;

pub use connect::ConnectOptions;
pub use error::{Error, Result};
pub use events::Stopper;
pub use fewsync_disk::{Archive, ArchivedFile, Error as StoreError, ErrorKind as StoreErrorKind};
pub use inspect::{Status, Verified, status, timelines, verify};
pub use net::ListenOptions;
pub use receive::{Receiver, ReceiverOptions, create_slot, drop_slot};
pub use restore::Restore;
pub use server::{Server, ServerOptions};
pub use store::Compression;
pub use vault::{Holdings, SavedSlot, Stretch, holdings, verify_holdings};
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
    pub use crate::vault::{Cluster, Retention, Shelf, Vault, read_segment};
    pub use crate::wal::{Boundary, Flaw, Layout, Lineage, Parser, Records, Tli};
}

/// Fixes the meaning of a path that is used later, when the current directory may be another.
/// Where there is no current directory, the first use of the path says so.
fn absolute(path: &std::path::Path) -> std::path::PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// The format version of the two-slot files and of an archive's catalog.
const FORMAT_VERSION: u32 = 1;
