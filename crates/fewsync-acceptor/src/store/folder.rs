//! A store's directory, and the names in it.

use std::fs::Permissions;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fewsync_disk::{
    Access, Error, ErrorKind, File, FilePolicy, Result, SyncPolicy, SyncSite, Volume,
};

use super::{CONTROL_NAME, FileReader, Packing};
use crate::wal::{Boundary, Flaw, Layout, Parser, Tli};
use crate::{Archive, Lsn};

pub(super) const PARTIAL: &str = ".partial";
const MAX_HISTORY_BYTES: u64 = 2 << 20;
const DRAFT: &str = ".fewsync-draft.";
pub(crate) const SPARE: &str = ".fewsync-spare.";

/// While a timeline's directory has one of these, its other files count for nothing.
pub(crate) const PULLING: &str = "fewsync.pulling";
pub(crate) const DELETING: &str = "fewsync.deleting";

/// Where a store is, and how its files reach the device.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) volume: Volume,
    pub(crate) dir: PathBuf,
    pub(crate) policy: FilePolicy,
    /// Whether new files are for the owner's group to read too, as those of the cluster are.
    pub(crate) has_group_access: Arc<AtomicBool>,
}

impl Place {
    /// Its files are direct where that works, and private to their owner.
    pub(crate) fn new(volume: &Volume, dir: &Path) -> Self {
        let mut policy = FilePolicy::DIRECT;
        policy.permissions = Some(0o600);
        Self { volume: volume.clone(), dir: dir.into(), policy, has_group_access: Arc::default() }
    }

    /// A directory within it.
    pub(crate) fn child(&self, name: &str) -> Self {
        Self { dir: self.dir.join(name), ..self.clone() }
    }

    /// Gives a new file or directory the cluster's group access, whatever the umask is.
    pub(crate) fn share(&self, path: &Path) -> Result<()> {
        if !self.has_group_access.load(Relaxed) {
            return Ok(());
        }
        let mode = Permissions::from_mode(if path.is_dir() { 0o750 } else { 0o640 });
        std::fs::set_permissions(path, mode).map_err(|cause| Error::io("set the mode", path, cause))
    }

    fn open(&self, name: &str, access: Access, policy: FilePolicy) -> Result<File> {
        let file = self.volume.open(&self.dir.join(name), access, policy)?;
        if access == Access::CreateNew {
            self.share(file.path())?;
        }
        Ok(file)
    }

    /// The same directory, wherever it is moved to. A failed sync of it is final for this value alone.
    pub(crate) fn hold(&self) -> Result<Self> {
        Ok(Self { volume: self.volume.hold(&self.dir)?, ..self.clone() })
    }

    /// Opens a file through the page cache, for reads and writes of any size.
    pub(crate) fn open_buffered(&self, name: &str, access: Access) -> Result<File> {
        let mut policy = self.policy;
        policy.buffering = fewsync_disk::Buffering::On;
        self.open(name, access, policy)
    }

    /// A file's bytes, if there is such a file.
    pub(crate) fn open_reader(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>> {
        match self.open_buffered(name, Access::Read) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => Ok(Some(Box::new(FileReader::new(opened?)))),
        }
    }

    /// Makes or replaces a file durably. `fill` is given where to write it.
    pub(crate) fn put_file<E: From<Error>>(
        &self,
        name: &str,
        fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let volume = self.volume.hold(&self.dir)?;
        // A crash may have left the draft's name on a finished file too, so it is never written over.
        let name_of_draft = format!("{DRAFT}{:x}", self.volume.nonce());
        let (draft, file) =
            (self.dir.join(&name_of_draft), self.open_buffered(&name_of_draft, Access::CreateNew)?);
        let made = fill(&mut |bytes| file.write(bytes, file.size())).and_then(|()| {
            file.sync(SyncSite("wal.file"))?;
            Ok(volume.rename(&draft, &self.dir.join(name))?)
        });
        made.inspect_err(|_| volume.discard(&draft))?;
        Ok(volume.sync_dir(&self.dir, SyncSite("wal.file.name"))?)
    }

    /// The timelines that have a history file.
    pub(crate) fn histories(&self) -> Result<Vec<Tli>> {
        Ok(self.volume.list(&self.dir)?.iter().filter_map(|name| Tli::of_history(name)).collect())
    }

    /// Removes what an interrupted [`put_file`](Self::put_file) left.
    pub(crate) fn remove_drafts(&self) -> Result<()> {
        let names = self.volume.list(&self.dir)?;
        names
            .iter()
            .filter(|name| name.starts_with(DRAFT))
            .try_for_each(|name| self.volume.remove(&self.dir.join(name)))
    }

    /// Whether it has a control file or a segment. With only the latter, the store is damaged.
    pub(crate) fn holds_store(&self) -> Result<bool> {
        let names = self.names_if_any()?;
        let is_void = names.iter().any(|name| name == PULLING || name == DELETING);
        Ok(!is_void && names.iter().any(|name| name == CONTROL_NAME || is_segment(name)))
    }

    /// None, if there is no such directory.
    pub(crate) fn names_if_any(&self) -> Result<Vec<String>> {
        match self.volume.list(&self.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            names => names,
        }
    }

