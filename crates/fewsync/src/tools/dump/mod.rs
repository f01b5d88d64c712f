//! A database as a portable stream: each schema, and then its entries in key order.

mod frames;
mod restore;

use std::io::Write;
use std::sync::Arc;

use fewsync_disk::codec::put_bytes;

use frames::{FULL_BYTES, FrameWriter, Kind};

use crate::catalog::{Catalog, Definition, SchemaForm, TableDef};
use crate::ids::TreeId;
use crate::range::KeyRange;
use crate::version::BatchCursor;
use crate::{Result, Snapshot};

impl Snapshot {
    /// Writes every tree and table, with their schemas, as a stream that
    /// [`Options::restore_dump`](crate::Options::restore_dump) reads in this and every later release.
    ///
    /// # Errors
    /// It fails with [`Io`](crate::ErrorKind::Io) if `out` does, and with [`Damaged`](crate::ErrorKind::Damaged) if the data is.
    pub fn dump(&self, out: impl Write) -> Result<()> {
        let _span = tracing::info_span!("dump").entered();
        self.0.resources.store.check_process()?;
        let version = self.schema_version()?;
        let is_extended = version > 0
            || self.0.catalog.tables().any(|table| table.schema_form() == SchemaForm::Extended);
        let (mut frames, mut body) = (FrameWriter::new(out, is_extended)?, Vec::new());
        if version > 0 {
            frames.write(Kind::SchemaVersion, &version.to_le_bytes())?;
        }
        for (name, definition) in self.0.catalog.definitions() {
            let (kind, heading) = self.heading(name, definition)?;
            frames.write(kind, &heading)?;
            let all =
                BatchCursor::new(Arc::clone(&self.0), definition.id(), KeyRange::default(), None);
            let with_dropped = match definition {
                Definition::Table(table) if !table.dropped().is_empty() => Some(table),
                _ => None,
            };
            all.for_each(|key, value| {
                put_bytes(&mut body, key);
                match with_dropped {
                    Some(table) => put_bytes(&mut body, &without_dropped(table, key, value)?),
                    None => put_bytes(&mut body, value),
                }
                if body.len() >= FULL_BYTES {
                    frames.write(Kind::Entries, &body)?;
                    body.clear();
                }
                Ok(())
            })?;
            if !body.is_empty() {
                frames.write(Kind::Entries, &std::mem::take(&mut body))?;
            }
        }
        frames.finish()
    }

    fn heading(&self, name: &str, definition: &Definition) -> Result<(Kind, Vec<u8>)> {
        let mut body = Vec::new();
        put_bytes(&mut body, name.as_bytes());
        match definition {
            Definition::Tree(_, compression) => {
                body.push(compression.code());
                Ok((Kind::Tree, body))
            }
            Definition::Table(table) => {
                let (pin, key) = (&self.0, Catalog::counter_key(table.id));
                let stored = pin.get(TreeId::CATALOG, &key)?;
                let form = table.schema_form();
                table.encode_schema(form, &mut body);
                body.extend(Catalog::counter_value(Catalog::decode_counter(stored.as_deref())));
                Ok((
                    if form == SchemaForm::Plain { Kind::Table } else { Kind::ExtendedTable },
                    body,
                ))
            }
        }
    }
}

/// A row's value as it would be had its table's dropped columns never existed.
fn without_dropped(table: &TableDef, key: &[u8], value: &[u8]) -> Result<Vec<u8>> {
    let mut fields = table.null_fields();
    table.split_row(key, value, &mut fields)?;
    let kept = table.stored.iter().filter(|column| !table.is_dropped(**column));
    Ok(Vec::from_iter(kept.map(|column| fields[*column])).concat())
}
