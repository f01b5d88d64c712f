//! Calls on one open instance of a table.

use std::cmp::Ordering;
use std::sync::Arc;

use super::description::{Description, Record};
use super::engine::Engine;
use super::{Status, free, guard, guard_in, set_message};
use crate::alter::{Alteration, indexes_to_fill};
use crate::catalog::Catalog;
use crate::counter::Interval;
use crate::error::{Error, Result};
use crate::key::{Encoder, ROW_ID_BYTES};
use crate::reader::{Direction, End, Read, Reader, Seek};
use crate::schema::KeyNumber;
use crate::server::{Client, Slice};
use crate::session::{Access, Session};
use crate::sortable::prefix_end;
use crate::table::OpenTable;
use crate::writer::{Updated, Writer};
use crate::{check, statistics};

struct Handler {
    catalog: Arc<Catalog>,
    path: Vec<u8>,
    table: OpenTable,
    reader: Reader,
    writer: Writer,
}

/// What every read is given.
#[repr(C)]
struct Request<'a> {
    session: &'a mut Session,
    record: Record,
    access: Access,
    wants_entry_only: bool,
    may_peek: bool,
}

/// One end of a range. An empty key leaves it open.
#[repr(C)]
struct Edge<'a> {
    key: Slice<'a, u8>,
    is_included: bool,
}

#[repr(C)]
struct Sizes {
    rows: u64,
    mean_row_bytes: u64,
    index_bytes: u64,
    next_auto_increment: u64,
    /// It changes when `fewsync_rows_per_key` may have new answers.
    sample: u64,
}

