//! Fills a rebuild's trees with the rows that were there before it, in turns with the writers.
//!
//! Each turn reads the newest rows and adds their entries under the write lock. A writer updates the
//! entries of any row that it changes, before or after that row's turn, so none is missed or stale.

use std::sync::Arc;
use std::time::Duration;

use fewsync_disk::sync::{now, thread};
use fewsync_log::Durability;

use crate::Result;
use crate::catalog::{Definition, TableDef, UniqueCheck};
use crate::commit::WriteGuard;
use crate::engine::Engine;
use crate::range::{Direction, KeyRange, successor};
use crate::version::BatchCursor;

/// The rows between two looks at the clock.
const STEP_ROWS: usize = 256;

/// A turn takes no more rows than these, and beside writers no more time.
const TURN_ROWS: usize = 32 * STEP_ROWS;
const LONGEST_TURN: Duration = Duration::from_millis(10);

/// Writers get this many times as long as the backfill, and a pause after each of its turns.
const WRITERS_SHARE: u32 = 4;
const PAUSE: Duration = Duration::from_millis(4);

/// Writers count as busy for this long after a commit.
const BUSY_TIME: Duration = Duration::from_millis(100);

/// Says whether it reached the end, and did not find the table's definition changed.
pub(super) fn backfill(engine: &Engine, table: &Arc<TableDef>) -> Result<bool> {
    let (pipeline, expected) = (&engine.pipeline, Definition::Table(Arc::clone(table)));
    // Rows beyond the last that is there now come from writers who update the new trees.
    let mut all = BatchCursor::new(engine.pin_ordered(), table.id, KeyRange::default(), Some(1))
        .keys_only(true);
    let Some(last) = all.next_batch(Direction::Backward)? else { return Ok(true) };
    drop(all);
    let mut rest = KeyRange { start: Vec::new(), end: Some(successor(last.entry(0).0)) };
    let (mut commits, mut last_commit, mut last_turn) = (pipeline.commits(), None, now());
    loop {
        let mut guard = pipeline.begin()?;
        if !guard.version.catalog.get(&table.name).is_some_and(|found| found.is_same_as(&expected))
        {
            return Ok(false);
        }
        let began = now();
        if std::mem::replace(&mut commits, pipeline.commits()) != commits {
            last_commit = Some(began);
        }
        let is_busy = last_commit.is_some_and(|time| began - time < BUSY_TIME);
        let allowed = ((began - last_turn) / WRITERS_SHARE).min(LONGEST_TURN);
        let is_done =
            take_turn(&mut guard, table, &mut rest, || is_busy && now() - began >= allowed)?;
        // The record is empty. It has the reserve cover the entries, and lets a checkpoint find them.
        guard.set_adds(true);
        drop(guard.order_internal(Durability::Buffered)?);
        if is_done {
            return Ok(true);
        }
        last_turn = now();
        // Without some pause, a writer who has just come would lose the lock again and again.
        thread::sleep(if is_busy { PAUSE } else { Duration::from_micros(1) });
    }
}

/// Says whether it came to the end of `rest`.
fn take_turn(
    guard: &mut WriteGuard,
    table: &TableDef,
    rest: &mut KeyRange,
    is_late: impl Fn() -> bool,
) -> Result<bool> {
    let (pin, most_bytes) = (guard.pin(), 4 * guard.resources.store.budget.head_bytes());
    for _ in 0..TURN_ROWS / STEP_ROWS {
        let mut cursor =
            BatchCursor::new(Arc::clone(&pin), table.id, rest.clone(), Some(STEP_ROWS));
        let Some(rows) = cursor.next_batch(Direction::Forward)? else { return Ok(true) };
        guard.backfill(table, &rows)?;
        rest.move_past(rows.last_key().expect("a batch has an entry"), Direction::Forward);
        if is_late() || guard.transaction_bytes() >= most_bytes {
            break;
        }
    }
    Ok(false)
}

/// Fails if a new unique index of the filled rebuild has the same values twice.
pub(super) fn verify_unique(engine: &Engine, table: &TableDef) -> Result<()> {
    let Some(rebuild) = &table.rebuild else { return Ok(()) };
    for index in rebuild.new_indexes.iter().filter(|index| index.unique) {
        let mut unique = UniqueCheck::new(&rebuild.target, index);
        BatchCursor::new(engine.pin_ordered(), index.id, KeyRange::default(), None)
            .for_each(|entry, _| unique.next(entry))?;
    }
    Ok(())
}
