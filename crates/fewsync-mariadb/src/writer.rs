//! Inserts, updates and deletes. Each changes the row and all its index entries, or nothing.

use fewsync::{Lock, TreeToken};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::key::{self, Encoder, Entry};
use crate::reader::KEPT_BUFFER_BYTES;
use crate::row::{self, Row};
use crate::schema::Schema;
use crate::session::{Access, Session};
use crate::table::OpenTable;
use crate::work::Work;

pub(crate) enum Updated {
    Changed,
    AlreadySo,
    NoSuchRow,
}

/// Buffers that serve one row after another.
#[derive(Default)]
pub(crate) struct Writer {
    encoder: Encoder,
    /// A row's entry in each index, before and after the change.
    old: Vec<Entry>,
    new: Vec<Entry>,
    /// Entries that only the transaction's snapshot still has, each with its index's number.
    stale: Vec<(usize, Entry)>,
}

fn derive(
    encoder: &mut Encoder,
    schema: &Schema,
    row: &Row<'_>,
    row_id: &[u8],
    out: &mut Vec<Entry>,
) {
    out.resize_with(schema.indexes.len(), Entry::default);
    for (key, entry) in schema.keys().zip(out) {
        encoder.entry(schema, key, row, row_id, entry);
    }
}

fn auto_increment_of(schema: &Schema, row: &Row<'_>) -> u64 {
    let Some(key) = schema.auto_increment else { return 0 };
    let column = schema.index(key).parts[0].column;
    row::as_counter(&schema.columns[column], row[column])
}

/// Locks the values that must be unique, and fails if another row has them.
fn claim(work: &mut Work, table: &OpenTable, old: Option<&[Entry]>, new: &[Entry]) -> Result<()> {
    for (key, entry) in table.schema.keys().zip(new) {
        let Some(prefix) = entry.unique_prefix() else { continue };
        if old.is_some_and(|old| old[key.0].unique_prefix() == Some(prefix)) {
            continue;
        }
        let token = work.token(table.tree(key))?;
        let is_free = match table.filter(key) {
            None => work.txn.claim(token, &entry.key)?,
            Some(filter) if work.txn.claim_prefix(token, filter, prefix)? => true,
            Some(_) => {
                let index = work.tree(table.tree(key))?.locking(Lock::exclusive());
                index.prefix(prefix).keys_only().next_ref()?.is_none()
            }
        };
        if is_free {
            continue;
        }
        if table.schema.index(key).parts.is_empty() {
            return Err(Error::Damaged("a new row's hidden key is taken".into()));
        }
        return Err(Error::Duplicate(key));
    }
    Ok(())
}

impl Writer {
    pub(crate) fn reset(&mut self) {
        for entry in self.old.iter_mut().chain(&mut self.new) {
            if entry.value.capacity() > KEPT_BUFFER_BYTES {
                entry.value = Vec::new();
            }
        }
    }

    pub(crate) fn insert(
        &mut self,
        session: &mut Session,
        table: &OpenTable,
        access: Access,
        row: &Row<'_>,
    ) -> Result<()> {
        let (schema, counters) = (&table.schema, &table.stored.counters);
        let row_id = schema.has_hidden_key().then(|| counters.row_ids.take_one().to_be_bytes());
        derive(&mut self.encoder, schema, row, row_id.as_ref().map_or(&[], |id| id), &mut self.new);
        let work = session.work_to_change()?;
        claim(work, table, None, &self.new)?;
        self.write(work, table, false, true)?;
        work.tally(&table.stored, 1, access.is_copy);
        counters.auto_increment.observe(auto_increment_of(schema, row));
        Ok(())
    }

