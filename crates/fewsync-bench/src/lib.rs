//! Benchmarks that check their own answers.
//!
//! A workload is written once, against a small trait that each engine implements.
//!
//! ```no_run
//! // The observer hears of progress, and says whether to go on.
//! let found = fewsync_bench::probe::probe("/var/lib".as_ref(), &mut |_progress| true)?;
//! println!("{:?} with direct I/O: {}", found.file_system, found.direct_io);
//! # Ok::<(), fewsync_bench::Error>(())
//! ```
#![forbid(unsafe_code)]

pub mod acceptor;
mod bare;
mod cases;
mod compare;
mod error;
pub mod insert;
mod kind;
pub mod kv;
pub mod log;
mod machine;
#[doc(hidden)]
pub mod mariadb;
mod meter;
mod page;
pub mod probe;
mod report;
pub mod txn;

pub use compare::{Labelled, caveats, step_names};
pub use error::{Error, Result};
pub use kind::TransactionKind;
pub use mariadb::LocalMariaDb;
pub use meter::{Observer, Progress};
pub use page::{figure, page, plot};
pub use report::{Commits, Device, EngineCounts, Latency, PerOp, Report, StepResult, WriteRate};

/// Makes a fresh folder under `dir`. Dropping it removes that folder, and nothing else.
pub fn scratch_dir(dir: &std::path::Path) -> Result<tempfile::TempDir> {
    std::fs::create_dir_all(dir)
        .and_then(|()| tempfile::Builder::new().prefix("fewsync-bench-").tempdir_in(dir))
        .map_err(|cause| {
            Error::Setup(format!("{}: cannot make a folder there: {cause}", dir.display()))
        })
}
