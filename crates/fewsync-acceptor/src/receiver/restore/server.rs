//! What a `restore_command` can learn of the server that runs it, from its data directory.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Command;

use fewsync_disk::Volume;

use crate::error::io_error;
use crate::store::Place;
use crate::{Error, Result};

const STANDBY_SIGNAL: &str = "standby.signal";
const CONTROL: &str = "global/pg_control";

/// The server's command line, which it writes as it starts.
const OPTIONS: &str = "postmaster.opts";

const TARGETS: [&str; 5] = [
    "recovery_target_lsn",
    "recovery_target_time",
    "recovery_target_name",
    "recovery_target_xid",
    "recovery_target",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// It ends at the first file that is absent.
    Recovery,
    /// It asks again until it is promoted.
    Standby,
    /// It has removed its signal file, and asks only for its old timeline's history.
    Promoting,
    /// `pg_rewind`, or a person.
    Other,
}

pub(super) struct RecoveringServer {
    data: PathBuf,
    pub(super) mode: Mode,
    pub(super) system_id: Option<u64>,
}

fn unless_missing<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(io_error("read", path)),
    }
}

impl RecoveringServer {
    pub(super) fn beside(target: &Path) -> Result<Self> {
        let mut server = Self { data: PathBuf::new(), mode: Mode::Other, system_id: None };
        let Some(pg_wal) = target.parent().filter(|dir| dir.ends_with("pg_wal")) else {
            return Ok(server);
        };
        server.data = crate::absolute(&pg_wal.with_file_name("."));
        let (control, mut id) = (server.data.join(CONTROL), [0; 8]);
        let read = fs::File::open(&control).and_then(|mut file| file.read_exact(&mut id));
        server.system_id = unless_missing(read, &control)?.map(|()| u64::from_le_bytes(id));
        // PostgreSQL too lets the first of these win.
        server.mode = if server.modified("postmaster.pid")?.is_none() {
            Mode::Other
        } else if server.modified(STANDBY_SIGNAL)?.is_some() {
            Mode::Standby
        } else if server.modified("recovery.signal")?.is_some() {
            Mode::Recovery
        } else {
            Mode::Promoting
        };
        Ok(server)
    }

    /// Makes it a standby again at its next start.
    pub(super) fn restore_standby_signal(&self) -> Result<()> {
        Place::new(&Volume::default(), &self.data).put_file(STANDBY_SIGNAL, |_| Ok(()))
    }

    fn modified(&self, name: &str) -> Result<Option<std::time::SystemTime>> {
        let path = self.data.join(name);
        unless_missing(path.metadata().and_then(|metadata| metadata.modified()), &path)
    }

    fn read(&self, name: &str) -> Result<String> {
        let path = self.data.join(name);
        Ok(String::from_utf8_lossy(&fs::read(&path).map_err(io_error("read", &path))?).into())
    }

    /// A recovery asks for histories before its replay, and then only after it, to choose a new timeline.
    pub(super) fn is_ending(&self) -> Result<bool> {
        Ok(self.mode == Mode::Recovery && self.has_begun_replay()?)
    }

    /// It writes its control file as it begins, and as a rule changes its status soon after.
    pub(super) fn has_begun_replay(&self) -> Result<bool> {
        let status =
            self.read("postmaster.pid")?.lines().nth(7).unwrap_or_default().trim().to_owned();
        let has_written = matches!((self.modified(CONTROL)?, self.modified(OPTIONS)?), (Some(control), Some(began)) if control > began);
        Ok(has_written || status == "ready" || status == "standby")
    }

    /// The server's own program reads its settings, wherever they are, if it is given the same arguments.
    pub(super) fn setting(&self, name: &str) -> Result<String> {
        let line = self.read(OPTIONS)?;
        let (program, rest) = line.trim_end().split_once(" \"").unwrap_or((line.trim_end(), ""));
        let mut arguments =
            rest.strip_suffix('"').unwrap_or(rest).split("\" \"").filter(|word| !word.is_empty());
        let mut command = Command::new(program);
        command.args(["-C", name]).env("PGDATA", &self.data).current_dir(&self.data);
        while let Some(argument) = arguments.next() {
            match argument {
                // A relative one was meant for another current directory.
                "-D" => command.args(
                    arguments
                        .next()
                        .filter(|dir| dir.starts_with('/'))
                        .map(|dir| format!("-D{dir}")),
                ),
                _ if argument.starts_with("-D") && !argument.starts_with("-D/") => &mut command,
                _ => command.arg(argument),
            };
        }
        let output = command.output().map_err(io_error("run", program.as_ref()))?;
        if !output.status.success() {
            let cause = String::from_utf8_lossy(&output.stderr);
            return Err(Error::Refused(format!(
                "cannot learn the server's {name}: {}",
                cause.trim()
            )));
        }
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    }

    /// Whether it was told to stop before the end of the WAL.
    pub(super) fn has_target(&self) -> Result<bool> {
        for name in TARGETS {
            if !self.setting(name)?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
