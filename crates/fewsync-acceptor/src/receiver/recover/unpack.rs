//! Fills a data directory from a backup. `pg_control` comes last, so no server starts on a part.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use super::settings::{self, AUTO_CONF};
use super::{RecoveryPlan, RecoveryTarget};
use crate::error::io_error;
use crate::receiver::backup::{BackupStore, FileSum, Tablespace};
use crate::{Error, Result};

const CONTROL: &str = "global/pg_control";
const WRITEBACK_BYTES: u64 = 8 << 20;

/// The directories that a recovery fills. Dropping it unfinished empties them again.
pub(super) struct Destination {
    pub(super) data: PathBuf,
    /// Of each of the backup's archives.
    roots: Vec<PathBuf>,
    /// Each with whether it was there before.
    claimed: Vec<(PathBuf, bool)>,
    /// That of the cluster's files, which says whether its group may read them.
    file_mode: u32,
    control: Vec<u8>,
}

fn for_reader(error: Error) -> io::Error {
    io::Error::other(error)
}

impl Destination {
    /// Makes `dir`, or sees that it is empty.
    fn claim(&mut self, dir: &Path, remedy: &str) -> Result<()> {
        let was_there = match fs::read_dir(dir).map(|mut entries| entries.next().is_none()) {
            Ok(true) => true,
            Ok(false) => {
                return Err(Error::Refused(format!(
                    "{}: it is not empty; {remedy}",
                    dir.display()
                )));
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => false,
            Err(cause) => return Err(io_error("list the directory", dir)(cause)),
        };
        fs::create_dir_all(dir).map_err(io_error("create the directory", dir))?;
        self.claimed.push((dir.into(), was_there));
        Ok(())
    }

    fn empty(&self) -> Result<()> {
        for (dir, _) in &self.claimed {
            for entry in fs::read_dir(dir).map_err(io_error("list the directory", dir))? {
                let entry = entry.map_err(io_error("list the directory", dir))?;
                let (path, is_dir) =
                    (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
                let removed =
                    if is_dir { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
                removed.map_err(io_error("remove", &path))?;
            }
        }
        Ok(())
    }

    fn set_mode(&self, path: &Path) -> Result<()> {
        let mode = if path.is_dir() {
            self.file_mode | (self.file_mode & 0o440) >> 2
        } else {
            self.file_mode
        };
        fs::set_permissions(path, Permissions::from_mode(mode))
            .map_err(io_error("set the mode", path))
    }

    fn create(&self, path: &Path) -> Result<File> {
        let file = File::create_new(path).map_err(io_error("create", path))?;
        let mode = Permissions::from_mode(self.file_mode);
        file.set_permissions(mode).map_err(io_error("set the mode", path))?;
        Ok(file)
    }

    fn unpack_entry(
        &mut self,
        root: &Path,
        tablespace: Option<&Tablespace>,
        entry: &mut tar::Entry<'_, impl Read>,
        files: &mut FileSum,
    ) -> io::Result<()> {
        let (name, kind) =
            (PathBuf::from(OsStr::from_bytes(&entry.path_bytes())), entry.header().entry_type());
        if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other(format!("{name:?} lies outside the backup")));
        }
        let path = root.join(&name);
        if kind.is_dir() {
            fs::create_dir_all(&path)
                .map_err(io_error("create the directory", &path))
                .map_err(for_reader)?;
            return self.set_mode(&path).map_err(for_reader);
        } else if !kind.is_file() {
            // The only links are those of tablespaces, which may have been given other places.
            return Ok(());
        } else if path == self.data.join(CONTROL) {
            self.control.clear();
            return files.read(entry, tablespace, |bytes| self.control.write_all(bytes));
        } else if path == self.data.join("standby.signal") {
            return files.read(entry, tablespace, |_| Ok(()));
        } else if path == self.data.join("backup_label") {
            // The server makes this first entry with the cluster's own mode.
            self.file_mode = 0o600 | (entry.header().mode()? & 0o040);
        }
        let (mut file, mut written, mut advised) = (self.create(&path).map_err(for_reader)?, 0, 0);
        files.read(entry, tablespace, |bytes| {
            file.write_all(bytes).map_err(io_error("write", &path)).map_err(for_reader)?;
            written += bytes.len() as u64;
            if written - advised >= WRITEBACK_BYTES {
                start_writeback(&file, advised..written);
                advised = written;
            }
            Ok(())
        })
    }

    /// Makes or replaces a file of the data directory, and syncs nothing.
    pub(super) fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let path = self.data.join(name);
        fs::write(&path, content).map_err(io_error("write", &path))?;
        self.set_mode(&path)
    }

