//! Decimals as bytes. The stored form keeps the scale, and the key form has only the value.

use super::Decimal;

/// These begin the key form. An exponent and pairs of digits follow, inverted if it is negative.
const NEGATIVE_KEY: u8 = 1;
const ZERO_KEY: u8 = 2;
const POSITIVE_KEY: u8 = 3;

/// These begin the stored form, plus the number of bytes in its coefficient.
const POSITIVE: u8 = 0x20;
const NEGATIVE: u8 = 0x40;

/// Added to the exponent, which is the number of digits before the point and may be negative.
const BIAS: i32 = 64;

pub(super) fn put_stored(out: &mut Vec<u8>, number: Decimal) {
    let magnitude = number.coefficient().unsigned_abs();
    let bytes = &magnitude.to_be_bytes()[magnitude.leading_zeros() as usize / 8..];
    let sign = if number.coefficient() < 0 { NEGATIVE } else { POSITIVE };
    out.extend([sign + bytes.len() as u8, number.scale() as u8]);
    out.extend_from_slice(bytes);
}

pub(super) fn put_key(out: &mut Vec<u8>, number: Decimal) {
    let (first, mask) = match number.coefficient() {
        0 => return out.push(ZERO_KEY),
        1.. => (POSITIVE_KEY, 0),
        _ => (NEGATIVE_KEY, 0xff),
    };
    let digits = number.coefficient().unsigned_abs().to_string();
    let exponent = digits.len() as i32 - number.scale() as i32;
    out.extend([first, (exponent + BIAS) as u8 ^ mask]);
    let mut pairs = digits.trim_end_matches('0').as_bytes().chunks(2).peekable();
    while let Some(pair) = pairs.next() {
        let value = 10 * (pair[0] - b'0') + pair.get(1).map_or(0, |digit| digit - b'0');
        // The low bit says that more follow, so a number sorts before those that continue it.
        out.push((2 * value + u8::from(pairs.peek().is_some())) ^ mask);
    }
}

/// The length of the field at the front, in either form.
#[inline(never)]
pub(super) fn len(bytes: &[u8]) -> Option<usize> {
    match *bytes.first()? {
        ZERO_KEY => Some(1),
        first @ (NEGATIVE_KEY | POSITIVE_KEY) => {
            let is_last = |byte: &u8| (byte & 1 == 0) == (first == POSITIVE_KEY);
            Some(3 + bytes.get(2..)?.iter().position(is_last)?)
        }
        first @ (0x20..=0x30 | 0x40..=0x50) => Some(2 + usize::from(first & 0x1f)),
        _ => None,
    }
}

/// A whole field in either form. The key form gives the least scale that holds the value.
pub(super) fn decode(field: &[u8]) -> Option<Decimal> {
    match *field {
        [ZERO_KEY] => Some(Decimal::default()),
        [NEGATIVE_KEY, exponent, ref pairs @ ..] => decode_key(-1, !exponent, pairs),
        [POSITIVE_KEY, exponent, ref pairs @ ..] => decode_key(1, exponent, pairs),
        [first, scale, ref bytes @ ..] => {
            let magnitude = bytes.iter().fold(0, |number, byte| number << 8 | u128::from(*byte));
            let magnitude = i128::try_from(magnitude).ok()?;
            Decimal::new(if first < NEGATIVE { magnitude } else { -magnitude }, scale.into())
        }
        _ => None,
    }
}

fn decode_key(sign: i128, exponent: u8, pairs: &[u8]) -> Option<Decimal> {
    let (mut number, mut scale) = (0_i128, BIAS - i32::from(exponent));
    for &byte in pairs {
        let pair = Some(if sign < 0 { !byte } else { byte } / 2).filter(|pair| *pair < 100)?;
        number = number.checked_mul(100)?.checked_add(pair.into())?;
        scale = scale.checked_add(2)?;
    }
    if number % 10 == 0 {
        (number, scale) = (number / 10, scale - 1);
    }
    let zeros = 10_i128.checked_pow(scale.min(0).unsigned_abs())?;
    Decimal::new(sign * number.checked_mul(zeros)?, scale.max(0) as u32)
}
