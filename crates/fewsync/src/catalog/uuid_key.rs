//! A UUID as a key of a `Bytes` column.
//!
//! A `Uuid` serializes as text, so the column holds its 36 characters, unless the row's type asked
//! for the 16 bytes of its compact form. A bare `Uuid` key does not say which, and must find either.

use super::value::ValueRef;
use super::{TableDef, encoding};
use crate::{Error, Result};

/// Each UUID in a key doubles the lookups that a miss takes.
const MOST_UUIDS: usize = 8;

/// The 16 bytes of a UUID, if `text` is one with hyphens.
pub(crate) fn compact(text: &str) -> Option<[u8; 16]> {
    if text.len() != 36 || !text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) {
        return None;
    }
    let mut number = 0_u128;
    for digit in text.chars().filter(|letter| *letter != '-') {
        number = number << 4 | u128::from(digit.to_digit(16)?);
    }
    Some(number.to_be_bytes())
}

/// `key` with each choice of its `uuids`, which are by column, in compact form.
pub(super) fn other_keys(
    table: &TableDef,
    mut key: &[u8],
    uuids: &[(usize, [u8; 16])],
) -> Result<Vec<Vec<u8>>> {
    let mut keys = vec![Vec::new()];
    for &column in &table.key {
        let kind = table.types[column];
        let given = encoding::take_field(&mut key, kind).ok_or_else(|| table.malformed())?;
        let mut others = Vec::new();
        if let Some((_, compact)) = uuids.iter().find(|(number, _)| *number == column) {
            if keys.len() == 1 << MOST_UUIDS {
                let message =
                    format!("a key may have {MOST_UUIDS} UUIDs as text; give it as bytes");
                return Err(table.blame(column, &Error::invalid(message)));
            }
            others.clone_from(&keys);
            for other in &mut others {
                encoding::put_key_value(other, kind, &ValueRef::Bytes(compact[..].into()));
            }
        }
        for start in &mut keys {
            start.extend_from_slice(given);
        }
        keys.append(&mut others);
    }
    // The first is the key as it was given.
    Ok(keys.split_off(1))
}