    /// Whether it has spares, or if WAL `is_removed` more than one segment.
    pub(crate) fn may_need_upkeep(&self, is_removed: bool) -> Result<bool> {
        let names = self.names_if_any()?;
        let segments = names.iter().filter(|name| is_segment(name)).count();
        Ok(names.iter().any(|name| name.starts_with(SPARE)) || (is_removed && segments > 1))
    }
}

fn is_segment(name: &str) -> bool {
    FileName::parse(name).is_some()
}

/// The name of a segment's file, in any of the forms that `pg_receivewal` gives it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileName<'a> {
    stem: &'a str,
    pub(crate) packing: Option<Packing>,
    pub(crate) is_partial: bool,
}

impl<'a> FileName<'a> {
    pub(crate) fn parse(name: &'a str) -> Option<Self> {
        let (stem, suffix) = name.split_at_checked(24)?;
        let (suffix, is_partial) =
            suffix.strip_suffix(PARTIAL).map_or((suffix, false), |rest| (rest, true));
        let packing = Packing::ALL.into_iter().find(|packing| packing.suffix() == suffix);
        let is_known = (packing.is_some() || suffix.is_empty())
            && stem.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_known.then_some(Self { stem, packing, is_partial })
    }

    /// Of several files for one segment, the least doubtful counts. `pg_receivewal` may leave a partial
    /// one behind. Without a journal, a power cut may bring a removed name back on another's bytes.
    pub(crate) fn doubt(self) -> (bool, bool) {
        (self.is_partial, self.packing.is_none())
    }

    pub(crate) fn segment(self, layout: Layout) -> Option<(Tli, Lsn)> {
        layout.parse_name(self.stem)
    }
}

/// The files of one of PostgreSQL's timelines.
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub(crate) place: Place,
    /// If there is one, the files are read from it, and `place` only names it in errors.
    pub(crate) archive: Option<Arc<dyn Archive>>,
    pub(crate) layout: Layout,
    pub(crate) timeline: Tli,
    /// A proposer's WAL need not carry it.
    pub(crate) system_id: Option<u64>,
}

impl Folder {
    pub(crate) fn parser(&self, from: Boundary) -> Parser {
        let parser = Parser::new(self.layout, from);
        self.system_id.map_or(parser, |system_id| parser.of_cluster(system_id, self.timeline))
    }

    /// The names that a segment may have, in the order of [`FileName::doubt`], and then again
    /// because a writer may be moving the file along them.
    pub(crate) fn names(&self, segment: Lsn) -> impl Iterator<Item = String> + use<> {
        let (done, packed) = (self.final_name(segment), Packing::ALL.map(Packing::suffix));
        let suffixes = packed.into_iter().chain(["", PARTIAL, ""]).chain(packed);
        suffixes.map(move |suffix| format!("{done}{suffix}"))
    }

    /// A segment gets this name only once all of it is durable.
    pub(crate) fn final_name(&self, segment: Lsn) -> String {
        self.layout.name(self.timeline, segment)
    }

    pub(crate) fn partial_name(&self, segment: Lsn) -> String {
        self.final_name(segment) + PARTIAL
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.place.dir.join(name)
    }

    pub(crate) fn open(&self, name: &str, access: Access) -> Result<File> {
        self.place.open(name, access, self.place.policy)
    }

    /// A file's bytes as they are stored, if there is such a file.
    pub(crate) fn open_stored(&self, name: &str) -> Result<Option<Box<dyn Read + Send>>> {
        match &self.archive {
            Some(archive) => archive.get(name).map_err(|cause| self.unreadable(name, cause)),
            None => self.place.open_reader(name),
        }
    }

    /// A history file, if there is one.
    pub(crate) fn read_history(&self, timeline: Tli) -> Result<Option<Vec<u8>>> {
        let (name, mut history) = (timeline.history_name(), Vec::new());
        let Some(stored) = self.open_stored(&name)? else { return Ok(None) };
        stored
            .take(MAX_HISTORY_BYTES)
            .read_to_end(&mut history)
            .map_err(|cause| self.unreadable(&name, cause))?;
        Ok(Some(history))
    }

    fn unreadable(&self, name: &str, cause: std::io::Error) -> Error {
        Error::io_only("read", &self.path(name), cause)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.place.volume.rename(&self.path(from), &self.path(to))
    }

    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        self.place.volume.remove(&self.path(name))
    }

    pub(crate) fn sync_names(&self, site: SyncSite) -> Result<()> {
        match self.place.policy.sync {
            SyncPolicy::Never => Ok(()),
            _ => self.place.volume.sync_dir(&self.place.dir, site),
        }
    }

    pub(crate) fn offset(&self, at: Lsn) -> u64 {
        at.offset_in(self.layout.segment_bytes)
    }

    /// In PostgreSQL's words, which people search for.
    pub(crate) fn removed(&self, at: Lsn, start: Lsn) -> Error {
        let name = self.final_name(at);
        let message = format!(
            "requested WAL segment {name} has already been removed; the WAL here begins at {start}"
        );
        Error::new(ErrorKind::Dropped, &self.place.dir, message)
    }

    pub(crate) fn damage(&self, flaw: &Flaw) -> Error {
        Error::damaged(&self.path(&self.final_name(flaw.at)), self.offset(flaw.at), flaw)
    }
}
