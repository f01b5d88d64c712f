//! The former schemas, which the change feed needs to read old commits.
//!
//! A commit that changes a definition leaves the old one in the catalog, under the commit's
//! position. Those entries are not logged, since replaying makes them again.

use std::collections::BTreeSet;
use std::sync::Arc;

use fewsync_log::{Log, Position};

use super::{Op, Writer};
use crate::Result;
use crate::catalog::{Catalog, Definition};
use crate::ids::TreeId;
use crate::range::KeyRange;
use crate::version::{BatchCursor, PinnedVersion};

const FORMER: u8 = b'h';
const PREFIX_BYTES: usize = 9;

/// Removes the former schemas, which mean nothing beside another log.
pub(crate) const FORGET_SCHEMAS: Op<'static> =
    Op::DeleteRange { start: &[FORMER], end: Some(&[FORMER + 1]) };

fn key_of(position: Position, name: &str) -> Vec<u8> {
    [&[FORMER][..], &position.get().to_be_bytes(), name.as_bytes()].concat()
}

fn is_same(one: Option<&Definition>, other: Option<&Definition>) -> bool {
    match (one, other) {
        (Some(Definition::Table(one)), Some(Definition::Table(other))) => Arc::ptr_eq(one, other),
        _ => one.map(Definition::encode) == other.map(Definition::encode),
    }
}

/// Keeps the definitions that the commit at the log's end replaces.
pub(super) fn remember_schemas(writer: &mut Writer, log: &Log) -> Result<()> {
    if Arc::ptr_eq(&writer.committed().catalog, &writer.version.catalog) {
        return Ok(());
    }
    let (old, new) = (Arc::clone(&writer.committed().catalog), Arc::clone(&writer.version.catalog));
    let start = log.stats().start;
    if start > std::mem::replace(&mut writer.schemas_kept_from, start) {
        let end = key_of(start, "");
        writer.apply(TreeId::CATALOG, Op::DeleteRange { start: &[FORMER], end: Some(&end) })?;
    }
    let added = new.definitions().filter(|(name, _)| !old.contains(name));
    for (name, _) in old.definitions().chain(added) {
        if !is_same(old.get(name), new.get(name)) {
            let key = key_of(writer.version.log_end, name);
            let value = old.get(name).map(Definition::encode).unwrap_or_default();
            writer.apply(TreeId::CATALOG, Op::Put { key: &key, value: &value })?;
        }
    }
    Ok(())
}

/// The catalog at `position`, out of a state that is no older.
pub(crate) fn catalog_at(pin: Arc<PinnedVersion>, position: Position) -> Result<Arc<Catalog>> {
    let (mut catalog, mut undone) = (Catalog::clone(&pin.catalog), BTreeSet::new());
    let later = KeyRange { start: key_of(position, ""), end: Some(vec![FORMER + 1]) };
    BatchCursor::new(pin, TreeId::CATALOG, later, None).for_each(|key, former| {
        let name = String::from_utf8_lossy(key.get(PREFIX_BYTES..).unwrap_or_default());
        match undone.insert(name.to_string()) {
            true => catalog.set(&name, Some(former).filter(|former| !former.is_empty())),
            false => Ok(()),
        }
    })?;
    Ok(Arc::new(catalog))
}