    /// Lets a server start.
    pub(super) fn write_control(&self) -> Result<()> {
        self.write(CONTROL, &self.control)
    }

    /// Linux flushes a whole file system at once, where each of thousands of files would cost a flush.
    fn sync(&self) -> Result<()> {
        for (dir, _) in &self.claimed {
            #[cfg(target_os = "linux")]
            let synced = File::open(dir).and_then(|dir| Ok(rustix::fs::syncfs(dir)?));
            #[cfg(not(target_os = "linux"))]
            let synced = sync_tree(dir).and_then(|()| File::open(dir.join(".."))?.sync_all());
            synced.map_err(io_error("sync", dir))?;
        }
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
fn sync_tree(path: &Path) -> io::Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_dir() {
        for entry in fs::read_dir(path)? {
            sync_tree(&entry?.path())?;
        }
    }
    if kind.is_symlink() { Ok(()) } else { File::open(path)?.sync_all() }
}

/// Has the kernel begin to write a large file out, so that little is left for the sync.
#[cfg(target_os = "linux")]
fn start_writeback(file: &File, bytes: Range<u64>) {
    let len = std::num::NonZero::new(bytes.end - bytes.start);
    // It is only advice. Pages that are still dirty stay in the cache.
    let _ = rustix::fs::fadvise(file, bytes.start, len, rustix::fs::Advice::DontNeed);
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File, _: Range<u64>) {}

impl Drop for Destination {
    fn drop(&mut self) {
        let mut made = self.claimed.iter().rev().filter(|(_, was_there)| !was_there);
        let remove =
            |(dir, _): &(PathBuf, bool)| fs::remove_dir(dir).map_err(io_error("remove", dir));
        if let Err(error) = self.empty().and_then(|()| made.try_for_each(remove)) {
            tracing::warn!(%error, "the files of an unfinished recovery were left behind");
        }
    }
}

impl RecoveryPlan {
    /// Fills `data_dir`, which must be empty or new, so that a server started on it recovers and is
    /// then promoted. It is durable when this returns, and after a failure it is empty again.
    ///
    /// `restore_command` must give the plan's sources to [`Restore::fetch`](crate::Restore::fetch),
    /// with [`until`](crate::Restore::until) the plan's end if it has a target. `end_command` should call [`end_recovery`](crate::end_recovery).
    pub fn prepare(
        &self,
        data_dir: impl AsRef<Path>,
        restore_command: &str,
        end_command: &str,
    ) -> Result<()> {
        let moves = &self.recovery.tablespaces;
        let locations =
            Vec::from_iter(self.record.archives.iter().filter_map(|own| own.tablespace.as_ref()));
        if let Some((old, _)) = moves
            .iter()
            .find(|(old, _)| locations.iter().all(|own| *old != Path::new(&own.location)))
        {
            return Err(Error::Settings(format!(
                "backup {} has no tablespace in {}",
                self.backup.name,
                old.display()
            )));
        }
        let moved = |_, old: &Path| {
            moves.iter().find(|(from, _)| from == old).map_or(old, |(_, to)| to).into()
        };
        let mut destination = self.claim(data_dir.as_ref(), moved)?;
        for location in &self.new_tablespaces {
            if destination.claimed.iter().all(|(dir, _)| dir != location) {
                destination.claim(location, "the WAL makes a tablespace there, so move it away")?;
            }
        }
        self.fill(&mut destination)?;

        let path = destination.data.join(AUTO_CONF);
        let mut conf = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.map_err(io_error("read", &path))?,
        };
        if conf.last().is_some_and(|last| *last != b'\n') {
            conf.push(b'\n');
        }
        conf.extend(
            self.settings(restore_command, self.recovery.target != RecoveryTarget::End, "promote")
                .bytes(),
        );
        conf.extend(settings::line("recovery_end_command", end_command).bytes());
        destination.write(AUTO_CONF, &conf)?;
        destination.sync()?;
        destination.write_control()?;
        destination.sync()?;
        destination.claimed.clear();
        Ok(())
    }

