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
    /// Serve Neon's HTTP routes and /metrics on HOST:PORT, with the password as a bearer token
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// The authorities that sign the certificates of peers that it pulls from [default: the system's]
    #[arg(long, value_name = "FILE", requires = "http")]
    peer_ca: Option<PathBuf>,
    #[command(flatten)]
    listening: Listening,
}

impl Accept {
    pub fn run(self) -> Result {
        let mut options = ServerOptions::new().on_event(log);
        if let Some(id) = self.id {
            options = options.node_id(id);
        }
        if let Some(bytes) = self.keep_size {
            options = options.keep_bytes(bytes as u64);
        }
        if let Some(address) = &self.http {
            options = options.http(address);
        }
        if let Some(path) = &self.peer_ca {
            options = options.peer_roots(path);
        }
        let (signal, signalled) = mpsc::channel();
        on_signal(move || _ = signal.send(()))?;
        let server = options.start(&self.dir, self.listening.options(&self.listen)?)?;
        log(&format!("node {} is listening on {}", server.node_id(), server.address()));
        if let Some(address) = server.http_address() {
            log(&format!("serving HTTP on {address}"));
        }
        let _ = signalled.recv();
        Ok(server.stop()?)
    }
}
