//! A UUID's 16 bytes as text, in both directions.

use super::uuid_key;
use super::value::quoted;
use crate::{Error, Result};

/// Takes 32 hex digits, or those with hyphens: bare, in braces or after `urn:uuid:`.
pub(crate) fn parse(text: &str) -> Result<[u8; 16]> {
    let is_simple = text.len() == 32 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    let braced = || text.strip_prefix('{')?.strip_suffix('}');
    let bytes = match is_simple {
        true => u128::from_str_radix(text, 16).ok().map(u128::to_be_bytes),
        false => uuid_key::compact(text.strip_prefix("urn:uuid:").or_else(braced).unwrap_or(text)),
    };
    bytes.ok_or_else(|| {
        let example = "67e55044-10b1-426f-9247-bb680e5fe0c8";
        Error::invalid(format!("{} is not a UUID such as {example}", quoted(text)))
    })
}

/// In lower case, without hyphens.
pub(crate) fn simple(bytes: &[u8; 16]) -> String {
    format!("{:032x}", u128::from_be_bytes(*bytes))
}

/// The usual text.
pub(crate) fn hyphenated(bytes: &[u8; 16]) -> String {
    let digits = simple(bytes);
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-")
}
