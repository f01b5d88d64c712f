//! A new database that is filled from elsewhere, and does not open until all of it is there.

use std::path::Path;

use fewsync_disk::{FilePolicy, SlotFile, SyncSite, Volume};
use fewsync_log::Position;

use super::open::{ROOT_FILE, is_content};
use crate::maintenance::{ROOT_FORMAT, Root, Stage};
use crate::options::Draft;
use crate::{Error, ErrorKind, Result};

/// A draft's log begins later than a new database's. So a feed from the start falls behind, instead of
/// leaving out the restored data in silence.
const LOG_START: Position = Position::new(4096);

fn is_draft(volume: &Volume, dir: &Path) -> Result<bool> {
    let path = dir.join(ROOT_FILE);
    let root = SlotFile::read(volume, &path, ROOT_FORMAT).and_then(|r| Root::decode(&path, &r));
    match root {
        Ok(root) => Ok(root.stage == Stage::Draft),
        Err(error) if error.kind() == fewsync_disk::ErrorKind::Io => Err(error.into()),
        // What cannot be shown to be a draft is never overwritten.
        Err(_) => Ok(false),
    }
}

fn remove_content(volume: &Volume, dir: &Path) -> Result<()> {
    let names = volume.list(dir)?.into_iter().filter(|name| is_content(name));
    Ok(names.map(|name| dir.join(name)).try_for_each(|path| volume.remove(&path))?)
}

impl Draft {
    /// Writes the root of a draft, in a directory that holds no database or an unfinished draft.
    pub(super) fn begin(
        self,
        volume: &Volume,
        dir: &Path,
        policy: FilePolicy,
    ) -> Result<(Option<SlotFile>, Root)> {
        let (path, id) = (dir.join(ROOT_FILE), volume.nonce());
        let root = Root::new(id, self.family_id.unwrap_or(id), Stage::Draft, LOG_START);
        if !volume.list(dir)?.iter().any(|name| name == ROOT_FILE || is_content(name)) {
            let slots = SlotFile::create(volume, &path, ROOT_FORMAT, policy, &root.encode())?;
            return Ok((Some(slots), root));
        }
        if !is_draft(volume, dir)? {
            let message = format!(
                "{}: it holds a database, which is never overwritten; choose a new directory",
                dir.display()
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        // The root says that this is a draft until it is updated, at the first checkpoint.
        let slots = SlotFile::open(volume, &path, ROOT_FORMAT, policy)?;
        remove_content(volume, dir)?;
        Ok((Some(slots), root))
    }

    /// The root goes last, so that whatever a crash leaves is still known for a draft.
    pub(crate) fn discard(volume: &Volume, dir: &Path) -> Result<()> {
        let _lock = volume.lock(dir, true)?;
        if is_draft(volume, dir)? {
            remove_content(volume, dir)?;
            volume.sync_dir(dir, SyncSite("draft.discard"))?;
            volume.remove(&dir.join(ROOT_FILE))?;
        }
        Ok(())
    }
}
