//! Makes PostgreSQL WAL durable, in PostgreSQL's own segment files, with one sync per segment.
//!
//! One store is fed in two ways:
//!
//! - A [`Receiver`] is a synchronous standby of a stock PostgreSQL. [`BackupOptions`] adds base
//!   backups to its directory, [`Restore`] gives a recovery its WAL, and [`holdings`] looks at the WAL.
//!   The commands `fewsync wal check` and `fewsync wal recover` have no stable counterpart here.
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

mod acceptor;
mod receiver;

// What the two share.
mod connect;
mod error;
mod events;
mod net;
mod store;
mod wal;

pub use acceptor::inspect::{Status, Verified, status, timelines, verify};
pub use acceptor::server::{Server, ServerOptions};
pub use connect::ConnectOptions;
pub use error::{Error, Result};
pub use events::Stopper;
pub use fewsync_disk::{Archive, ArchivedFile, Error as StoreError, ErrorKind as StoreErrorKind};
pub use net::ListenOptions;
pub use receiver::backup::{
    Backup, BackupCompression, BackupOptions, RecoveryWindow, backups, recovery_window,
    verify_backup,
};
pub use receiver::directory::{Holdings, SavedSlot, Stretch, abandon, holdings, verify_holdings};
pub use receiver::primary::{create_slot, drop_slot};
#[doc(hidden)]
pub use receiver::protection::{Problem, ProblemKind, Protection, check};
pub use receiver::receive::{Receiver, ReceiverOptions};
#[doc(hidden)]
pub use receiver::recover::{Recovery, RecoveryPlan, RecoveryTarget, end_recovery};
pub use receiver::restore::Restore;
pub use store::Compression;
pub use wal::Lsn;

/// The parts that tests and the benchmark drive. They have no stable API.
#[doc(hidden)]
pub mod rig {
    pub use crate::acceptor::inspect::{status_on, verify_on};
    pub use crate::acceptor::proposer::{Fetch, Link, Proposer, Quorum, Step, WalStream};
    pub use crate::acceptor::push::message::*;
    pub use crate::acceptor::push::{
        Acceptor, AcceptorOptions, Creation, History, Session, Term, TimelineId,
    };
    pub use crate::acceptor::server::{answer_http, serve_trusted};
    pub use crate::net::{Client, Transport};
    pub use crate::receiver::backup::BackupWriter;
    pub use crate::receiver::directory::{
        Cluster, Retention, SharedDir, WalDir, read_segment, unpack_partials_on,
    };
    pub use crate::receiver::protection::{StreamFile, StreamInfo};
    pub use crate::receiver::restore::install_on;
    pub use crate::receiver::serve::serve_directory;
    pub use crate::wal::{Boundary, Flaw, Layout, Lineage, Parser, Records, Tli};
}

/// Fixes the meaning of a path that is used later, when the current directory may be another.
/// Where there is no current directory, the first use of the path says so.
fn absolute(path: &std::path::Path) -> std::path::PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// The format version of each of this crate's own files, and of a snapshot.
const FORMAT_VERSION: u32 = 1;
