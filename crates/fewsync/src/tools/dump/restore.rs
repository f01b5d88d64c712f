//! Makes a new database out of a dump. It trusts nothing in it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::codec::Decoder;

use super::frames::{FrameReader, Kind};
use crate::catalog::{Catalog, Definition, SchemaForm, TableDef, decode_schema};
use crate::commit::Op;
use crate::ids::TreeId;
use crate::options::Draft;
use crate::{Compression, Database, Error, ErrorKind, Index, Options, Result, Value};

impl Options {
    /// Makes a database in `path` out of what [`Snapshot::dump`](crate::Snapshot::dump) wrote, and
    /// opens it. A stream that is damaged or cut short is an error, and leaves no database.
    ///
    /// # Errors
    /// It fails with [`ErrorKind::AlreadyExists`] if `path` holds a database. If it is interrupted,
    /// `path` does not open, and may be restored to again.
    pub fn restore_dump(self, dump: impl Read, path: impl AsRef<Path>) -> Result<Database> {
        let _span = tracing::info_span!("restore").entered();
        let mut frames = FrameReader::new(dump)?;
        Draft::default().build(path.as_ref(), self, |db| {
            fill(db, &mut frames).map_err(|error| match error.kind() {
                ErrorKind::Invalid
                | ErrorKind::Limit
                | ErrorKind::Duplicate
                | ErrorKind::AlreadyExists => frames.damage(error),
                _ => error,
            })
        })
    }
}

/// The tree or table whose entries are being read.
struct Section {
    name: String,
    definition: Definition,
    /// The table's indexes, which are built once the rows are in.
    indexes: Vec<Index>,
    next_auto_key: Option<i64>,
    last_key: Option<Vec<u8>>,
}

fn malformed() -> Error {
    Error::invalid("a frame is malformed")
}

fn fill(db: &Database, frames: &mut FrameReader<impl Read>) -> Result<()> {
    let (mut body, mut section) = (Vec::new(), None::<Section>);
    loop {
        let kind = frames.next(&mut body)?;
        if kind == Kind::Entries {
            section.as_mut().ok_or_else(malformed)?.add(db, Decoder::new(&body))?;
            continue;
        }
        if let Some(done) = section.take().filter(|section| !section.indexes.is_empty()) {
            db.create_indexes(&done.name, done.indexes)?;
        }
        match kind {
            Kind::End => return Ok(()),
            Kind::SchemaVersion => {
                Catalog::decode_schema_version(&body).map_err(|_| malformed())?;
                let mut txn = db.session()?;
                txn.restore(
                    TreeId::CATALOG,
                    Op::Put { key: Catalog::SCHEMA_VERSION_KEY, value: &body },
                )?;
                txn.commit()?;
            }
            _ => section = Some(Section::begin(db, kind, Decoder::new(&body))?),
        }
    }
}

impl Section {
    fn begin(db: &Database, kind: Kind, mut fields: Decoder<'_>) -> Result<Self> {
        let name =
            fields.bytes().and_then(|name| str::from_utf8(name).ok()).ok_or_else(malformed)?;
        let (mut txn, mut indexes, mut next_auto_key) = (db.session()?, Vec::new(), None);
        txn.check_free(name)?;
        let id = txn.new_ids(1)?[0];
        let definition = if kind == Kind::Tree {
            Definition::Tree(
                id,
                fields.u8().and_then(Compression::from_code).ok_or_else(malformed)?,
            )
        } else {
            let form = if kind == Kind::Table { SchemaForm::Plain } else { SchemaForm::Extended };
            let mut schema = decode_schema(form, &mut fields).ok_or_else(malformed)?;
            let counter: [u8; 8] = fields.array().ok_or_else(malformed)?;
            (indexes, next_auto_key) =
                (std::mem::take(&mut schema.indexes), Catalog::decode_counter(Some(&counter)));
            let counter = Op::Put { key: &Catalog::counter_key(id), value: &counter };
            txn.restore(TreeId::CATALOG, counter)?;
            Definition::Table(Arc::new(TableDef::new(name, schema, id, [])?))
        };
        if !fields.rest().is_empty() {
            return Err(malformed());
        }
        txn.define(name, &definition, &[])?;
        txn.commit()?;
        Ok(Self { name: name.into(), definition, indexes, next_auto_key, last_key: None })
    }

    fn add(&mut self, db: &Database, mut fields: Decoder<'_>) -> Result<()> {
        let (mut txn, mut last) = (db.session()?, self.last_key.as_deref());
        while !fields.rest().is_empty() {
            let (key, value) = fields.bytes().zip(fields.bytes()).ok_or_else(malformed)?;
            if last.replace(key).is_some_and(|last| last >= key) {
                return Err(Error::invalid(format!(
                    "the keys of {:?} are out of order",
                    self.name
                )));
            }
            let op = match &self.definition {
                Definition::Tree(..) => Op::Put { key, value },
                Definition::Table(table) => {
                    let malformed =
                        |error: Error| Error::invalid(error.to_string()).in_table(&table.name);
                    table.verify_row(key, value).map_err(malformed)?;
                    Op::Row { key, old: None, new: Some(value) }
                }
            };
            txn.restore(self.definition.id(), op)?;
        }
        self.last_key = last.map(Vec::from);
        self.check_auto_key()?;
        txn.commit()
    }

    /// A key that is given out again would replace a row unseen.
    fn check_auto_key(&self) -> Result<()> {
        if let (Definition::Table(table), Some(key), Some(next)) =
            (&self.definition, &self.last_key, self.next_auto_key)
            && table.assigns_keys()
            && matches!(table.key_values(key)?[..], [Value::Integer(last)] if last >= next)
        {
            return Err(Error::invalid(format!(
                "table {:?} has a key beyond its counter",
                self.name
            ))
            .in_table(&self.name));
        }
        Ok(())
    }
}
