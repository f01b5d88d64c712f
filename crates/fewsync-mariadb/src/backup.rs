//! Online backups. Each is one of the engine's, whose tree `restored` also has the server's files
//! that define the tables, and the position in the binlog. [`restore`](crate::restore) reads those.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fewsync::{Backups, Durability, Snapshot};

use crate::catalog::Catalog;
use crate::error::{Error, Result};

pub(crate) const RESTORED_TREE: &str = "restored";
/// A file's key is this, and then its path in the data directory.
pub(crate) const FILE_PREFIX: &[u8] = b"file/";
/// It is there until a restore has written the files.
pub(crate) const UNFINISHED_KEY: &[u8] = b"unfinished";
/// The binlog's file, the offset in it, and the GTIDs, each as text.
pub(crate) const POSITION_KEYS: [&[u8]; 3] = [b"binlog_file", b"binlog_position", b"gtid"];

/// Every server makes these for itself.
const SYSTEM_FOLDERS: [&str; 4] = ["mysql", "performance_schema", "sys", "lost+found"];

/// A backup that is being gathered.
pub(crate) struct Cut {
    backups: Backups,
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    snapshot: Option<Snapshot>,
    /// The tables of other engines.
    left_out: Vec<PathBuf>,
}

/// Where the server keeps the definition of the table or partition at `path`, within its data directory.
pub(crate) fn frm_of(path: &[u8]) -> Vec<u8> {
    let path = path.strip_prefix(b"./").unwrap_or(path);
    let end = path.windows(3).position(|part| part == b"#P#").unwrap_or(path.len());
    [&path[..end], b".frm"].concat()
}

fn list(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(dir).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|cause| Error::file(dir, &cause))?;
    // Such names are the engines' own folders, and tables that an ALTER has yet to finish.
    paths.retain(|path| !matches!(path.file_name().map(OsStr::as_bytes), Some([b'#' | b'.', ..])));
    paths.sort();
    Ok(paths)
}

/// The table that a `.TRN` file names, which has a backslash before a quote or another backslash.
fn table_of_trigger(file: &[u8]) -> Option<Vec<u8>> {
    let mut lines = file.split(|byte| *byte == b'\n');
    let mut bytes = lines.find_map(|line| line.strip_prefix(b"trigger_table="))?.iter().copied();
    let next = || match bytes.next()? {
        b'\\' => bytes.next().map(|byte| if byte == b'n' { b'\n' } else { byte }),
        plain => Some(plain),
    };
    Some(std::iter::from_fn(next).collect())
}

impl Cut {
    /// Does the slow preparations, before anybody is held back.
    pub(crate) fn begin(catalog: &Catalog, to: &Path) -> Result<Self> {
        if crate::restore::restored_tree(&catalog.db)?.is_none() {
            catalog
                .transact(Durability::Buffered, |txn| Ok(txn.tree(RESTORED_TREE).map(drop)?))?;
        }
        // A database that can no longer write needs its backup most.
        if let Err(error) = catalog.db.checkpoint() {
            catalog.log_error("the next backup will copy recent changes again", &error.into());
        }
        let entries = BTreeMap::from([(UNFINISHED_KEY.into(), Vec::new())]);
        Ok(Self { backups: Backups::directory(to), entries, snapshot: None, left_out: Vec::new() })
    }

    /// The caller holds DDL back.
    pub(crate) fn read_definitions(&mut self, catalog: &Catalog, data_dir: &Path) -> Result<()> {
        let own_path = |path: &Vec<u8>| data_dir.join(OsStr::from_bytes(&frm_of(path)));
        let own = BTreeSet::from_iter(catalog.paths_under(b"./").iter().map(own_path));
        let is_users = |dir: &&PathBuf| !SYSTEM_FOLDERS.iter().any(|name| dir.ends_with(name));
        for folder in list(data_dir)?.iter().filter(|path| path.is_dir()).filter(is_users) {
            for path in list(folder)? {
                let kind = path.extension().and_then(OsStr::to_str).unwrap_or_default();
                if !["frm", "par", "opt", "TRG", "TRN"].contains(&kind) {
                    continue;
                }
                let file = fs::read(&path).map_err(|cause| Error::file(&path, &cause))?;
                let is_wanted = match kind {
                    "opt" => true,
                    "TRN" => table_of_trigger(&file).is_some_and(|table| {
                        let name = catalog.server.file_name_of(&table);
                        own.contains(&folder.join(OsStr::from_bytes(&frm_of(&name))))
                    }),
                    _ => {
                        own.contains(&path.with_extension("frm")) || file.starts_with(b"TYPE=VIEW")
                    }
                };
                let within = path.strip_prefix(data_dir).unwrap_or(&path);
                if is_wanted {
                    self.entries
                        .insert([FILE_PREFIX, within.as_os_str().as_bytes()].concat(), file);
                } else if kind == "frm" {
                    self.left_out.push(within.with_extension(""));
                }
            }
        }
        Ok(())
    }

    /// The caller holds commits back, so that the snapshot has just those before `position`.
    pub(crate) fn take_snapshot(&mut self, catalog: &Catalog, position: [&[u8]; 3]) -> Result<()> {
        catalog.check_agrees_with_binlog()?;
        self.entries.extend(POSITION_KEYS.map(Vec::from).into_iter().zip(position.map(Vec::from)));
        self.snapshot = Some(catalog.db.snapshot());
        Ok(())
    }

    /// A warning of what the backup lacks, or nothing.
    pub(crate) fn omissions(&self) -> String {
        let Some(first) = self.left_out.first() else { return String::new() };
        let (count, first) = (self.left_out.len(), first.display());
        format!("the backup lacks other engines' tables, {count} in all, such as {first}")
    }

    /// Copies it, keeps the newest `keep` backups or else all, and says what was done.
    pub(crate) fn store(&mut self, catalog: &Catalog, keep: usize) -> Result<String> {
        let snapshot = self.snapshot.take().expect("the caller has taken it");
        let backup =
            catalog.db.backup_snapshot(&self.backups, snapshot, RESTORED_TREE, &self.entries)?;
        // The count of what was copied also has the packs' own headers.
        let (number, copied, bytes) =
            (backup.number, backup.copied_bytes.min(backup.bytes), backup.bytes);
        if keep > 0 {
            self.backups.keep_newest(keep).map_err(|error| {
                Error::Refused(format!("backup {number} is stored, but older ones stay: {error}"))
            })?;
        }
        let [file, offset, gtid] = POSITION_KEYS.map(|key| self.entries[key].escape_ascii());
        let position = match self.entries[POSITION_KEYS[0]].is_empty() {
            true => "without a binlog".into(),
            false => format!("at {file}:{offset}"),
        };
        Ok(format!("backup {number} copied {copied} of {bytes} bytes, {position}, GTID '{gtid}'"))
    }
}
