//! What one client has done to its table, which says what the table must hold.

use std::ops::Range;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::data::{Purchase, mix};
use super::{Connection, Found};
use crate::meter::Stopwatch;
use crate::{Error, Result};

/// One end of the table's range of keys. The two differ while a statement is in flight.
struct End {
    begun: AtomicI64,
    done: AtomicI64,
}

pub(super) struct Client {
    pub(super) number: usize,
    pub(super) seed: u64,
    first: End,
    past_last: End,
    /// Each timestamp, with the first key that has it.
    clock: Mutex<Vec<(i64, i64)>>,
}

/// The keys that a table holds while statements may be in flight.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Keys {
    pub(super) surely: Range<i64>,
    pub(super) possibly: Range<i64>,
}

impl Client {
    pub(super) fn new(number: usize, seed: u64) -> Self {
        let end = || End { begun: 1.into(), done: 1.into() };
        Self {
            number,
            seed: mix(mix(seed) ^ number as u64),
            first: end(),
            past_last: end(),
            clock: Mutex::default(),
        }
    }

    pub(super) fn keys(&self) -> Keys {
        let done = (self.first.done.load(SeqCst), self.past_last.done.load(SeqCst));
        let begun = (self.first.begun.load(SeqCst), self.past_last.begun.load(SeqCst));
        Keys { surely: begun.0..done.1, possibly: done.0..begun.1 }
    }

    /// Inserts the next `count` rows, using `rows` as a buffer, and gives their size.
    pub(super) fn insert(
        &self,
        connection: &mut dyn Connection,
        count: usize,
        rows: &mut Vec<Purchase>,
        watch: Option<&mut Stopwatch<'_>>,
    ) -> Result<u64> {
        let (first, now) = (
            self.past_last.begun.fetch_add(count as i64, SeqCst),
            fewsync::Timestamp::now().seconds(),
        );
        let mut clock = self.clock.lock();
        if clock.last().is_none_or(|(_, time)| *time != now) {
            clock.push((first, now));
        }
        drop(clock);
        rows.clear();
        rows.extend((first..).take(count).map(|id| Purchase::generate(self.seed, id, now)));
        match watch {
            Some(watch) => watch.time(|| connection.insert(rows))?,
            None => connection.insert(rows)?,
        }
        self.past_last.done.fetch_add(count as i64, SeqCst);
        Ok(rows.iter().map(Purchase::bytes).sum())
    }

    pub(super) fn delete(&self, connection: &mut dyn Connection, count: usize) -> Result<()> {
        self.delete_from(connection, count, |first| first)
    }

    /// Deletes the oldest rows. `cursor` says where the search begins, given the smallest key.
    pub(super) fn delete_from(
        &self,
        connection: &mut dyn Connection,
        count: usize,
        cursor: fn(i64) -> i64,
    ) -> Result<()> {
        let cursor = cursor(self.first.begun.fetch_add(count as i64, SeqCst));
        let deleted = connection.delete_oldest(cursor, count)?;
        if deleted != count {
            return Err(self.wrong(format_args!(
                "a delete from key {cursor} removed {deleted} rows, not {count}"
            )));
        }
        self.first.done.fetch_add(count as i64, SeqCst);
        Ok(())
    }

    /// The rows that have these keys.
    pub(super) fn rows(&self, keys: Range<i64>) -> impl Iterator<Item = (i64, Purchase)> {
        let (clock, mut at) = (self.clock.lock().clone(), 0);
        keys.map(move |id| {
            while clock.get(at + 1).is_some_and(|(first, _)| *first <= id) {
                at += 1;
            }
            (id, Purchase::generate(self.seed, id, clock[at].1))
        })
    }

    pub(super) fn is_right(&self, found: Found<'_>) -> bool {
        let row = Purchase::generate(self.seed, found.transactionid, 0);
        (found.productid, found.data) == (row.productid, row.data())
    }

    pub(super) fn wrong(&self, what: std::fmt::Arguments<'_>) -> Error {
        Error::Wrong(format!("table pi{}: {what}", self.number))
    }
}
