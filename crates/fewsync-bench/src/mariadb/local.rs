//! A MariaDB server of our own, in a scratch folder.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::{Error, Result};

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// A running `mariadbd` that listens only on a socket in a private folder. Dropping it kills it.
#[derive(Debug)]
pub struct LocalMariaDb {
    child: Child,
    /// Apart from the data, because a socket's path must be short.
    socket_dir: tempfile::TempDir,
}

fn cannot_run(program: &Path, cause: &std::io::Error) -> Error {
    Error::Setup(format!("{}: cannot run it: {cause}", program.display()))
}

impl LocalMariaDb {
    /// The major version of the server at `program`.
    pub fn major_version(program: &Path) -> Result<u32> {
        let output = Command::new(program)
            .arg("--version")
            .output()
            .map_err(|cause| cannot_run(program, &cause))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let major = text
            .split_once(" Ver ")
            .and_then(|(_, version)| version.split('.').next()?.parse().ok());
        major
            .filter(|_| text.contains("MariaDB"))
            .ok_or_else(|| Error::Setup(format!("{}: it is no MariaDB server", program.display())))
    }

    /// Starts a server on `dir`, which exists, with a database `bench` and no option files.
    pub fn start(program: &Path, dir: &Path, options: &[String]) -> Result<Self> {
        let prepare = || {
            let dir = fs::canonicalize(dir)?;
            fs::create_dir_all(dir.join("bench"))?;
            let socket_dir = tempfile::tempdir()?;
            fs::set_permissions(
                socket_dir.path(),
                std::os::unix::fs::PermissionsExt::from_mode(0o700),
            )?;
            let log = File::create(dir.join("server.log"))?;
            let mut command = Command::new(program);
            command.args(["--no-defaults", "--skip-networking"]).arg("--datadir").arg(&dir);
            command
                .arg("--socket")
                .arg(socket_dir.path().join("socket"))
                .arg("--pid-file")
                .arg(dir.join("server.pid"));
            // At its start a server deletes the temporary tables that it finds, even another's.
            command.arg("--tmpdir").arg(&dir);
            // The server refuses to run as root unless it is told to.
            command.args((log.metadata()?.uid() == 0).then_some("--user=root")).args(options);
            Ok(Self {
                child: command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()?,
                socket_dir,
            })
        };
        let mut server = prepare().map_err(|cause| cannot_run(program, &cause))?;
        let deadline = Instant::now() + START_TIMEOUT;
        while UnixStream::connect(server.socket()).is_err() {
            if Instant::now() > deadline || !matches!(server.child.try_wait(), Ok(None)) {
                let log = fs::read_to_string(dir.join("server.log")).unwrap_or_default();
                let errors: Vec<_> = log.lines().filter(|line| line.contains("ERROR")).collect();
                return Err(Error::Setup(format!(
                    "{}: it did not start: {}",
                    program.display(),
                    errors.join("; ")
                )));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(server)
    }

    /// The URL of its database, for a user name with an optional `:password`.
    pub fn url(&self, login: &str) -> String {
        let socket: String = self
            .socket()
            .as_os_str()
            .as_encoded_bytes()
            .iter()
            .map(|byte| format!("%{byte:02x}"))
            .collect();
        format!("mysql://{login}@localhost/bench?socket={socket}")
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.socket_dir.path().join("socket")
    }
}

impl Drop for LocalMariaDb {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
