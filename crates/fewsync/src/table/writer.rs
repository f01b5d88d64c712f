//! Changes a table, and keeps its constraints.

use std::borrow::Cow;

use serde::Serialize;

use crate::catalog::definition::IndexDef;
use crate::catalog::encoder::Encoder;
use crate::catalog::encoding::{self, AFTER, NULL};
use crate::catalog::row_patch::{self, MIN_KEPT_BYTES};
use crate::catalog::{IndexKeys, Rebuild, RebuiltRow, TableDef};
use crate::commit::Op;
use crate::ids::TreeId;
use crate::lsm::run::Probe;
use crate::range::{Direction, KeyRange};
use crate::txn::Session;
use crate::version::{BatchCursor, Expect};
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

/// A row that a write displaces.
struct Rival {
    key: Vec<u8>,
    logged: Vec<u8>,
    has_patch: bool,
}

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
        remove(self.session, self.table, key.as_deref().unwrap_or(&self.encoder.key), Some(&old))?;
        Ok(true)
    }

    /// Changes some columns of the row with the encoder's key, and says whether there was one.
    pub(super) fn update(&mut self, changes: &impl Serialize) -> Result<bool> {
        let get = |key: &[u8]| self.session.get_to_change(self.table.id, key, Expect::Present);
        let Some((key, old)) = find(self.table, self.encoder, get)? else {
            return self.encoder.check_update(self.table, changes).map(|()| false);
        };
        let key = key.unwrap_or_else(|| self.encoder.key.clone());
        self.encoder.encode_update(self.table, changes, (&key, &old))?;
        let written = self.write_over(Some(&old), Displace::SameKey);
        written.map(|()| true).map_err(|error| error.in_table(&self.table.name))
    }

    /// Writes the row in the encoder.
    #[inline]
    pub(super) fn write(&mut self, displace: Displace) -> Result<Option<i64>> {
        self.write_row(displace).map_err(|error| error.in_table(&self.table.name))
    }

    #[inline(always)]
    fn write_row(&mut self, displace: Displace) -> Result<Option<i64>> {
        let (auto_key, is_new) = self.settle_key()?;
        if is_new && self.table.rebuild.is_none() && !self.table.indexes.iter().any(|it| it.unique)
        {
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
            return Err(confirm(session, error, id, key));
        }
        self.write_over(old.as_deref(), displace)
    }

    /// Writes the row in the encoder, whose key now has the value `old`.
    #[inline]
    fn write_over(&mut self, old: Option<&[u8]>, displace: Displace) -> Result<()> {
        let rivals = self.rivals(displace, old)?;
        if let Some(rebuild) = &self.table.rebuild {
            self.check_rebuild(rebuild, old, &rivals)?;
        }
        let (table, session) = (self.table, &mut *self.session);
        let (key, new) = (&self.encoder.key[..], self.encoder.value());
        let logged = old.map(|old| logged_part(table, key, old)).transpose()?;
        let op = Op::Row { key, old: logged.as_deref(), new: Some(new) };
        op.check_sizes()?;
        let large = old.filter(|old| old.len() >= MIN_KEPT_BYTES);
        if rivals.is_empty() && large.is_none() {
            return session.change(table.id, op);
        }

        // In this order a reader of the change feed never holds two rows with the same values.
        let mut ops = Vec::new();
        for Rival { key, logged, has_patch } in &rivals {
            ops.push((table.id, Op::Row { key, old: Some(logged), new: None }));
            ops.extend(has_patch.then_some((table.id.patches(), Op::Delete { key })));
        }
        let (mut had_patch, mut patch) = (false, None);
        if let Some(old) = large {
            let old_patch = session.patch_of(table.id, key)?;
            had_patch = old_patch.is_some();
            if session.may_patch_rows() {
                patch = row_patch::make(table, key, (old, old_patch.as_deref()), new)?;
            }
        }
        let (Some(value), Some(old)) = (&patch, &logged) else {
            ops.push((table.id, op));
            ops.extend(had_patch.then_some((table.id.patches(), Op::Delete { key })));
            return session.change_all(&ops);
        };
        let is_whole = session.has_feed() || table.logs_whole_rows();
        let new = &if is_whole { Cow::Borrowed(new) } else { logged_part(table, key, new)? };
        ops.push((table.id, Op::Patched { key, old, new, is_whole }));
        ops.push((table.id.patches(), Op::Put { key, value }));
        session.change_all(&ops)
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

    /// The other rows that have this one's values in a unique index. `replaced` is the value of the
    /// row with its key.
    fn rivals(&mut self, displace: Displace, replaced: Option<&[u8]>) -> Result<Vec<Rival>> {
        let (table, session, mut rivals) = (self.table, &mut *self.session, Vec::<Rival>::new());
        if !table.indexes.iter().any(|index| index.unique) {
            return Ok(rivals);
        }
        let (mut entries, mut old_entries) = (IndexKeys::default(), IndexKeys::default());
        entries.derive(table, &self.encoder.key, Some(self.encoder.value()))?;
        old_entries.derive(table, &self.encoder.key, replaced)?;
        for (index, entry) in new_unique_entries(&table.indexes, &entries, &old_entries) {
            let Some(theirs) = rival_entry(session, table, index, entry)? else { continue };
            let other = index.split_entry(table, &theirs)?.1;
            if rivals.iter().any(|rival| rival.key == other) {
                continue;
            }
            if displace != Displace::AnyConflict {
                return Err(confirm(session, index.duplicate(table, entry), index.id, &theirs));
            }
            let old = session
                .get_to_change(table.id, other, Expect::Present)?
                .ok_or_else(|| table.malformed().in_index(&index.name))?;
            let has_patch = has_patch(session, table, other, Some(&old))?;
            let logged = logged_part(table, other, &old)?.into();
            rivals.push(Rival { key: other.to_vec(), logged, has_patch });
        }
        Ok(rivals)
    }

    /// Refuses a row that the schema change which is under way could not keep.
    #[cold]
    fn check_rebuild(
        &mut self,
        rebuild: &Rebuild,
        replaced: Option<&[u8]>,
        rivals: &[Rival],
    ) -> Result<()> {
        let (table, target, key) = (self.table, &rebuild.target, &self.encoder.key[..]);
        // Without this, only the write itself derives the row, and refuses it before any change.
        if rivals.is_empty() && !rebuild.new_indexes.iter().any(|index| index.unique) {
            return Ok(());
        }
        let mut new = RebuiltRow::default();
        rebuild.derive(table, key, self.encoder.value(), &mut new)?;
        // A row that does not fit the target has no entries there.
        let entries_of = |key: &[u8], value: Option<&[u8]>| {
            let mut row = RebuiltRow::default();
            let fits = value.is_some_and(|it| rebuild.derive(table, key, it, &mut row).is_ok());
            if fits { row.entries } else { IndexKeys::default() }
        };
        let old = entries_of(key, replaced);
        let leaving = Vec::from_iter(rivals.iter().map(|it| entries_of(&it.key, Some(&it.logged))));
        for (index, entry) in new_unique_entries(&rebuild.new_indexes, &new.entries, &old) {
            if let Some(theirs) = rival_entry(self.session, target, index, entry)?
                && !leaving.iter().flat_map(IndexKeys::iter).any(|it| it == (index.id, &theirs))
            {
                let error = index.duplicate(target, entry).within("while the index is being built");
                // The entry may come from a backfill, which no crash keeps, so only a sync confirms it.
                return Err(self.session.confirm(error, |_| Ok(false)));
            }
        }
        Ok(())
    }
}

