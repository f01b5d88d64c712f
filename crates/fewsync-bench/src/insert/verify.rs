//! Compares a table and its indexes with what its client did. None of this is timed.

use super::client::Client;
use super::data::mix;
use super::queries::{ROWS_PER_QUERY, Sample};
use super::{Connection, IndexEntry, SecondaryIndex};
use crate::Result;

/// Every key is there once, with its values.
pub(super) fn table(client: &Client, connection: &mut dyn Connection) -> Result<()> {
    let keys = client.keys().surely;
    let (mut count, mut first_wrong) = (0, None);
    connection.read_table(&mut |found| {
        if found.transactionid != keys.start + count || !client.is_right(found) {
            first_wrong.get_or_insert(keys.start + count);
        }
        count += 1;
    })?;
    if count != keys.end - keys.start {
        return Err(
            client.wrong(format_args!("it has {count} rows, not {}", keys.end - keys.start))
        );
    }
    first_wrong.map_or(Ok(()), |key| {
        Err(client.wrong(format_args!("the row with key {key} is missing or changed")))
    })
}

/// Each index is in order, and has one entry for each row.
pub(super) fn indexes(
    client: &Client,
    indexes: &[SecondaryIndex],
    connection: &mut dyn Connection,
) -> Result<()> {
    let hash = |entry: IndexEntry| entry.iter().fold(0, |hash, value| mix(hash ^ *value as u64));
    let mut expected = [0u64; 3];
    let mut rows = 0;
    for (_, row) in client.rows(client.keys().surely) {
        rows += 1;
        for (sum, index) in expected.iter_mut().zip(indexes) {
            *sum = sum.wrapping_add(hash(index.entry(&row)));
        }
    }
    for (expected, &index) in expected.into_iter().zip(indexes) {
        let (mut sum, mut count, mut last, mut in_order) = (0u64, 0, [i64::MIN; 3], true);
        connection.range_query(index, -1, rows + 1, &mut |entry| {
            in_order &= last <= entry;
            (sum, count, last) = (sum.wrapping_add(hash(entry)), count + 1, entry);
        })?;
        if !in_order || (sum, count) != (expected, rows) {
            return Err(client.wrong(format_args!(
                "index {} does not match it: {count} entries for {rows} rows",
                index.name()
            )));
        }
    }
    Ok(())
}

/// Each sampled answer is the first entries that the table held at that moment.
pub(super) fn samples(client: &Client, samples: &[Sample]) -> Result<()> {
    let Some((first, last)) = samples.first().zip(samples.last()) else { return Ok(()) };
    // For each index and each value of its first column, the samples that might hold such an entry.
    let mut interested = SecondaryIndex::ALL.map(|index| vec![Vec::new(); index.spread() as usize]);
    for (number, sample) in samples.iter().enumerate() {
        let greatest = sample.answer.get(ROWS_PER_QUERY - 1).map_or(i64::MAX, |entry| entry[0]);
        let lists = (0..).zip(&mut interested[sample.index as usize]);
        lists
            .filter(|(value, _)| (sample.least[0]..=greatest).contains(value))
            .for_each(|(_, list)| list.push(number));
    }
    let mut expected: Vec<Vec<IndexEntry>> = vec![Vec::new(); samples.len()];
    for (id, row) in client.rows(first.keys.start..last.keys.end) {
        for (index, interested) in SecondaryIndex::ALL.iter().zip(&interested) {
            let entry = index.entry(&row);
            for &number in interested[entry[0] as usize].iter().filter(|number| {
                samples[**number].keys.contains(&id) && samples[**number].least <= entry
            }) {
                let best = &mut expected[number];
                if best.get(ROWS_PER_QUERY - 1).is_none_or(|worst| entry < *worst) {
                    best.truncate(ROWS_PER_QUERY - 1);
                    best.insert(best.partition_point(|other| *other < entry), entry);
                }
            }
        }
    }
    match samples.iter().zip(expected).find(|(sample, expected)| sample.answer != *expected) {
        None => Ok(()),
        Some((Sample { index, least, answer, .. }, expected)) => Err(client.wrong(format_args!(
            "{} from {least:?} gave {answer:?}, not {expected:?}",
            index.name()
        ))),
    }
}
