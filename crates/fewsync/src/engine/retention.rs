//! What the engine keeps for the feed: the log behind the last checkpoint, and the schemas that it
//! takes to read that.
//!
//! A commit that changes a definition leaves the old one in the catalog, under the commit's
//! position. Those entries are not logged, since replaying makes them again.

use std::collections::BTreeSet;
use std::sync::Arc;

use fewsync_log::{ErrorKind, Log, Position};

use super::{Engine, Op, Writer};
use crate::Result;
use crate::ids::TreeId;
use crate::range::KeyRange;
use crate::read::{BatchCursor, Pin};
use crate::schema::{Catalog, Definition};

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

/// Where the log is kept from, once the leaves hold all before `log_start`.
pub(super) fn kept_from(log: &Log, log_start: Position, feed_bytes: u64) -> Position {
    match feed_bytes {
        0 => log_start,
        _ => log.boundary_before(Position::new(log_start.get().saturating_sub(feed_bytes))),
    }
}

impl Engine {
    /// Keeps the definitions that the commit at the log's end replaces.
    pub(crate) fn remember_schemas(&self, writer: &mut Writer) -> Result<()> {
        if self.feed_bytes == 0 || Arc::ptr_eq(&writer.committed.view.catalog, &writer.view.catalog)
        {
            return Ok(());
        }
        let (old, new) =
            (Arc::clone(&writer.committed.view.catalog), Arc::clone(&writer.view.catalog));
        let start = self.log.stats().start;
        if start > std::mem::replace(&mut writer.schemas_kept_from, start) {
            let end = key_of(start, "");
            writer.apply(TreeId::CATALOG, Op::DeleteRange { start: &[FORMER], end: Some(&end) })?;
        }
        let added = new.definitions().filter(|(name, _)| !old.contains(name));
        for (name, _) in old.definitions().chain(added) {
            if !is_same(old.get(name), new.get(name)) {
                let key = key_of(writer.view.log_end, name);
                let value = old.get(name).map(Definition::encode).unwrap_or_default();
                writer.apply(TreeId::CATALOG, Op::Put { key: &key, value: &value })?;
            }
        }
        Ok(())
    }

    /// Verifies the log that is kept. Opening has verified only what it replayed.
    pub(crate) fn check_feed(&self) -> Result<()> {
        let log = self.log.stats();
        let read = || {
            let mut reader = self.log.read_from(log.start)?;
            while reader.position() < log.durable && reader.next_record()?.is_some() {}
            Ok(())
        };
        match read() {
            // A checkpoint has let go of it meanwhile.
            Err::<_, fewsync_log::Error>(error)
                if matches!(error.kind(), ErrorKind::Dropped | ErrorKind::Closed) =>
            {
                Ok(())
            }
            read => Ok(read?),
        }
    }
}

/// The catalog at `position`, out of a state that is no older.
pub(crate) fn catalog_at(pin: Arc<Pin>, position: Position) -> Result<Arc<Catalog>> {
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
