//! `CHECK TABLE`: reads every row and entry, and compares each index with the rows.

use std::hash::{BuildHasher, RandomState};

use fewsync::Snapshot;

use crate::error::{Error, Result};
use crate::key::{self, DuplicateFinder, Encoder, Entry};
use crate::row;
use crate::schema::KeyNumber;
use crate::server::Client;
use crate::table::OpenTable;

/// Stands for a set of entries, in whatever order they come. So the check needs no sort and no lookups.
#[derive(Clone, Default, PartialEq, Eq)]
struct Digest {
    count: u64,
    sum: u64,
}

impl Digest {
    fn add(&mut self, hasher: &RandomState, key: &[u8], value: &[u8]) {
        self.count += 1;
        self.sum = self.sum.wrapping_add(hasher.hash_one((key, value)));
    }
}

/// Gives the first index that is wrong, and what is wrong with it.
pub(crate) fn check(
    snapshot: &Snapshot,
    table: &OpenTable,
    client: Client,
) -> Result<Option<(KeyNumber, String)>> {
    let (schema, hasher) = (&table.schema, RandomState::new());
    let check_killed = || if client.is_killed() { Err(Error::Killed) } else { Ok(()) };

    let mut expected = vec![Digest::default(); schema.indexes.len()];
    let (mut encoder, mut entry) = (Encoder::default(), Entry::default());
    let mut rows = snapshot.tree(&table.rows().name)?.iter();
    while let Some((row_key, packed)) = rows.next_ref()? {
        check_killed()?;
        let row = row::parse(schema, packed)?;
        for (key, digest) in schema.keys().zip(&mut expected) {
            encoder.entry(schema, key, &row, key::row_id_in(schema, row_key), &mut entry);
            digest.add(&hasher, &entry.key, &entry.value);
        }
    }

    for (key, expected) in schema.keys().zip(expected) {
        let (index, mut found) = (schema.index(key), Digest::default());
        let mut finder = DuplicateFinder::default();
        let mut entries = snapshot.tree(&table.tree(key).name)?.iter();
        while let Some((entry_key, value)) = entries.next_ref()? {
            check_killed()?;
            if index.is_unique && finder.repeats(schema, index, entry_key)? {
                return Ok(Some((key, "is unique, but has the same values twice".into())));
            }
            found.add(&hasher, entry_key, value);
        }
        if found != expected {
            let (entries, rows) = (found.count, expected.count);
            let fault =
                format!("does not agree with the rows: it has {entries} entries for {rows}");
            return Ok(Some((key, fault)));
        }
    }
    Ok(None)
}