impl Handler {
    fn read(
        &mut self,
        request: &mut Request<'_>,
        mut call: impl FnMut(&mut Reader, &mut Read<'_>) -> Result<bool>,
    ) -> Status {
        let Request { access, wants_entry_only, may_peek, .. } = *request;
        let (table, record) = (&self.table, &mut request.record);
        guard_in(request.session, |session| {
            let record = record.bytes_mut();
            let mut read = Read { session, table, access, wants_entry_only, may_peek, record };
            call(&mut self.reader, &mut read)
        })
    }

    fn encode(&self, key: KeyNumber, search: &[u8]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        Encoder::default().search_key(&self.table.schema, key, search, &mut out)?;
        Ok(out)
    }
}

fn note_duplicate(error: &Error, out: &mut KeyNumber) {
    if let Error::Duplicate(key) = error {
        *out = *key;
    }
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_open_table(
    engine: &Engine,
    path: Slice<'_, u8>,
    description: &Description<'_>,
    out: &mut Option<Box<Handler>>,
) -> Status {
    guard(|| {
        let table = engine.0.open_table(path.get(), description.schema())?;
        let (catalog, path) = (Arc::clone(&engine.0), path.get().into());
        let (reader, writer) = (Reader::default(), Writer::default());
        *out = Some(Box::new(Handler { catalog, path, table, reader, writer }));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_close_table(handler: Box<Handler>) {
    free(handler);
}

/// Follows a scan, or with `ends_statement` all of a statement's use of the table.
#[unsafe(no_mangle)]
extern "C" fn fewsync_release(handler: &mut Handler, ends_statement: bool) -> Status {
    guard(|| {
        if ends_statement {
            handler.reader.reset();
            handler.writer.reset();
        } else {
            handler.reader.end_walk();
        }
        Ok(())
    })
}

/// Goes before the first entry of a key, or before the first row if there is no such key.
#[unsafe(no_mangle)]
extern "C" fn fewsync_rewind(handler: &mut Handler, key: KeyNumber) {
    let schema = &handler.table.schema;
    handler.reader.rewind(if key.0 < schema.indexes.len() { key } else { schema.primary });
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_seek(
    handler: &mut Handler,
    request: &mut Request<'_>,
    key: KeyNumber,
    seek: Seek,
    search: Slice<'_, u8>,
    end: &Edge<'_>,
) -> Status {
    handler.read(request, |reader, read| {
        let end = End { key: end.key.get(), is_included: end.is_included };
        reader.seek(read, key, seek, search.get(), Some(end).filter(|end| !end.key.is_empty()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_step(
    handler: &mut Handler,
    request: &mut Request<'_>,
    direction: Direction,
    stay_in_range: bool,
) -> Status {
    handler.read(request, |reader, read| reader.step(read, direction, stay_in_range))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_complete_row(handler: &mut Handler, request: &mut Request<'_>) -> Status {
    handler.read(request, Reader::complete_row)
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_read_at(
    handler: &mut Handler,
    request: &mut Request<'_>,
    reference: Slice<'_, u8>,
) -> Status {
    handler.read(request, |reader, read| reader.read_at(read, reference.get()))
}

/// Reads the rows of these primary keys into the cache together, so that the statement does not wait for each in turn.
#[unsafe(no_mangle)]
extern "C" fn fewsync_prefetch(handler: &Handler, searches: Slice<'_, u8>, each: usize) -> Status {
    guard(|| {
        let Handler { catalog, table, .. } = handler;
        let encode = |search| handler.encode(table.schema.primary, search);
        let keys = searches.get().chunks(each).map(encode).collect::<Result<Vec<_>>>()?;
        Ok(catalog.db.snapshot().tree(&table.rows().name)?.prefetch(&keys)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_has_peeked(handler: &Handler) -> bool {
    handler.reader.has_peeked
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_pass_over_row(handler: &mut Handler) {
    handler.reader.has_peeked = false;
}

/// The hidden key of the last row that was read. Before any read it is one that no row has.
#[unsafe(no_mangle)]
extern "C" fn fewsync_row_id(handler: &Handler, out: &mut [u8; ROW_ID_BYTES]) {
    *out = handler.reader.row_key[..].try_into().unwrap_or_default();
}

/// Compares two primary keys, in the server's form, by their order in the index.
#[unsafe(no_mangle)]
extern "C" fn fewsync_compare_rows(
    handler: &Handler,
    one: Slice<'_, u8>,
    other: Slice<'_, u8>,
    out: &mut Ordering,
) -> Status {
    guard(|| {
        let primary = handler.table.schema.primary;
        *out = handler.encode(primary, one.get())?.cmp(&handler.encode(primary, other.get())?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_insert(
    handler: &mut Handler,
    request: &mut Request<'_>,
    duplicate: &mut KeyNumber,
) -> Status {
    let Handler { table, writer, .. } = handler;
    guard_in(request.session, |session| {
        let inserted =
            writer.insert(session, table, request.access, &request.record.row(&table.schema));
        inserted.inspect_err(|error| note_duplicate(error, duplicate))
    })
}

/// Replaces the last row that was read with the request's record, or else `deletes` it.
#[unsafe(no_mangle)]
extern "C" fn fewsync_update(
    handler: &mut Handler,
    request: &mut Request<'_>,
    deletes: bool,
    duplicate: &mut KeyNumber,
) -> Status {
    let Handler { table, reader, writer, .. } = handler;
    guard_in(request.session, |session| {
        let row = (!deletes).then(|| request.record.row(&table.schema));
        let updated = writer.update(session, table, &mut reader.row_key, row.as_ref());
        Ok(match updated.inspect_err(|error| note_duplicate(error, duplicate))? {
            Updated::Changed => Status::Ok,
            Updated::AlreadySo => Status::Unchanged,
            Updated::NoSuchRow => Status::NotFound,
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_reserve_auto_increment(handler: &Handler, interval: &Interval) -> u64 {
    handler.table.stored.counters.auto_increment.reserve(*interval)
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_truncate(handler: &Handler) -> Status {
    guard(|| handler.catalog.truncate(&handler.table.stored))
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_sizes(
    handler: &Handler,
    session: Option<&Session>,
    samples_anew: bool,
    out: &mut Sizes,
) -> Status {
    guard(|| {
        let (table, stored) = (&handler.table, &handler.table.stored);
        if samples_anew {
            stored.statistics.forget();
        }
        let sample = stored.statistics.sample(&handler.catalog, table)?;
        let own_rows = session.map_or(0, |session| session.added_rows(stored));
        let rows = stored.statistics.rows().saturating_add_signed(own_rows);
        let entry_bytes = sample.mean_entry_bytes.values().sum::<u64>() - sample.mean_row_bytes;
        *out = Sizes {
            rows,
            mean_row_bytes: sample.mean_row_bytes,
            index_bytes: rows.saturating_mul(entry_bytes),
            next_auto_increment: stored.counters.auto_increment.peek(),
            sample: sample.number,
        };
        Ok(())
    })
}

/// How many rows share their values in the first `parts` of a key.
#[unsafe(no_mangle)]
extern "C" fn fewsync_rows_per_key(
    handler: &Handler,
    key: KeyNumber,
    parts: usize,
    out: &mut f64,
) -> Status {
    guard(|| {
        let table = &handler.table;
        let sample = table.stored.statistics.sample(&handler.catalog, table)?;
        *out = sample.rows_per_key[&table.tree(key).id][parts - 1];
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_rows_between(
    handler: &Handler,
    key: KeyNumber,
    start: &Edge<'_>,
    end: &Edge<'_>,
    out: &mut u64,
) -> Status {
    guard(|| {
        let (first, last) =
            (handler.encode(key, start.key.get())?, handler.encode(key, end.key.get())?);
        let first = if start.is_included { Some(first) } else { prefix_end(&first) };
        let last = if end.is_included { prefix_end(&last) } else { Some(last) };
        let (db, table) = (&handler.catalog.db, &handler.table);
        *out = match first {
            Some(first) => statistics::entries_between(db, table, key, &first, last.as_deref())?,
            None => 0,
        };
        Ok(())
    })
}

/// If an index is wrong, this gives `NotFound` and its number, and the message says how.
#[unsafe(no_mangle)]
extern "C" fn fewsync_check(handler: &Handler, client: Client, wrong: &mut KeyNumber) -> Status {
    guard(|| {
        let fault = check::check(&handler.catalog.db.snapshot(), &handler.table, client)?;
        let Some((key, how)) = fault else { return Ok(true) };
        *wrong = key;
        set_message(how);
        Ok(false)
    })
}

/// Gives `NotFound` if the new description needs a copy of the rows.
#[unsafe(no_mangle)]
extern "C" fn fewsync_plan_alter(
    handler: &Handler,
    altered: &Description<'_>,
    to_fill: &mut usize,
) -> Status {
    guard(|| {
        let plan = indexes_to_fill(&handler.table.stored, &altered.schema());
        *to_fill = plan.unwrap_or(0);
        Ok(plan.is_some())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_begin_alter(
    handler: &Handler,
    altered: &Description<'_>,
    next_auto_increment: Option<&u64>,
    out: &mut Option<Box<Alteration>>,
) -> Status {
    guard(|| {
        let Handler { catalog, path, table, .. } = handler;
        let next = next_auto_increment.copied();
        *out = Some(Box::new(Alteration::begin(catalog, path, table, altered.schema(), next)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_fill_indexes(
    alteration: &mut Alteration,
    client: Client,
    mut record: Record,
    duplicate: &mut KeyNumber,
) -> Status {
    guard(|| {
        alteration
            .fill(client, record.bytes_mut())
            .inspect_err(|error| note_duplicate(error, duplicate))
    })
}

#[unsafe(no_mangle)]
extern "C" fn fewsync_commit_alter(
    partitions: Slice<'_, *mut Alteration>,
    frm_version: Slice<'_, u8>,
) -> Status {
    // SAFETY: Each came from `fewsync_begin_alter` for another partition, and nobody else uses it now.
    let partitions = partitions.get().iter().map(|partition| unsafe { &mut **partition });
    guard(|| Alteration::commit(&mut Vec::from_iter(partitions), frm_version.get()))
}

/// Undoes an alteration that was not committed.
#[unsafe(no_mangle)]
extern "C" fn fewsync_end_alter(alteration: Box<Alteration>) {
    free(alteration);
}
