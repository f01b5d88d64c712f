//! Takes a backup. Runs never change, so those that the last backup holds are not copied again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use super::manifest::{self, Manifest};
use super::pack::{PackWriter, Piece};
use super::repository::{Listing, Repository};
use super::{Backup, Backups};
use crate::catalog::Catalog;
use crate::commit::Op;
use crate::engine::Engine;
use crate::ids::TreeId;
use crate::lsm::leaves::{Directory, encode_directory, has_short_bounds, objects_of};
use crate::range::Direction;
use crate::store::{Layout, Store};
use crate::version::{BatchCursor, PinnedVersion, Version};
use crate::{Database, Error, ErrorKind, Result, Snapshot};

/// What is still wanted of a pack is copied anew once it is less than this share, so that removing
/// old backups frees space.
const SPARSE_SHARE: u64 = 4;

impl Database {
    /// Adds a backup of every commit that has returned, and perhaps a few later ones. Readers and
    /// writers go on meanwhile. Only what the last backup lacks is copied, and that is verified.
    ///
    /// On a read-only opening it holds what snapshots see, and goes slowly while another process commits.
    ///
    /// The backup is durable when this returns. If it is interrupted there is no new backup, and
    /// the earlier ones are untouched. Prepared transactions are in it, still prepared.
    ///
    /// # Errors
    /// It fails with [`AlreadyExists`](ErrorKind::AlreadyExists) if the place holds another database's
    /// backups, and with [`Damaged`](ErrorKind::Damaged) if anything that it copies fails its checksum.
    pub fn backup(&self, backups: &Backups) -> Result<Backup> {
        self.add_backup(backups, &[], |engine| {
            // What is only in memory would be copied each time. If this fails, it is.
            engine.report(engine.pipeline.checkpoint());
            engine.newest()
        })
    }

    /// Adds a backup of a snapshot of this database, in which alone `tree` also has the `entries`.
    /// The MariaDB engine keeps the server's files there.
    #[doc(hidden)]
    pub fn backup_snapshot(
        &self,
        backups: &Backups,
        snapshot: Snapshot,
        tree: &str,
        entries: &BTreeMap<Vec<u8>, Vec<u8>>,
    ) -> Result<Backup> {
        let tree = snapshot.0.catalog.tree(tree)?;
        let puts =
            Vec::from_iter(entries.iter().map(|(key, value)| (tree, Op::Put { key, value })));
        puts.iter().try_for_each(|(_, put)| put.check_sizes())?;
        self.add_backup(backups, &puts, |_| snapshot.0)
    }

