//! WAL from another tool's archive, fetched by a shell command and checked before it is used.

use std::fmt;
use std::process::{Command, Stdio};

use fewsync_disk::Volume;
use tempfile::TempDir;

use super::directory::Cluster;
use crate::error::io_error;
use crate::store::{Folder, Place, Scanner};
use crate::wal::{Boundary, Tli};
use crate::{Error, Lsn, Result};

/// `cp`, pgBackRest and Barman exit with the first for a file that they lack, and WAL-G with the second.
const NO_SUCH_FILE: [i32; 2] = [1, 74];

/// A command in which `{file}` stands for a file's name, and `{path}` for where to put it.
#[derive(Clone, Debug)]
pub(crate) struct OtherArchive(pub(crate) String);

/// A file that has been fetched, in a scratch directory.
pub(crate) struct Fetched {
    pub(crate) folder: Folder,
    _scratch: TempDir,
}

/// The command may hold a password.
impl fmt::Display for OtherArchive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the other archive")
    }
}

impl OtherArchive {
    pub(crate) fn check(&self) -> Result<()> {
        if self.0.contains("{file}") && self.0.contains("{path}") {
            return Ok(());
        }
        Err(Error::Settings("the other archive's command must have {file} and {path} in it".into()))
    }

    /// `name` is that of a segment of `timeline`, or of its history.
    pub(crate) fn fetch(
        &self,
        cluster: Cluster,
        timeline: Tli,
        name: &str,
    ) -> Result<Option<Fetched>> {
        let scratch = TempDir::with_prefix("fewsync-");
        let scratch = scratch.map_err(io_error("make a directory", &std::env::temp_dir()))?;
        let path = scratch.path().join(name);
        let script = self.0.replace("{file}", name).replace("{path}", "\"$1\"");
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script, "sh"]).arg(&path).stdin(Stdio::null());
        let status = shell.status().map_err(io_error("run", "/bin/sh".as_ref()))?;
        if status.code().is_some_and(|code| NO_SUCH_FILE.contains(&code)) {
            return Ok(None);
        }
        if !status.success() || !path.is_file() {
            return Err(Error::Network(format!("{self} gave no {name}, and ended with {status}")));
        }
        let folder = cluster.folder(&Place::new(&Volume::default(), scratch.path()), timeline);
        Ok(Some(Fetched { folder, _scratch: scratch }))
    }
}

impl Fetched {
    /// The file may be shorter than a segment.
    pub(crate) fn scanner(&self, segment: Lsn) -> Scanner {
        Scanner::new(&self.folder, [(segment, self.folder.final_name(segment))].into())
    }

    /// Where its WAL ends. An unfinished copy ends in zeros, so a flaw before those is damage.
    pub(crate) fn end(&self, segment: Lsn) -> Result<Lsn> {
        let (mut scanner, segment_end) =
            (self.scanner(segment), self.folder.layout.segment_end(segment));
        let (mut at, mut zeros) = (segment, segment);
        while at < segment_end {
            let bytes = scanner.read_known(at, segment_end)?;
            if let Some(last) = bytes.iter().rposition(|byte| *byte != 0) {
                zeros = at + last as u64;
            }
            at = at + bytes.len() as u64;
        }
        let mut parser = self.folder.parser(Boundary::first(segment));
        scanner.follow(&mut parser, zeros).map_err(|damage| {
            Error::Refused(format!("the other archive's copy is not this cluster's WAL: {damage}"))
        })?;
        while parser.at() < segment_end {
            if scanner.step(&mut parser, segment_end)?.is_some() {
                return Ok(parser.whole().end);
            }
        }
        Ok(segment_end)
    }
}
