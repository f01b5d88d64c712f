//! A row's value: 64-bit fields, and then random bytes that stand for its other columns.

use fastrand::Rng;

use super::Txn;
use crate::{Error, Result};

const FIELD_BYTES: usize = 8;

/// A value of `bytes` that begins with `fields`.
pub(super) fn encode(fields: &[i64], bytes: usize, rng: &mut Rng) -> Vec<u8> {
    let mut value = vec![0; bytes];
    rng.fill(&mut value[fields.len() * FIELD_BYTES..]);
    set_fields(&mut value, fields);
    value
}

fn set_fields(value: &mut [u8], fields: &[i64]) {
    for (bytes, field) in value.as_chunks_mut::<FIELD_BYTES>().0.iter_mut().zip(fields) {
        *bytes = field.to_le_bytes();
    }
}

/// The first `N` fields of the value of `key`.
pub(super) fn decode<const N: usize>(key: u64, value: &[u8]) -> Result<[i64; N]> {
    match value.as_chunks::<FIELD_BYTES>().0.first_chunk() {
        Some(fields) => Ok(fields.map(i64::from_le_bytes)),
        None => Err(Error::Wrong(format!("row {key:#x} has only {} bytes", value.len()))),
    }
}

fn missing(key: u64) -> Error {
    Error::Wrong(format!("row {key:#x} is missing"))
}

/// The first fields of a row that must exist.
pub(super) fn read<const N: usize>(txn: &mut dyn Txn, key: u64) -> Result<[i64; N]> {
    decode(key, &txn.get(key)?.ok_or_else(|| missing(key))?)
}

/// Locks a row that must exist, changes its first fields, and gives them as they were before.
pub(super) fn update<const N: usize>(
    txn: &mut dyn Txn,
    key: u64,
    change: impl FnOnce([i64; N]) -> [i64; N],
) -> Result<[i64; N]> {
    let mut value = txn.get_for_update(key)?.ok_or_else(|| missing(key))?;
    let before = decode(key, &value)?;
    set_fields(&mut value, &change(before));
    txn.put(key, &value)?;
    Ok(before)
}

/// Fails with a wrong answer unless the two are equal.
pub(super) fn check_equal(what: &str, found: i64, expected: i64) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::Wrong(format!("{what} is {found}, and should be {expected}")))
}
