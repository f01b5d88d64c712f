//! `wal accept`.

use std::path::PathBuf;
use std::sync::mpsc;

use clap::Args;
use fewsync_acceptor::ServerOptions;

use super::listening::Listening;
use super::{log, on_signal};
use crate::{Result, units};

/// Accept WAL that is pushed over Neon's safekeeper protocol, until SIGINT or SIGTERM
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync wal accept -D /var/lib/wal --listen 127.0.0.1:5454 --id 1"
)]
pub struct Accept {
    /// Where the timelines are kept; it is made if need be
    #[arg(short = 'D', long = "directory", value_name = "DIR")]
    dir: PathBuf,
    /// HOST:PORT; beyond loopback it needs --password-file or --trust-network
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// This node's id, which the directory keeps for good [default: the directory's, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    id: Option<u64>,
    /// Remove segments that lie over this far behind what is committed and on every acceptor
    /// [default: keep all]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_kept_size)]
    keep_size: Option<usize>,
    #[command(flatten)]
    listening: Listening,
}

impl Accept {
    pub fn run(self) -> Result {
        let options =
            self.id.into_iter().fold(ServerOptions::new().on_event(log), ServerOptions::node_id);
        let options = self
            .keep_size
            .map(|bytes| bytes as u64)
            .into_iter()
            .fold(options, ServerOptions::keep_bytes);
        let (signal, signalled) = mpsc::channel();
        on_signal(move || _ = signal.send(()))?;
        let server = options.start(&self.dir, self.listening.options(&self.listen)?)?;
        log(&format!("node {} is listening on {}", server.node_id(), server.address()));
        let _ = signalled.recv();
        Ok(server.stop()?)
    }
}
