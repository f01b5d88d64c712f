//! The flags that say where WAL and backups are.

use std::path::PathBuf;

use clap::Args;
use fewsync_acceptor::{ConnectOptions, Error, Lsn, Restore};
use fewsync_remote::Bucket;

use crate::{Failure, Result};

#[derive(Args)]
pub struct Sources {
    /// A receiver's directory; give one source for each receiver
    #[arg(short = 'D', long = "directory", value_name = "DIR", required_unless_present = "from")]
    dirs: Vec<PathBuf>,
    /// A receiver that listens, as postgres://HOST:PORT, or an object store, as s3://BUCKET/PREFIX
    #[arg(long, value_name = "URL")]
    from: Vec<String>,
}

/// What a recovery may do without.
#[derive(Args)]
pub struct Quorum {
    /// Commits waited for K receivers, as under ANY K, so K - 1 sources may be lost [default: 1]
    #[arg(long, value_name = "K")]
    any: Option<usize>,
    /// There were N receivers [default: as many as are given]
    #[arg(long, value_name = "N")]
    of: Option<usize>,
    /// Do with sources that may lack the newest commits, such as an object store alone
    #[arg(long)]
    accept_loss: bool,
}

fn is_object_store(url: &str) -> bool {
    url.contains("://") && !url.starts_with("postgres")
}

impl Sources {
    pub fn open(&self) -> fewsync_acceptor::Result<Restore> {
        let mut restore = self.dirs.iter().fold(Restore::new(), Restore::directory);
        for url in &self.from {
            restore = if is_object_store(url) {
                restore.archive(
                    Bucket::open(url)
                        .map_err(|cause| Error::Settings(format!("--from: {cause}")))?,
                )
            } else {
                restore.receiver(ConnectOptions::parse(url)?)
            };
        }
        Ok(restore)
    }

    pub fn open_with(&self, quorum: &Quorum) -> fewsync_acceptor::Result<Restore> {
        let restore = self.open()?.accept_loss(quorum.accept_loss);
        if quorum.any.or(quorum.of).is_none() {
            return Ok(restore);
        }
        let receivers =
            self.dirs.len() + self.from.iter().filter(|url| !is_object_store(url)).count();
        Ok(restore.quorum(quorum.any.unwrap_or(1), quorum.of.unwrap_or(receivers)))
    }

    /// What the operator must know of the secrets that the server's `restore_command` needs.
    pub fn secret_warnings(&self) -> Vec<&'static str> {
        let (stores, receivers): (Vec<_>, Vec<_>) =
            self.from.iter().partition(|url| is_object_store(url));
        let has_password = |url: &&String| {
            url.contains("password=")
                || url.split_once('@').is_some_and(|(login, _)| login.matches(':').count() > 1)
        };
        let cases = [
            (
                receivers.iter().any(has_password),
                "the password in --from is now in postgresql.auto.conf; .pgpass is a better place",
            ),
            (
                !receivers.is_empty() && std::env::var_os("PGPASSWORD").is_some(),
                "start the server with PGPASSWORD too, or put the password in its user's .pgpass",
            ),
            (
                stores.iter().any(|url| url.starts_with("s3:")),
                "start the server with the same AWS_ settings in its environment",
            ),
        ];
        cases.into_iter().filter(|(applies, _)| *applies).map(|(_, warning)| warning).collect()
    }

    /// The `restore_command` that draws on the same sources.
    pub fn restore_command(&self, quorum: &Quorum, until: Option<Lsn>) -> Result<String> {
        let mut words = vec!["restore".to_owned()];
        for dir in &self.dirs {
            words.extend(["-D".into(), text_of(std::path::absolute(dir))?]);
        }
        words.extend(self.from.iter().flat_map(|url| ["--from".into(), url.clone()]));
        words.extend(quorum.any.map(|any| format!("--any={any}")));
        words.extend(quorum.of.map(|of| format!("--of={of}")));
        words.extend(quorum.accept_loss.then(|| "--accept-loss".into()));
        words.extend(until.map(|end| format!("--until={end}")));
        Ok(server_command(&words)? + " %f %p")
    }
}

fn text_of(path: std::io::Result<PathBuf>) -> Result<String> {
    let path =
        path.map_err(|cause| Failure::Other(format!("cannot make a path absolute: {cause}")))?;
    let not_text =
        |path| Failure::Usage(format!("{path:?} is not UTF-8, so it cannot go into a setting"));
    path.into_os_string().into_string().map_err(not_text)
}

/// `fewsync wal` and these words, as PostgreSQL and then a shell will read them.
pub fn server_command(words: &[String]) -> Result<String> {
    let program = text_of(std::env::current_exe())?;
    let words = [&*program, "wal"].into_iter().chain(words.iter().map(String::as_str));
    let line = shlex::try_join(words).map_err(|cause| Failure::Usage(cause.to_string()))?;
    Ok(line.replace('%', "%%"))
}
