//! The flags of a command that listens.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use fewsync_acceptor::ListenOptions;

use crate::{Failure, Result, limits, units};

const MAX_PASSWORD_BYTES: u64 = 4096;

#[derive(Args)]
#[command(next_help_heading = "For those who connect to --listen")]
pub struct Listening {
    /// Make every client prove the password in this file's first line, by SCRAM-SHA-256
    #[arg(long, value_name = "FILE", requires = "listen")]
    password_file: Option<PathBuf>,
    /// Listen beyond loopback without a password
    #[arg(long, conflicts_with = "password_file", requires = "listen")]
    trust_network: bool,
    /// Make every client use TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Refuse connections beyond this many
    #[arg(long, value_name = "N", default_value_t = 4096)]
    max_connections: usize,
    /// Drop any peer that sends nothing, or takes nothing, for this long
    #[arg(long, help_heading = None, value_name = "TIME", default_value = "60s", value_parser = units::parse_duration)]
    pub timeout: Duration,
}

impl Listening {
    pub fn options(&self, address: &str) -> Result<ListenOptions> {
        limits::allow_many_files();
        let options = ListenOptions::new(address)
            .trust_network(self.trust_network)
            .timeout(self.timeout)
            .max_connections(self.max_connections);
        let tls = self.tls_cert.iter().zip(&self.tls_key);
        let options =
            tls.fold(options, |options, (certificates, key)| options.tls(certificates, key));
        Ok(self
            .password_file
            .as_deref()
            .map(read_password)
            .transpose()?
            .into_iter()
            .fold(options, ListenOptions::password))
    }
}

fn read_password(path: &Path) -> Result<String> {
    let failed = |cause: &dyn std::fmt::Display| {
        Failure::Other(format!("{}: cannot read a password: {cause}", path.display()))
    };
    let limited =
        std::fs::File::open(path).map(|file| std::io::Read::take(file, MAX_PASSWORD_BYTES + 1));
    let text = limited.and_then(std::io::read_to_string).map_err(|cause| failed(&cause))?;
    match text.trim_start_matches('\u{feff}').split(['\r', '\n']).next().unwrap_or_default().trim()
    {
        _ if text.len() as u64 > MAX_PASSWORD_BYTES => {
            Err(failed(&format_args!("the file is over {MAX_PASSWORD_BYTES} bytes")))
        }
        "" => Err(failed(&"the first line is empty")),
        line if line.contains('\0') => Err(failed(&"it is not UTF-8 text")),
        line => Ok(line.into()),
    }
}
