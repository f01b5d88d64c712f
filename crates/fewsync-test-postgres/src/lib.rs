//! Real PostgreSQL servers for tests, each on a socket in a folder of its own.
#![forbid(unsafe_code)]

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The superuser.
pub const USER: &str = "tester";

/// Its password.
pub const PASSWORD: &str = "not-in-any-result";

const NOBODY: u32 = 65_534;

/// Looks where Debian puts servers, and on the `PATH`.
pub fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = versions.map(|entry| entry.path().join("bin")).chain(std::env::split_paths(&path));
    dirs.chain(["/usr/sbin".into()])
        .map(|dir| dir.join(name))
        .find(|candidate| candidate.is_file())
        .unwrap_or_else(|| panic!("{name} is missing; scripts/test installs it"))
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {err}{out:.2000}");
    out
}

/// A running server. Dropping it stops it and removes its folder.
#[derive(Debug)]
pub struct Postgres(tempfile::TempDir);

impl Postgres {
    /// Makes a cluster with more flags for `initdb`, and starts it with these settings.
    pub fn start(flags: &[&str], settings: &[&str]) -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        let dir = server.socket_dir();
        fs::write(dir.join("password"), PASSWORD).unwrap();
        if fs::metadata(dir).unwrap().uid() == 0 {
            for path in [dir, &dir.join("password")] {
                std::os::unix::fs::chown(path, Some(NOBODY), None).unwrap();
            }
        }
        let usual =
            ["-U", USER, "--pwfile=password", "-A", "scram-sha-256", "--no-sync", "--no-locale"];
        output_of(server.command("initdb").args(usual).args(flags));
        let options = format!("-h '' -k '{}' -p 5432", dir.display());
        let options = settings.iter().fold(options, |all, setting| format!("{all} -c {setting}"));
        output_of(server.command("pg_ctl").args([
            "start",
            "-w",
            "-l",
            "server.log",
            "-o",
            &options,
        ]));
        server
    }

    /// What clients give as the host.
    pub fn socket_dir(&self) -> &Path {
        self.0.path()
    }

    /// Its data directory.
    pub fn data(&self) -> PathBuf {
        self.0.path().join("data")
    }

    /// Runs statements, and gives what they print.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let mut psql = Command::new(program("psql"));
        psql.env("PGPASSWORD", PASSWORD).arg("-h").arg(self.socket_dir());
        output_of(psql.args(["-p", "5432", "-XAtq", "-U", USER, "-c", statements, "postgres"]))
            .trim()
            .into()
    }

    /// PostgreSQL refuses to run as root.
    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(program(name));
        if fs::metadata(self.0.path()).unwrap().uid() == NOBODY {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.0.path()).args(["-D", "data"]);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "-m", "immediate"]).output();
    }
}
