//! Changes a table, and keeps its constraints.

use std::borrow::Cow;
use std::sync::Arc;

use crate::catalog::encoder::Encoder;
use crate::catalog::encoding::{self, AFTER, NULL};
use crate::catalog::{IndexKeys, TableDef};
use crate::commit::Op;
use crate::lsm::run::Probe;
use crate::range::{Direction, KeyRange};
use crate::txn::Session;
use crate::version::{BatchCursor, Expect, PinnedVersion};
use crate::{Error, ErrorKind, Lock, Result};

/// An old row up to this size is logged as it is, and a longer one without its unindexed columns.
const LOGGED_WHOLE_BYTES: usize = 96;

/// Writes rows of one table in one transaction.
pub(super) struct RowWriter<'a> {
    pub(super) session: &'a mut Session,
    pub(super) table: &'a TableDef,
    /// It has the row or the key.
    pub(super) encoder: &'a mut Encoder,
}

/// A row's key, if it is not the one that was given, and its value.
type Match<Value> = (Option<Vec<u8>>, Value);

/// Which other rows a write may displace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Displace {
    Nothing,
    SameKey,
    AnyConflict,
}

/// The row that the encoder's key means.
pub(super) fn find<Value>(
    table: &TableDef,
    encoder: &Encoder,
    get: impl Fn(&[u8]) -> Result<Option<Value>>,
) -> Result<Option<Match<Value>>> {
    let get = |key: &[u8]| get(key).map_err(|error| error.in_table(&table.name));
    if let Some(value) = get(&encoder.key)? {
        return Ok(Some((None, value)));
    }
    for key in encoder.other_keys(table)? {
        if let Some(value) = get(&key)? {
            return Ok(Some((Some(key), value)));
        }
    }
    Ok(None)
}