/// The `entries` of a row that are in unique indexes. Those that it has already can be no other's.
fn new_unique_entries<'a>(
    indexes: &'a [IndexDef],
    entries: &'a IndexKeys,
    old_entries: &IndexKeys,
) -> impl Iterator<Item = (&'a IndexDef, &'a [u8])> {
    let all = indexes.iter().zip(entries.iter()).enumerate();
    all.filter(|(number, (index, entry))| index.unique && old_entries.get(*number) != Some(*entry))
        .map(|(_, (index, (_, entry)))| (index, entry))
}

/// Locks the values of `entry` in a unique index, and gives another row's entry with the same.
fn rival_entry(
    session: &mut Session,
    table: &TableDef,
    index: &IndexDef,
    entry: &[u8],
) -> Result<Option<Vec<u8>>> {
    let (values, _, false) = index.split_entry(table, entry)? else { return Ok(None) };
    let range = KeyRange { start: values.to_vec(), end: Some([values, &[AFTER]].concat()) };
    if !session.claim_prefix(index.id, &range, Probe::for_prefix(values, &*index.values))? {
        return Ok(None);
    }
    let pin = session.view(Some((Lock::exclusive(), None)));
    let found = BatchCursor::new(pin, index.id, range, Some(1)).next_batch(Direction::Forward)?;
    Ok(found.map(|found| found.entry(0).0.to_vec()).filter(|theirs| theirs != entry))
}

/// Gives `error`, which says that `tree` has `key`, once that can no longer be lost.
fn confirm(session: &Session, error: Error, tree: TreeId, key: &[u8]) -> Error {
    session.confirm(error, |seen| Ok(seen.get(tree, key)?.is_some()))
}

/// Removes a locked row. Its `value` may be left out if the log [needs none of it](needs_old_rows).
#[inline]
pub(super) fn remove(
    session: &mut Session,
    table: &TableDef,
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<()> {
    let old = logged_part(table, key, value.unwrap_or_default())?;
    let op = (table.id, Op::Row { key, old: Some(&old), new: None });
    let removed = match has_patch(session, table, key, value)? {
        true => session.change_all(&[op, (table.id.patches(), Op::Delete { key })]),
        false => session.change(op.0, op.1),
    };
    removed.map_err(|error| error.in_table(&table.name))
}

#[inline]
fn has_patch(
    session: &Session,
    table: &TableDef,
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<bool> {
    let is_small = value.is_some_and(|value| value.len() < MIN_KEPT_BYTES);
    Ok(!is_small && session.patch_of(table.id, key)?.is_some())
}

pub(super) fn needs_old_rows(table: &TableDef) -> bool {
    !table.indexes.is_empty() || table.logs_whole_rows()
}

/// As much of a row's value as the log needs: mostly, what it takes to find its index entries.
#[inline]
fn logged_part<'a>(table: &TableDef, key: &[u8], value: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    if !needs_old_rows(table) {
        return Ok(Cow::Borrowed(&[]));
    }
    if value.len() <= LOGGED_WHOLE_BYTES || table.logs_whole_rows() {
        return Ok(Cow::Borrowed(value));
    }
    let mut fields = table.null_fields();
    table.split_row(key, value, &mut fields)?;
    let is_indexed = |column| table.indexes.iter().any(|index| index.columns.contains(column));
    let kept =
        table.stored.iter().map(|column| if is_indexed(column) { fields[*column] } else { NULL });
    Ok(kept.flatten().copied().collect())
}
