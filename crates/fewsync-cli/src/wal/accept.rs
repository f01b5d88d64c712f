//! `wal accept`.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use clap::Args;
use fewsync_acceptor::{Error, ServerOptions};

use crate::grid::printable;
use crate::{Failure, Result, limits, output, units};

const MAX_PASSWORD_BYTES: u64 = 4096;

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
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    keep_size: Option<usize>,
    /// Make every client prove the password in this file's first line, by SCRAM-SHA-256
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Listen beyond loopback without a password
    #[arg(long, conflicts_with = "password_file")]
    trust_network: bool,
    /// Drop a peer that sends nothing, or takes nothing, for this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = units::parse_duration)]
    timeout: Duration,
    /// Refuse connections beyond this many
    #[arg(long, value_name = "N", default_value_t = 4096)]
    max_connections: usize,
}

impl Accept {
    pub fn run(self) -> Result {
        let mut options = ServerOptions::new()
            .trust_network(self.trust_network)
            .timeout(self.timeout)
            .max_connections(self.max_connections)
            .on_event(|line| output::tell(format_args!("{}", printable(line))));
        options = self.id.into_iter().fold(options, ServerOptions::node_id);
        options = self
            .keep_size
            .map(|bytes| bytes as u64)
            .into_iter()
            .fold(options, ServerOptions::keep_bytes);
        if let Some(path) = &self.password_file {
            options = options.password(read_password(path)?);
        }
        limits::allow_many_files();
        let (signal, signalled) = mpsc::channel();
        ctrlc::set_handler(move || _ = signal.send(()))
            .map_err(|cause| Failure::Other(format!("cannot handle signals: {cause}")))?;

        let server = options.start(&self.dir, &self.listen).map_err(|error| match error {
            Error::Authentication(cause) => {
                Failure::Usage(format!("{cause}; give --password-file, or --trust-network"))
            }
            Error::Settings(cause) => Failure::Usage(cause),
            other => other.into(),
        })?;
        output::tell(format_args!(
            "node {} is listening on {}",
            server.node_id(),
            server.address()
        ));
        let _ = signalled.recv();
        Ok(server.stop()?)
    }
}

fn read_password(path: &Path) -> Result<String> {
    let failed = |cause: &dyn std::fmt::Display| {
        Failure::Other(format!("{}: cannot read a password: {cause}", path.display()))
    };
    let limited =
        std::fs::File::open(path).map(|file| std::io::Read::take(file, MAX_PASSWORD_BYTES + 1));
    let text = limited.and_then(std::io::read_to_string).map_err(|cause| failed(&cause))?;
    match text.trim_start_matches('\u{feff}').split(['\r', '\n']).next().unwrap_or_default() {
        _ if text.len() as u64 > MAX_PASSWORD_BYTES => {
            Err(failed(&format_args!("the file is over {MAX_PASSWORD_BYTES} bytes")))
        }
        "" => Err(failed(&"the first line is empty")),
        line if line.contains('\0') => Err(failed(&"it is not UTF-8 text")),
        line => Ok(line.into()),
    }
}
