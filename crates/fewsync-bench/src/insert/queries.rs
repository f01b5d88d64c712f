//! A client's querying connection.

use std::ops::Range;

use fastrand::Rng;

use super::client::{Client, Keys};
use super::data::CUSTOMERS;
use super::writes::Writers;
use super::{Connection, IndexEntry, SecondaryIndex};
use crate::Result;
use crate::meter::Meter;

pub(super) const ROWS_PER_QUERY: usize = 10;
const QUERIES_PER_KEY_READ: u64 = 100;

/// The range answers of a step that are compared with the table afterwards, at most.
const MAX_SAMPLES: usize = 512;

/// A range query that no write overlapped, and so has only one right answer.
pub(super) struct Sample {
    pub(super) index: SecondaryIndex,
    /// The least entry that it asks for.
    pub(super) least: IndexEntry,
    pub(super) keys: Range<i64>,
    pub(super) answer: Vec<IndexEntry>,
}

pub(super) struct Queries<'a> {
    pub(super) client: &'a Client,
    pub(super) writers: &'a Writers<'a>,
    pub(super) rng: Rng,
}

impl Queries<'_> {
    /// With `cold`, each query begins at a uniformly random place in one index.
    pub(super) fn ranges(
        mut self,
        cold: bool,
        connection: &mut dyn Connection,
        samples: &mut Vec<Sample>,
        meter: &Meter,
    ) -> Result<()> {
        let (mut watch, mut answer, mut sample_every) = (meter.stopwatch(), Vec::new(), 1);
        for number in 0u64.. {
            let index = if cold {
                SecondaryIndex::MarketSegment
            } else {
                SecondaryIndex::ALL[self.rng.usize(..3)]
            };
            let constant = self.rng.i32(0..index.spread());
            let customer = cold.then(|| self.rng.i32(0..CUSTOMERS));
            let least =
                [constant + i32::from(index.is_strict()), customer.unwrap_or(0), 0].map(i64::from);
            let before = (number % sample_every == 0).then(|| self.client.keys());
            answer.clear();
            let visit = &mut |entry| answer.push(entry);
            watch.time(|| match customer {
                Some(customer) => connection.cold_query(constant, customer, ROWS_PER_QUERY, visit),
                None => connection.range_query(index, constant, ROWS_PER_QUERY, visit),
            })?;
            meter.count(1, 0);

            if answer.len() > ROWS_PER_QUERY
                || !answer.is_sorted()
                || answer.first().is_some_and(|first| *first < least)
            {
                return Err(self
                    .client
                    .wrong(format_args!("{} from {least:?} gave {answer:?}", index.name())));
            }
            if let Some(keys) =
                before.filter(|keys| keys.surely == keys.possibly && *keys == self.client.keys())
            {
                samples.push(Sample { index, least, keys: keys.surely, answer: answer.clone() });
            }
            // Thinning keeps the samples spread over the whole step.
            if samples.len() == MAX_SAMPLES {
                samples.retain(|_| self.rng.bool());
                sample_every *= 2;
            }
            if self.is_over(meter)? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn points(mut self, connection: &mut dyn Connection, meter: &Meter) -> Result<()> {
        let (mut watch, mut last_key) = (meter.stopwatch(), 0);
        let (mut keys, mut found) = (Vec::new(), Vec::new());
        for number in 0u64.. {
            if number % QUERIES_PER_KEY_READ == 0 {
                last_key = self.read_last_key(connection)?;
            }
            let before = self.client.keys();
            let cursor = before.surely.start;
            keys.clear();
            keys.extend(
                (0..ROWS_PER_QUERY).map(|_| self.rng.i64(cursor..last_key.max(cursor + 1))),
            );
            keys.sort_unstable();
            keys.dedup();
            found.clear();
            let mut visit = |row: super::Found<'_>| {
                found.push(Some(row.transactionid).filter(|_| self.client.is_right(row)))
            };
            watch.time(|| connection.point_query(&keys, &mut visit))?;
            meter.count(1, 0);

            let during = overlap(&before, &self.client.keys());
            let count = |key: &i64| found.iter().filter(|found| **found == Some(*key)).count();
            let is_right = |key| {
                (usize::from(during.surely.contains(key))
                    ..=usize::from(during.possibly.contains(key)))
                    .contains(&count(key))
            };
            if !keys.iter().all(is_right) || keys.iter().map(count).sum::<usize>() != found.len() {
                return Err(self.client.wrong(format_args!(
                    "a lookup of {keys:?} gave {found:?}, where None is a row with wrong values"
                )));
            }
            if self.is_over(meter)? {
                break;
            }
        }
        Ok(())
    }

    fn read_last_key(&self, connection: &mut dyn Connection) -> Result<i64> {
        let before = self.client.keys();
        let found = connection.last_key()?;
        let possible = before.surely.end - 1..self.client.keys().possibly.end;
        found.filter(|key| possible.contains(key)).ok_or_else(|| {
            self.client.wrong(format_args!("the largest key is {found:?}, not in {possible:?}"))
        })
    }

    fn is_over(&self, meter: &Meter) -> Result<bool> {
        meter.check().map(|()| self.writers.are_done())
    }
}

/// What a statement that ran between two readings may see.
fn overlap(before: &Keys, after: &Keys) -> Keys {
    Keys {
        surely: after.surely.start..before.surely.end,
        possibly: before.possibly.start..after.possibly.end,
    }
}
