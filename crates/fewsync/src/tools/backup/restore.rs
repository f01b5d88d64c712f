//! Makes a new database out of a backup.

use std::path::Path;

use super::Backups;
use super::manifest::{self, Manifest};
use super::pack::PackReader;
use super::repository::Repository;
use crate::commit::FORGET_SCHEMAS;
use crate::commit::Op;
use crate::ids::TreeId;
use crate::lsm::leaves::{decode_directory, objects_of};
use crate::options::Draft;
use crate::store::PAGE;
use crate::{Database, Error, Options, Result};

impl Options {
    /// Makes a database in `path` out of the newest backup, verifying all of it, and opens it.
    ///
    /// # Errors
    /// It fails with [`AlreadyExists`](crate::ErrorKind::AlreadyExists) if `path` holds a database. If it is interrupted,
    /// `path` does not open, and may be restored to again.
    pub fn restore(self, backups: &Backups, path: impl AsRef<Path>) -> Result<Database> {
        restore(&backups.0, None, self, path.as_ref())
    }

    /// Like [`restore`](Self::restore), for the backup with this [number](crate::Backup::number).
    pub fn restore_number(
        self,
        backups: &Backups,
        number: u64,
        path: impl AsRef<Path>,
    ) -> Result<Database> {
        restore(&backups.0, Some(number), self, path.as_ref())
    }
}

fn restore(
    repository: &Repository,
    number: Option<u64>,
    mut options: Options,
    dir: &Path,
) -> Result<Database> {
    let _span = tracing::info_span!("restore", from = %repository.path().display()).entered();
    let repository = &repository.hold()?;
    let (number, manifest) = Manifest::choose(repository, &repository.list()?, number)?;
    let malformed = || {
        let path = repository.path().join(manifest::name_of(number));
        fewsync_disk::Error::damaged(&path, 0, "it is malformed").into()
    };
    options.feed_bytes.get_or_insert(manifest.feed_bytes);
    Draft { family_id: Some(manifest.family_id) }.build(dir, options, |db| {
        // The manifest does not say which features, and the catalog shows all but this one.
        if manifest.uses_features {
            db.engine()?.resources().filter_hints.note_prefixes();
        }
        let mut packs = PackReader::new(repository, &manifest.packs);
        restore_leaves(db, &manifest, &mut packs, malformed)?;
        for piece in &manifest.changes {
            let mut txn = db.session()?;
            for op in Op::all_in(packs.read(piece)?) {
                op.and_then(|(tree, op)| txn.restore(tree, op))?;
            }
            txn.commit()?;
        }
        let mut txn = db.session()?;
        txn.restore(TreeId::CATALOG, FORGET_SCHEMAS)?;
        txn.commit()
    })
}

fn restore_leaves(
    db: &Database,
    manifest: &Manifest,
    packs: &mut PackReader<'_>,
    malformed: impl Fn() -> Error,
) -> Result<()> {
    let (guard, store) = (db.engine()?.pipeline.begin()?, db.engine()?.store());
    // That would give the new pages back before the directory had claimed them.
    let directory = db.engine()?.maintenance.paused(|| {
        store.grow_draft(
            manifest.objects.iter().map(|(_, piece)| u64::from(piece.len) / PAGE).sum(),
        )?;
        decode_directory(store, &manifest.directory).ok_or_else(&malformed)
    })?;
    let pieces = manifest.by_seal();
    let located = objects_of(&directory).map(|object| {
        let piece = pieces.get(&object.seal).filter(|p| u64::from(p.len) == object.bytes())?;
        Some((piece, object))
    });
    let mut located = located.collect::<Option<Vec<_>>>().ok_or_else(malformed)?;
    located.sort_by_key(|(piece, _)| piece.pack);
    located.into_iter().try_for_each(|(piece, object)| object.space.fill(0, packs.read(piece)?))?;
    guard.adopt(directory)
}
