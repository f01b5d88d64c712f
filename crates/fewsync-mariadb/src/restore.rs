//! Puts a [backup](crate::backup) into a data directory, before the server takes connections.
//!
//! The engine's restore makes the database whole or not at all. The rest is done at whichever start
//! finds it unfinished, and may be done twice.

use std::ffi::OsStr;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use fewsync::{Backups, Database, Durability, ErrorKind, Options, Tree};
use fewsync_disk::Batch;

use crate::backup::{FILE_PREFIX, RESTORED_TREE, UNFINISHED_KEY, frm_of};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::sortable::prefix_end;

/// The stored ids of the server's own two-phase commits begin with their parts' sizes and this word.
const INTERNAL_XID: &[u8] = b"\x18\x00MySQLXid";

pub(crate) fn restored_tree(db: &Database) -> Result<Option<Tree>> {
    match db.snapshot().tree(RESTORED_TREE) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        tree => Ok(Some(tree?)),
    }
}

/// What the backup that this database came from has under `key`.
pub(crate) fn restored_value(db: &Database, key: &[u8]) -> Result<Option<Vec<u8>>> {
    restored_tree(db)?.map_or(Ok(None), |tree| Ok(tree.get(key)?))
}

/// Makes the database in `dir` out of the backup in `from` that has this `number`, or else the newest.
pub(crate) fn restore(
    options: Options,
    from: &Path,
    number: Option<NonZeroU64>,
    dir: &Path,
) -> Result<Database> {
    if from.is_relative() {
        return Err(Error::Refused("fewsync_restore_from needs an absolute path".into()));
    }
    let backups = Backups::directory(from);
    let restored = match number {
        Some(number) => options.clone().restore_number(&backups, number.get(), dir),
        None => options.clone().restore(&backups, dir),
    };
    let (db, fault) = match restored {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => (
            options.open(dir)?,
            "holds a database, which a restore never overwrites; start without \
             fewsync_restore_from, or restore into a new data directory",
        ),
        restored => (
            restored?,
            "now has the backup's rows, but fewsync_backup_to did not take it, so it lacks the \
             tables' definitions; copy their .frm files here, and start without fewsync_restore_from",
        ),
    };
    match restored_value(&db, UNFINISHED_KEY)? {
        Some(_) => Ok(db),
        None => Err(Error::Refused(format!("{} {fault}", dir.display()))),
    }
}

/// Does nothing unless the database comes straight from a backup.
pub(crate) fn finish(catalog: &Catalog, data_dir: &Path) -> Result<()> {
    let Some(tree) = restored_tree(&catalog.db)? else { return Ok(()) };
    if tree.get(UNFINISHED_KEY)?.is_none() {
        return Ok(());
    }
    write_files(&tree, data_dir)?;
    // A parallel replica may prepare these while commits are held back. They come after the position.
    for id in catalog.db.prepared()?.iter().filter(|id| id.starts_with(INTERNAL_XID)) {
        catalog.db.rollback_prepared(id)?.sync()?;
    }
    for path in catalog.paths_under(b"") {
        if tree.get([FILE_PREFIX, &frm_of(&path)].concat())?.is_none() {
            // A prepared transaction may have changed it. Its trees then go at a later start.
            catalog.drop_table(&path, true)?;
        }
    }
    let end = prefix_end(FILE_PREFIX).expect("the prefix is text");
    catalog.transact(Durability::Durable, |txn| {
        let mut tree = txn.tree(RESTORED_TREE)?;
        tree.delete_range(FILE_PREFIX..&end[..])?;
        Ok(tree.delete(UNFINISHED_KEY)?)
    })
}

/// A file's place in its database's folder. No key leads anywhere else.
fn path_of(key: &[u8], data_dir: &Path) -> Result<PathBuf> {
    let within = Path::new(OsStr::from_bytes(&key[FILE_PREFIX.len()..]));
    match Vec::from_iter(within.components())[..] {
        [Component::Normal(_), Component::Normal(_)] => Ok(data_dir.join(within)),
        _ => Err(Error::malformed("the name of a file in the backup")),
    }
}

/// It writes none if any would replace another table's definition.
fn write_files(tree: &Tree, data_dir: &Path) -> Result<()> {
    for entry in tree.prefix(FILE_PREFIX) {
        let entry = entry?;
        let path = path_of(entry.key(), data_dir)?;
        match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            Err(cause) => return Err(Error::file(&path, &cause)),
            Ok(found) if found == entry.value() || path.ends_with("db.opt") => {}
            Ok(_) => {
                return Err(Error::Refused(format!(
                    "{} is not the backup's file of that name; restore into a new data directory",
                    path.display()
                )));
            }
        }
    }
    let (mut batch, mut folder) = (Batch::new(), PathBuf::new());
    let mut write = |path: PathBuf, bytes: &[u8]| {
        if path.parent() != Some(&folder) {
            folder = path.parent().unwrap_or(data_dir).into();
            batch.create_dir_all(&folder)?;
        }
        batch.replace(path, bytes)
    };
    for entry in tree.prefix(FILE_PREFIX) {
        let entry = entry?;
        write(path_of(entry.key(), data_dir)?, entry.value()).map_err(fewsync::Error::from)?;
    }
    Ok(batch.commit().map_err(fewsync::Error::from)?)
}
