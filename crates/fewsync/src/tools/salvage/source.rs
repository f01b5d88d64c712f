//! Opens a damaged database as far as it goes, and writes nothing.

use std::path::Path;
use std::sync::Arc;

use fewsync_disk::{Access, FilePolicy, SlotFile};
use fewsync_log::Position;
use fewsync_log::salvage::Remains;

use super::{Loss, unless_passing};
use crate::budget::Budget;
use crate::engine::{DATA_FILE, ROOT_FILE};
use crate::maintenance::{Contents, ROOT_FORMAT, Root, Stage};
use crate::store::{Reserve, Store, header};
use crate::{Error, ErrorKind, Options, Result};

pub(super) struct Source {
    pub(super) contents: Contents,
    pub(super) log: Remains,
    /// The log was durable up to here.
    pub(super) log_floor: Position,
    _lock: Arc<fewsync_disk::DirLock>,
}

impl Source {
    pub(super) fn open(dir: &Path, options: &Options, losses: &mut Vec<Loss>) -> Result<Self> {
        let (volume, root_path) = (&options.volume.hold(dir)?, dir.join(ROOT_FILE));
        let lock = Arc::new(volume.lock(dir, false)?);
        let data = volume.open(&dir.join(DATA_FILE), Access::Read, FilePolicy::BUFFERED);
        let data = unless_passing(data.map_err(fewsync_disk::Error::missing_is_damage))?;
        let read = unless_passing(SlotFile::read(volume, &root_path, ROOT_FORMAT))?;
        // A newer format is no damage.
        if let Err(error) = &read
            && error.kind() == ErrorKind::Unsupported
        {
            return Err(error.clone());
        }
        let salvaged = read.map(|record| (record, false));
        let salvaged = salvaged.or_else(|_| SlotFile::salvage(volume, &root_path, ROOT_FORMAT));
        let root = match unless_passing(salvaged)? {
            Ok((record, may_be_old)) => {
                let what = format!(
                    "one slot of {} is unreadable, and with it perhaps the last checkpoint",
                    root_path.display()
                );
                losses.extend(may_be_old.then(|| Loss::general(what)));
                Root::decode(&root_path, &record)?
            }
            Err(error) => {
                let id = match &data {
                    Ok(file) => unless_passing(header::database_id(file))?.ok(),
                    Err(_) => None,
                };
                let message =
                    format!("{}: there is no database here, or too little of one", dir.display());
                let id = id.ok_or_else(|| Error::new(ErrorKind::NotFound, message))?;
                losses.push(Loss::general(format!("all that was checkpointed: {error}")));
                Root::new(id, id, Stage::Ready, Position::START)
            }
        };
        if root.stage == Stage::Draft {
            losses.push(Loss::general("all that an unfinished restore had yet to copy".into()));
        }
        let contents = data.and_then(|file| {
            let (reserve, budget) =
                (Reserve::new(volume, dir), Budget { total: options.memory_bytes });
            let store = Store::new(file, reserve, Arc::clone(&lock), budget, 0);
            store.ignore_the_end();
            Contents::read(&store, &root, &root_path)
        });
        // Nor is a codec that this build lacks.
        if let Err(error) = &contents
            && error.kind() == ErrorKind::Unsupported
        {
            return Err(error.clone());
        }
        let contents = unless_passing(contents)?.unwrap_or_else(|error: Error| {
            let what = format!("all that was checkpointed: {error}");
            losses.extend((!root.directory.is_empty()).then(|| Loss::general(what)));
            Contents::default()
        });
        let log = Remains::open(volume, dir, root.database_id, root.log_start)?;
        Ok(Self { contents, log, log_floor: root.log_floor, _lock: lock })
    }
}