    /// `place` says where the tablespace with an id and a location goes.
    pub(super) fn claim(
        &self,
        data: &Path,
        place: impl Fn(u32, &Path) -> PathBuf,
    ) -> Result<Destination> {
        let data = crate::absolute(data);
        let mut destination = Destination {
            data: data.clone(),
            roots: Vec::new(),
            claimed: Vec::new(),
            file_mode: 0o600,
            control: Vec::new(),
        };
        destination.claim(&data, "move it away, or name another directory")?;
        for archive in &self.record.archives {
            let root = match &archive.tablespace {
                None => data.clone(),
                Some(own) if Path::new(&own.location).is_relative() => {
                    data.join(format!("pg_tblspc/{}", own.oid))
                }
                Some(own) => {
                    let root = place(own.oid, own.location.as_ref());
                    destination.claim(&root, "move it away, or give this tablespace another place with --tablespace-mapping")?;
                    root
                }
            };
            destination.roots.push(root);
        }
        Ok(destination)
    }

    /// Puts in all but `pg_control` and the settings, from the first store with a sound copy.
    pub(super) fn fill(&self, destination: &mut Destination) -> Result<()> {
        let mut stores = self.stores.iter().peekable();
        while let Some(store) = stores.next() {
            match self.unpack(store, destination) {
                Ok(()) => break,
                Err(error) if stores.peek().is_none() => return Err(error),
                Err(error) => {
                    self.recovery.check_stopper()?;
                    self.recovery
                        .sources
                        .events
                        .tell(format_args!("warning: {error}; trying another copy"));
                    destination.empty()?;
                }
            }
        }
        // pg_verifybackup looks for the backup's own WAL here.
        for segment in self.layout.segments(self.backup.start_lsn, self.backup.end_lsn) {
            self.recovery.check_stopper()?;
            let last_byte = self.layout.segment_end(segment).min(self.backup.end_lsn).back(1);
            let name = self.layout.name(self.lineage.timeline_at(last_byte), segment);
            let path = destination.data.join("pg_wal").join(&name);
            if !self.recovery.sources.clone().until(self.end_lsn).fetch(&name, &path)? {
                return Err(Error::Refused(format!("{name} has been removed meanwhile")));
            }
            destination.set_mode(&path)?;
        }
        destination.write("recovery.signal", b"")
    }

    fn unpack(&self, store: &BackupStore, destination: &mut Destination) -> Result<()> {
        let (record, mut files) = (&self.record, FileSum::default());
        // The server sends the data directory last, and it holds the others' links.
        for (archive, root) in record.archives.iter().zip(destination.roots.clone()).rev() {
            let tablespace = archive.tablespace.as_ref();
            if let Some(own) = tablespace {
                let link = destination.data.join(format!("pg_tblspc/{}", own.oid));
                let made = if link == root {
                    fs::create_dir_all(&link)
                } else {
                    std::os::unix::fs::symlink(&root, &link)
                };
                made.map_err(io_error("create", &link))?;
            }
            store.read_archive(record, archive, &mut |entry| {
                self.recovery.check_stopper().map_err(for_reader)?;
                destination.unpack_entry(&root, tablespace, entry, &mut files)
            })?;
            destination.set_mode(&root)?;
        }
        store.check_manifest(record, &files)?;
        let path = destination.data.join("backup_manifest");
        let copied = io::copy(&mut store.read_manifest(record), &mut destination.create(&path)?);
        copied.map(drop).map_err(|cause| crate::error::unwrap_io(cause, io_error("write", &path)))
    }
}
