//! Signals, taken on a thread of their own.

use std::ffi::c_int;

pub use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{Failure, Result};

/// Calls `handler` with each of these signals that comes.
pub fn handle(signals: &[c_int], handler: impl FnMut(c_int) + Send + 'static) -> Result {
    let failed = |cause| Failure::Other(format!("cannot handle signals: {cause}"));
    let mut incoming = signal_hook::iterator::Signals::new(signals).map_err(failed)?;
    let thread = std::thread::Builder::new().name("fewsync-signals".into());
    thread.spawn(move || incoming.forever().for_each(handler)).map(drop).map_err(failed)
}