    /// Replaces the row at `row_key`, which then becomes the new row's key. With no `row`, it deletes.
    pub(crate) fn update(
        &mut self,
        session: &mut Session,
        table: &OpenTable,
        row_key: &mut Vec<u8>,
        row: Option<&Row<'_>>,
    ) -> Result<Updated> {
        let (schema, counter) = (&table.schema, &table.stored.counters.auto_increment);
        let (primary, row_id) = (schema.primary.0, key::row_id_in(schema, row_key));
        // The old entries come from the stored row, so that they are right whatever the server has in its record.
        let work = session.work()?;
        let token = work.token(table.rows())?;
        let Some(packed) = work.txn.get_locked(token, row_key, Lock::exclusive())? else {
            return Ok(Updated::NoSuchRow);
        };
        let old_row = row::parse(schema, &packed)?;
        if row.is_some_and(|row| row[..] == old_row[..]) {
            return Ok(Updated::AlreadySo);
        }
        derive(&mut self.encoder, schema, &old_row, row_id, &mut self.old);
        if let Some(row) = row {
            derive(&mut self.encoder, schema, row, row_id, &mut self.new);
            claim(work, table, Some(&self.old), &self.new)?;
        }
        let old_value = auto_increment_of(schema, &old_row);
        let new_value = row.map_or(0, |row| auto_increment_of(schema, row));
        if new_value < old_value {
            counter.keep(&session.catalog, old_value)?;
        }
        let work = session.work_to_change()?;
        self.write(work, table, true, row.is_some())?;
        work.tally(&table.stored, if row.is_some() { 0 } else { -1 }, false);
        if row.is_some() {
            counter.observe(new_value);
            row_key.clone_from(&self.new[primary].key);
        }
        Ok(Updated::Changed)
    }

    fn write(
        &mut self,
        work: &mut Work,
        table: &OpenTable,
        has_old: bool,
        has_new: bool,
    ) -> Result<()> {
        let is_stale = self.find_stale_entries(work, table, has_old, has_new)?;
        let tokens = table.schema.keys().map(|key| work.token(table.tree(key)));
        let tokens = tokens.collect::<Result<SmallVec<[TreeToken; 8]>>>()?;
        let mut changes = SmallVec::<[_; 8]>::new();
        changes.extend(self.stale.iter().map(|(key, entry)| (tokens[*key], &entry.key[..], None)));
        // The row comes first, so that two writers of it meet there and not halfway through its entries.
        let primary = table.schema.primary.0;
        for key in std::iter::once(primary).chain((0..tokens.len()).filter(|key| *key != primary)) {
            let (old, new) = (has_old.then(|| &self.old[key]), has_new.then(|| &self.new[key]));
            if let Some(old) = old.filter(|old| new.is_none_or(|new| new.key != old.key)) {
                changes.push((tokens[key], &old.key[..], None));
            }
            if let Some(new) = new.filter(|new| is_stale || old != Some(*new)) {
                changes.push((tokens[key], &new.key[..], Some(&new.value[..])));
            }
        }
        Ok(work.txn.write_all(changes)?)
    }

    /// A write works on the newest row, and plain reads then see its result. But they would see that
    /// row's index entries as the snapshot has them. This lists those, and says whether there are any.
    fn find_stale_entries(
        &mut self,
        work: &mut Work,
        table: &OpenTable,
        has_old: bool,
        has_new: bool,
    ) -> Result<bool> {
        let (schema, primary) = (&table.schema, table.schema.primary.0);
        self.stale.clear();
        if work.snapshot.is_none() || schema.indexes.len() == 1 {
            return Ok(false);
        }
        let old = has_old.then(|| (&self.old[primary].key, Some(&self.old[primary].value)));
        let new = has_new.then(|| (&self.new[primary].key, None));
        let new = new.filter(|(key, _)| old.is_none_or(|(old_key, _)| old_key != *key));
        let mut is_stale = false;
        for (row_key, newest) in old.into_iter().chain(new) {
            let seen = work.tree(table.rows())?.get(row_key)?;
            is_stale |= seen.as_ref() != newest;
            if let Some(seen) = seen.filter(|seen| Some(seen) != newest) {
                let (row_id, mut entries) = (key::row_id_in(schema, row_key), Vec::new());
                derive(
                    &mut self.encoder,
                    schema,
                    &row::parse(schema, &seen)?,
                    row_id,
                    &mut entries,
                );
                self.stale
                    .extend(entries.into_iter().enumerate().filter(|(key, _)| *key != primary));
            }
        }
        Ok(is_stale)
    }
}
