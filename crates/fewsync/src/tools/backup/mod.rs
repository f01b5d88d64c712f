//! Backups. Each is a manifest over packs, and shares with earlier ones the packs that it can.

mod manifest;
mod pace;
mod pack;
mod repository;
mod restore;
mod take;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use fewsync_disk::{Archive, Volume};

use manifest::Manifest;
use pack::{PackName, PackReader};
use repository::Repository;

use crate::{Error, Result};

/// A place for the backups of one database, and of those that were restored from them.
///
/// ```
/// # fn main() -> fewsync::Result<()> {
/// # let dir = tempfile::tempdir().unwrap();
/// # let [live, kept, new] = ["live", "kept", "new"].map(|name| dir.path().join(name));
/// use fewsync::{Backups, Database, Options};
///
/// let (db, backups) = (Database::open(live)?, Backups::directory(kept));
/// db.backup(&backups)?;
/// backups.keep_newest(7)?;
///
/// let restored = Options::new().restore(&backups, new)?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Backups(Repository);

/// One finished backup.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backup {
    /// Its number. The first backup has 1.
    pub number: u64,
    /// When it began, to the second.
    pub time: SystemTime,
    /// Its size.
    pub bytes: u64,
    /// What had to be copied for it. It shares the rest with earlier ones.
    pub copied_bytes: u64,
}

impl Backups {
    /// The backups in a directory, which the first backup makes. A relative path begins at the directory
    /// that is current now.
    pub fn directory(path: impl Into<PathBuf>) -> Self {
        Self::directory_on(Volume::default(), path)
    }

    /// The same on another disk, such as a simulated one.
    #[doc(hidden)]
    pub fn directory_on(volume: Volume, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        // Where there is no current directory, the first use of the path says so.
        Self(Repository::Directory(volume, std::path::absolute(&path).unwrap_or(path)))
    }

    /// The backups in an object store, such as a `fewsync_remote::Bucket`. That cannot be locked as a
    /// directory is, so only one caller at a time may add or remove backups.
    pub fn archive(archive: impl Archive + 'static) -> Self {
        Self(Repository::Archive(Arc::new(archive)))
    }

    /// Every backup, oldest first. If one's manifest is damaged it fails; [`numbers`](Self::numbers) does not.
    pub fn list(&self) -> Result<Vec<Backup>> {
        self.numbers()?.into_iter().map(|number| self.get(number)).collect()
    }

    /// The number of every backup, oldest first, whether or not it is sound.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        Ok(manifest::numbers_in(&self.0.list()?))
    }

    /// One backup. It reads only the manifest.
    ///
    /// # Errors
    /// It fails with [`NotFound`](crate::ErrorKind::NotFound) if there is none of this number, and with
    /// [`Damaged`](crate::ErrorKind::Damaged) if its manifest is.
    pub fn get(&self, number: u64) -> Result<Backup> {
        Ok(Manifest::read(&self.0, number)?.summary(number))
    }

    /// Reads and verifies all of one backup, as a restore would. Backups share files, so remove the
    /// one that an error names: the next backup then copies its content anew.
    ///
    /// # Errors
    /// Those of [`get`](Self::get), and [`Damaged`](crate::ErrorKind::Damaged) for any file that is missing or fails its checksum.
    pub fn verify(&self, number: u64) -> Result<()> {
        let repository = &self.0.hold()?;
        let (_, manifest) = Manifest::choose(repository, &repository.list()?, Some(number))?;
        let (mut pieces, mut packs) =
            (Vec::from_iter(manifest.pieces()), PackReader::new(repository, &manifest.packs));
        pieces.sort_by_key(|piece| piece.pack);
        pieces.into_iter().try_for_each(|piece| packs.read(piece).map(drop))
    }

    /// Removes all but the newest `count` backups, and whatever interrupted ones left behind.
    /// Gives the number that it removed. If any that it would keep lacks a file, it removes nothing.
    pub fn keep_newest(&self, count: usize) -> Result<usize> {
        if count == 0 {
            return Err(Error::invalid("at least one backup must be kept"));
        }
        let (repository, _lock) = &self.0.lock()?;
        let names = repository.list()?;
        let numbers = manifest::numbers_in(&names);
        let (old, kept) = numbers.split_at(numbers.len().saturating_sub(count));
        let mut wanted = HashSet::new();
        for number in kept {
            let (_, manifest) = Manifest::choose(repository, &names, Some(*number))?;
            wanted.extend(manifest.packs.iter().map(|pack| pack.name));
        }
        // The kept ones are durable before any is removed, and one is gone before its packs are.
        repository.confirm()?;
        repository.remove(&Vec::from_iter(old.iter().map(|number| manifest::name_of(*number))))?;
        let unwanted = names.into_keys().filter(|name| match PackName::parse(name) {
            Some(pack) => !wanted.contains(&pack),
            None => fewsync_disk::Batch::is_leftover(name),
        });
        repository.remove(&Vec::from_iter(unwanted))?;
        Ok(old.len())
    }
}