impl RowWriter<'_> {
    /// Removes the row with the encoder's key, and says whether there was one.
    pub(super) fn delete(&mut self) -> Result<bool> {
        let get = |key: &[u8]| self.session.get_to_change(self.table.id, key, Expect::Present);
        let Some((key, old)) = find(self.table, self.encoder, get)? else { return Ok(false) };
        remove(self.session, self.table, key.as_deref().unwrap_or(&self.encoder.key), &old)?;
        Ok(true)
    }

    /// Writes the row in the encoder.
    #[inline]
    pub(super) fn write(&mut self, displace: Displace) -> Result<Option<i64>> {
        self.write_row(displace).map_err(|error| error.in_table(&self.table.name))
    }

    #[inline(always)]
    fn write_row(&mut self, displace: Displace) -> Result<Option<i64>> {
        let (auto_key, is_new) = self.settle_key()?;
        if is_new && !self.table.indexes.iter().any(|index| index.unique) {
            let op = Op::Row { key: &self.encoder.key, old: None, new: Some(self.encoder.value()) };
            self.session.change(self.table.id, op)?;
        } else {
            self.write_among_others(displace, is_new)?;
        }
        if let Some(key) = auto_key {
            self.session.note_key_used(self.table.id, key);
        }
        Ok(auto_key)
    }

    /// Writes a row that may meet others, by its primary key or in a unique index.
    #[inline(never)]
    fn write_among_others(&mut self, displace: Displace, is_new: bool) -> Result<()> {
        let (id, key, session) = (self.table.id, &self.encoder.key[..], &*self.session);
        let old = if is_new { None } else { session.get_to_change(id, key, Expect::Absent)? };
        if old.is_some() && displace == Displace::Nothing {
            let values = self.table.describe_key(&self.encoder.key);
            let message = format!("table {:?} already has a row with {values}", self.table.name);
            let error = Error::new(ErrorKind::Duplicate, message);
            let error = self.table.in_columns(&self.table.key, error);
            let is_seen = |seen: &Arc<PinnedVersion>| Ok(seen.get(id, key)?.is_some());
            return Err(session.confirm(error, is_seen));
        }
        let rivals = self.rivals(displace, old.as_deref())?;

        let (table, session, key) = (self.table, &mut *self.session, &self.encoder.key[..]);
        let old = old.as_deref().map(|old| indexed_part(table, key, old)).transpose()?;
        let op = Op::Row { key, old: old.as_deref(), new: Some(self.encoder.value()) };
        let removals = rivals.iter().map(|(key, old)| Op::Row { key, old: Some(old), new: None });
        // In this order a reader of the change feed never holds two rows with the same values.
        op.check_sizes()?;
        if rivals.is_empty() {
            return session.change(table.id, op);
        }
        session.change_all(&Vec::from_iter(removals.chain([op]).map(|op| (table.id, op))))
    }

    /// Assigns a key if the row needs one. Gives the automatic key, and whether no row ever had it.
    #[inline(always)]
    fn settle_key(&mut self) -> Result<(Option<i64>, bool)> {
        if !self.table.assigns_keys() {
            return Ok((None, false));
        }
        let given = encoding::take_integer(&self.encoder.key).map(|(given, _)| given);
        let (key, is_new) = self.session.claim_key(self.table.id, given)?.ok_or_else(|| {
            let message = format!("table {:?} has used up its automatic keys", self.table.name);
            self.table.in_columns(&self.table.key, Error::new(ErrorKind::Limit, message))
        })?;
        if given.is_none() {
            encoding::put_integer(&mut self.encoder.key, key);
        }
        Ok((Some(key), is_new))
    }

    /// The keys and indexed parts of the other rows that have this one's values in a unique index.
    /// `replaced` is the value of the row with its key.
    fn rivals(
        &mut self,
        displace: Displace,
        replaced: Option<&[u8]>,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (table, session, mut rivals) = (self.table, &mut *self.session, Vec::new());
        if !table.indexes.iter().any(|index| index.unique) {
            return Ok(rivals);
        }
        let (mut entries, mut old_entries) = (IndexKeys::default(), IndexKeys::default());
        entries.derive(table, &self.encoder.key, Some(self.encoder.value()))?;
        old_entries.derive(table, &self.encoder.key, replaced)?;
        for (number, (index, (_, entry))) in table.indexes.iter().zip(entries.iter()).enumerate() {
            // Values that the row has already can be no other's.
            if !index.unique || old_entries.get(number).is_some_and(|(_, old)| old == entry) {
                continue;
            }
            let (values, key, false) = index.split_entry(table, entry)? else { continue };
            let range = KeyRange { start: values.to_vec(), end: Some([values, &[AFTER]].concat()) };
            if !session.claim_prefix(index.id, &range, Probe::for_prefix(values, &*index.values))? {
                continue;
            }
            let pin = session.view(Some((Lock::exclusive(), None)));
            let found =
                BatchCursor::new(pin, index.id, range, Some(1)).next_batch(Direction::Forward)?;
            let Some(other) = found.as_ref().map(|found| &found.entry(0).0[values.len()..]) else {
                continue;
            };
            if other == key || rivals.iter().any(|(rival, _)| rival == other) {
                continue;
            }
            if displace != Displace::AnyConflict {
                let (error, theirs) = (index.duplicate(table, entry), [values, other].concat());
                let is_seen =
                    |seen: &Arc<PinnedVersion>| Ok(seen.get(index.id, &theirs)?.is_some());
                return Err(session.confirm(error, is_seen));
            }
            let old = session
                .get_to_change(table.id, other, Expect::Present)?
                .ok_or_else(|| table.malformed().in_index(&index.name))?;
            rivals.push((other.to_vec(), indexed_part(table, other, &old)?.into()));
        }
        Ok(rivals)
    }
}

#[inline]
pub(super) fn remove(
    session: &mut Session,
    table: &TableDef,
    key: &[u8],
    value: &[u8],
) -> Result<()> {
    let old = indexed_part(table, key, value)?;
    let op = Op::Row { key, old: Some(&old), new: None };
    session.change(table.id, op).map_err(|error| error.in_table(&table.name))
}

/// As much of a row's value as it takes to find its index entries.
#[inline]
fn indexed_part<'a>(table: &TableDef, key: &[u8], value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    if table.indexes.is_empty() {
        return Ok(Cow::Borrowed(&[]));
    }
    if value.len() <= LOGGED_WHOLE_BYTES {
        return Ok(Cow::Borrowed(value));
    }
    let mut fields = table.null_fields();
    table.split_row(key, value, &mut fields)?;
    let is_indexed = |column| table.indexes.iter().any(|index| index.columns.contains(column));
    let kept =
        table.stored.iter().map(|column| if is_indexed(column) { fields[*column] } else { NULL });
    Ok(kept.flatten().copied().collect())
}