    fn add_backup(
        &self,
        backups: &Backups,
        extra: &[(TreeId, Op<'_>)],
        pin: impl FnOnce(&Engine) -> Arc<PinnedVersion>,
    ) -> Result<Backup> {
        let (engine, repository) = (self.engine()?, &backups.0);
        let _span = tracing::info_span!("backup", to = %repository.path().display()).entered();
        let (repository, _lock) = &repository.lock()?;
        let names = repository.list()?;
        let numbers = manifest::numbers_in(&names);
        let last = last_readable(repository, &numbers)?;
        if last.as_ref().is_some_and(|last| last.family_id != engine.family_id) {
            let message = format!(
                "{}: it holds another database's backups; choose a new place for these",
                repository.path().display()
            );
            return Err(Error::new(ErrorKind::AlreadyExists, message));
        }
        let manifest =
            copy(engine, pin(engine), extra, repository, &last.unwrap_or_default(), &names)?;
        let number = numbers.last().map_or(1, |last| last + 1);
        repository.put(&manifest::name_of(number), &manifest.encode())?;
        Ok(manifest.summary(number))
    }
}

/// Damage to an old backup must not stand in the way of a new one.
fn last_readable(repository: &Repository, numbers: &[u64]) -> Result<Option<Manifest>> {
    let mut all = numbers.iter().rev().map(|number| Manifest::read(repository, *number));
    let is_damaged = |error: &fewsync_disk::Error| error.kind() == fewsync_disk::ErrorKind::Damaged;
    Ok(all.find(|read| !read.as_ref().is_err_and(is_damaged)).transpose()?)
}

fn copy(
    engine: &Engine,
    pin: Arc<PinnedVersion>,
    extra: &[(TreeId, Op<'_>)],
    repository: &Repository,
    last: &Manifest,
    listing: &Listing,
) -> Result<Manifest> {
    let store = engine.store();
    let mut writer = PackWriter::new(repository, engine);
    let time = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
    let (directory, changes) = copy_memtables(&*pin.version()?, extra, store, &mut writer)?;
    let filters_prefixes = pin.resources.filters_prefixes(&pin.catalog);
    let is_extended = pin.catalog.was_extended() || pin.version()?.may_have_row_patches();
    let first_prepared = BatchCursor::new(pin, TreeId::CATALOG, Catalog::prepared_keys(), Some(1))
        .next_batch(Direction::Forward);
    let uses_features = first_prepared?.is_some()
        || is_extended
        || filters_prefixes
        || has_short_bounds(&directory);

    let (known, mut wanted_bytes) = (last.by_seal(), BTreeMap::new());
    for piece in objects_of(&directory).filter_map(|object| known.get(&object.seal)) {
        *wanted_bytes.entry(piece.pack).or_insert(0) += u64::from(piece.len);
    }
    wanted_bytes.retain(|number, bytes| {
        let pack = last.packs[*number];
        pack.check(repository, listing).is_ok() && *bytes * SPARSE_SHARE >= pack.len.into()
    });
    let (mut objects, mut reused) = (Vec::new(), Vec::new());
    for object in objects_of(&directory) {
        match known.get(&object.seal).filter(|piece| wanted_bytes.contains_key(&piece.pack)) {
            Some(piece) => reused.push((object.seal, *piece)),
            None => objects.push((object.seal, writer.add(|out| object.append_to(out))?)),
        }
    }
    writer.flush()?;

    let mut packs = writer.packs;
    let copied_bytes = packs.iter().map(|pack| u64::from(pack.len)).sum();
    let places: BTreeMap<_, _> = wanted_bytes.keys().copied().zip(packs.len()..).collect();
    packs.extend(places.keys().map(|number| last.packs[*number]));
    objects.extend(reused.into_iter().map(|(seal, old)| (seal, old.in_pack(places[&old.pack]))));
    let directory = encode_directory(&directory, &mut Layout::Packed { next_page: 1 });
    let (family_id, feed_bytes) = (engine.family_id, engine.feed_bytes);
    Ok(Manifest {
        uses_features,
        family_id,
        time,
        feed_bytes,
        copied_bytes,
        packs,
        objects,
        changes,
        directory,
    })
}

/// Gives the leaves that lie under the memtables. Holding only those pins no memory.
fn copy_memtables(
    version: &Version,
    extra: &[(TreeId, Op<'_>)],
    store: &Arc<Store>,
    writer: &mut PackWriter<'_>,
) -> Result<(Directory, Vec<Piece>)> {
    let base = version.base.get();
    let (mut pieces, mut record) = (Vec::new(), Vec::new());
    let mut cut = |record: &mut Vec<u8>, least_bytes: usize| {
        if record.len() >= least_bytes {
            pieces.push(writer.add(|out| {
                out.append(record);
                Ok(())
            })?);
        }
        Ok(())
    };
    for (&tree, changes) in base.frozen.iter().chain(version.memtable.iter()) {
        for layer in changes.to_layers(store, version.seq)?.iter().rev() {
            Op::each_in(layer, |op| {
                op.encode(tree, &mut record);
                cut(&mut record, store.budget.head_bytes())
            })?;
        }
    }
    for (tree, op) in extra {
        op.encode(*tree, &mut record);
        cut(&mut record, store.budget.head_bytes())?;
    }
    cut(&mut record, 1)?;
    Ok((base.directory.clone(), pieces))
}
