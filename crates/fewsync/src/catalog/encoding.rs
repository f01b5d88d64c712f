//! Values as bytes. In key form, the bytes are ordered as the values are.
//!
//! A row's value uses the same form for all but text, bytes, decimals and odd floats, so an index
//! entry is mostly copied together. No field begins with [`AFTER`].

use std::borrow::Cow;

use super::value::ValueRef;
use super::{ColumnType, Date, Timestamp, decimal_encoding};

pub(crate) const NULL: &[u8] = &[0];

/// Appended to some fields, it sorts after every key that begins with those fields.
pub(crate) const AFTER: u8 = 0xff;

/// Begins a float, a UUID, and a string in key form.
const PRESENT: u8 = 1;
const SIGN: u64 = 1 << 63;

/// Begins an integer of eight bytes that is not negative.
const LONGEST: u8 = 0xf4;

/// The first byte gives the length: 1 to 8 begin negative numbers, longest first; 0x10 to 0x7f are
/// the numbers up to 111; then come two, three and four bytes in all, and 0xf0 on for longer ones.
#[inline(always)]
pub(crate) fn put_integer(out: &mut Vec<u8>, number: i64) {
    match number {
        0..=111 => out.push(0x10 + number as u8),
        _ => put_wide_integer(out, number),
    }
}

#[inline]
fn put_wide_integer(out: &mut Vec<u8>, number: i64) {
    let (len, mark) = match number {
        112..0x4000 => (2, 0x80),
        0x4000..0x20_0000 => (3, 0xc0),
        0x20_0000..0x1000_0000 => (4, 0xe0),
        _ => return put_long_integer(out, number),
    };
    let end = out.len() + len;
    out.extend_from_slice(&((number as u32) << (32 - 8 * len) | mark << 24).to_be_bytes());
    out.truncate(end);
}

fn put_long_integer(out: &mut Vec<u8>, number: i64) {
    let significant = |number: i64| 8 - number.leading_zeros() as usize / 8;
    let len = if number < 0 { significant(!number).max(1) } else { significant(number) };
    out.push(if number < 0 { 9 - len as u8 } else { 0xec + len as u8 });
    let end = out.len() + len;
    out.extend_from_slice(&(number << (64 - 8 * len)).to_be_bytes());
    out.truncate(end);
}

/// The length of an integer by its first byte, or zero where none begins so.
const INTEGER_LEN: [u8; 256] = {
    let mut lens = [0; 256];
    let mut first = 0;
    while first < 256 {
        lens[first] = match first as u8 {
            first @ 1..=8 => 10 - first,
            0x10..=0x7f => 1,
            0x80..=0xbf => 2,
            0xc0..=0xdf => 3,
            0xe0..=0xef => 4,
            first @ 0xf0..=0xf4 => first - 0xeb,
            _ => 0,
        };
        first += 1;
    }
    lens
};

#[inline]
fn integer_len(bytes: &[u8]) -> Option<usize> {
    Some(INTEGER_LEN[usize::from(*bytes.first()?)].into()).filter(|len| *len > 0)
}

/// The integer at the front, and what follows it.
#[inline(always)]
pub(crate) fn take_integer(bytes: &[u8]) -> Option<(i64, &[u8])> {
    let (number, rest) = match *bytes {
        [first @ 0x10..=0x7f, ref rest @ ..] => (u32::from(first - 0x10), rest),
        [first @ 0x80..=0xbf, a, ref rest @ ..] => {
            (u32::from_be_bytes([0, 0, first & 0x3f, a]), rest)
        }
        [first @ 0xc0..=0xdf, a, b, ref rest @ ..] => {
            (u32::from_be_bytes([0, first & 0x1f, a, b]), rest)
        }
        [first @ 0xe0..=0xef, a, b, c, ref rest @ ..] => {
            (u32::from_be_bytes([first & 0xf, a, b, c]), rest)
        }
        _ => return take_long_integer(bytes),
    };
    Some((number.into(), rest))
}

fn take_long_integer(bytes: &[u8]) -> Option<(i64, &[u8])> {
    let (field, rest) = bytes.split_at_checked(integer_len(bytes)?)?;
    let high = if field[0] <= 8 { -1 } else { 0 };
    Some((field[1..].iter().fold(high, |number, byte| number << 8 | i64::from(*byte)), rest))
}

#[inline(always)]
fn put_string(out: &mut Vec<u8>, bytes: &[u8]) {
    put_integer(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

fn put_float(out: &mut Vec<u8>, number: f64) {
    let bits = number.to_bits();
    out.push(PRESENT);
    out.extend_from_slice(&if bits & SIGN == 0 { bits | SIGN } else { !bits }.to_be_bytes());
}

fn float_of(field: &[u8]) -> Option<f64> {
    let ordered = u64::from_be_bytes(field.get(1..)?.try_into().ok()?);
    Some(f64::from_bits(if ordered & SIGN == 0 { !ordered } else { ordered ^ SIGN }))
}

/// Appends a value in the form that it has outside keys.
#[inline(always)]
pub(crate) fn put_value(out: &mut Vec<u8>, value: &ValueRef<'_>) {
    match value {
        ValueRef::Text(text) => put_string(out, text.as_bytes()),
        ValueRef::Bytes(bytes) => put_string(out, bytes),
        ValueRef::Null => out.push(NULL[0]),
        ValueRef::Integer(number) => put_integer(out, *number),
        ValueRef::Float(number) => put_float(out, *number),
        ValueRef::Boolean(truth) => out.push(1 + u8::from(*truth)),
        ValueRef::Timestamp(instant) => {
            put_integer(out, instant.seconds());
            put_integer(out, instant.nanos().into());
        }
        ValueRef::Uuid(bytes) => put_uuid(out, *bytes),
        ValueRef::Decimal(number) => decimal_encoding::put_stored(out, *number),
        ValueRef::Unsigned(number) => put_unsigned(out, *number),
        ValueRef::Date(date) => put_integer(out, date.days()),
        ValueRef::Json(text) => put_string(out, text.as_bytes()),
    }
}

fn put_uuid(out: &mut Vec<u8>, bytes: [u8; 16]) {
    out.push(PRESENT);
    out.extend(bytes);
}

/// As an integer, whose longest form has room for the top bit.
fn put_unsigned(out: &mut Vec<u8>, number: u64) {
    match number.try_into() {
        Ok(number) => put_integer(out, number),
        Err(_) => out.extend([LONGEST].into_iter().chain(number.to_be_bytes())),
    }
}

#[inline(always)]
fn has_two_forms(kind: ColumnType) -> bool {
    use ColumnType::{Bytes, Decimal, Float, Json, Text};
    matches!(kind, Text | Bytes | Float | Decimal | Json)
}

/// Appends the key form of a field that is in either form.
#[inline(always)]
pub(crate) fn put_key_field(out: &mut Vec<u8>, kind: ColumnType, field: &[u8]) {
    if has_two_forms(kind) { put_changed(out, kind, field) } else { append(out, field) }
}

/// Appends a value in key form.
pub(crate) fn put_key_value(out: &mut Vec<u8>, kind: ColumnType, value: &ValueRef<'_>) {
    let start = out.len();
    put_value(out, value);
    if has_two_forms(kind) {
        let plain = out.split_off(start);
        put_changed(out, kind, &plain);
    }
}

/// For the types whose two forms differ.
#[inline(never)]
fn put_changed(out: &mut Vec<u8>, kind: ColumnType, field: &[u8]) {
    match kind {
        ColumnType::Text | ColumnType::Bytes | ColumnType::Json if field[0] > PRESENT => {
            out.push(PRESENT);
            for piece in field[integer_len(field).unwrap_or(0)..].split_inclusive(|byte| *byte == 0)
            {
                out.extend_from_slice(piece);
                out.extend(piece.ends_with(&[0]).then_some(AFTER));
            }
            out.push(0);
        }
        ColumnType::Float if let Some(number) = float_of(field) => {
            put_float(
                out,
                if number.is_nan() { f64::from_bits(0x7ff8 << 48) } else { number + 0.0 },
            );
        }
        ColumnType::Decimal if let Some(number) = decimal_encoding::decode(field) => {
            decimal_encoding::put_key(out, number);
        }
        _ => append(out, field),
    }
}

/// Most fields are a few bytes, and copies of a fixed size need no call.
#[inline(always)]
pub(crate) fn append(out: &mut Vec<u8>, field: &[u8]) {
    match *field {
        [a] => out.push(a),
        [a, b] => out.extend([a, b]),
        [a, b, c] => out.extend([a, b, c]),
        [a, b, c, d] => out.extend([a, b, c, d]),
        [a, b, c, d, e, f] => out.extend([a, b, c, d, e, f]),
        _ => out.extend_from_slice(field),
    }
}

/// Splits one field off the front.
#[inline(always)]
pub(crate) fn take_field<'a>(bytes: &mut &'a [u8], kind: ColumnType) -> Option<&'a [u8]> {
    let len = match (*bytes.first()?, kind) {
        (0, _) | (_, ColumnType::Boolean) => 1,
        (_, ColumnType::Integer | ColumnType::Unsigned | ColumnType::Date) => integer_len(bytes)?,
        (_, ColumnType::Float) => 9,
        (_, ColumnType::Uuid) => 17,
        (_, ColumnType::Decimal) => decimal_encoding::len(bytes)?,
        (_, ColumnType::Timestamp) => {
            let seconds = integer_len(bytes)?;
            seconds + integer_len(bytes.get(seconds..)?)?
        }
        (PRESENT, _) => {
            (1..bytes.len()).find(|at| bytes[*at] == 0 && bytes.get(at + 1) != Some(&AFTER))? + 1
        }
        _ => {
            let (len, rest) = take_integer(bytes)?;
            (bytes.len() - rest.len()).checked_add(len.try_into().ok()?)?
        }
    };
    bytes.split_off(..len)
}

/// The value of a field that [`take_field`] gave.
#[inline(always)]
pub(crate) fn decode(field: &[u8], kind: ColumnType) -> Option<ValueRef<'_>> {
    if field == NULL {
        return Some(ValueRef::Null);
    }
    Some(match kind {
        ColumnType::Integer => ValueRef::Integer(take_integer(field)?.0),
        ColumnType::Float => ValueRef::Float(float_of(field)?),
        ColumnType::Boolean => ValueRef::Boolean(field == [2]),
        ColumnType::Bytes => ValueRef::Bytes(string_of(field)?),
        ColumnType::Text => ValueRef::Text(text_of(field)?),
        ColumnType::Timestamp => {
            let (seconds, rest) = take_integer(field)?;
            ValueRef::Timestamp(Timestamp::new(seconds, take_integer(rest)?.0.try_into().ok()?)?)
        }
        ColumnType::Uuid => ValueRef::Uuid(uuid_of(field)?),
        ColumnType::Decimal => ValueRef::Decimal(decimal_encoding::decode(field)?),
        ColumnType::Unsigned => ValueRef::Unsigned(unsigned_of(field)?),
        ColumnType::Date => ValueRef::Date(date_of(field)?),
        ColumnType::Json => ValueRef::Json(json_of(field)?),
    })
}

// These four stay out of line, because `decode` is copied into the reading of every field.

#[inline(never)]
fn uuid_of(field: &[u8]) -> Option<[u8; 16]> {
    field.strip_prefix(&[PRESENT])?.try_into().ok()
}

#[inline(never)]
fn unsigned_of(field: &[u8]) -> Option<u64> {
    let number = take_integer(field)?.0;
    (number >= 0 || field[0] == LONGEST).then_some(number as u64)
}

#[inline(never)]
fn date_of(field: &[u8]) -> Option<Date> {
    Date::from_days(take_integer(field)?.0)
}

#[inline(never)]
fn json_of(field: &[u8]) -> Option<Cow<'_, str>> {
    text_of(field)
}

#[inline(always)]
fn text_of(field: &[u8]) -> Option<Cow<'_, str>> {
    Some(match string_of(field)? {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok()?.into(),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok()?.into(),
    })
}

fn string_of(field: &[u8]) -> Option<Cow<'_, [u8]>> {
    let [PRESENT, escaped @ .., 0] = field else { return Some(take_integer(field)?.1.into()) };
    if !escaped.contains(&0) {
        return Some(escaped.into());
    }
    let is_escape = |at: usize| at > 0 && escaped[at - 1] == 0;
    Some((0..escaped.len()).filter(|at| !is_escape(*at)).map(|at| escaped[at]).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Decimal;

    fn check_ascending(kind: ColumnType, values: impl IntoIterator<Item = ValueRef<'static>>) {
        let mut last = [NULL, &[AFTER]].concat();
        for value in values {
            let (mut plain, mut key) = (Vec::new(), Vec::new());
            put_value(&mut plain, &value);
            put_key_field(&mut key, kind, &plain);
            for form in [&plain, &key] {
                let followed = [form, &[0x10][..]].concat();
                assert_eq!(take_field(&mut &followed[..], kind), Some(&form[..]));
                assert_eq!(decode(form, kind).as_ref(), Some(&value));
            }
            assert!(last < key, "{value:?}");
            last = [key, vec![AFTER]].concat();
        }
    }

    #[test]
    fn key_form_keeps_the_natural_order_of_each_type() {
        let edges =
            (0..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit, -(1 << bit), -(1 << bit) - 1]);
        let integers: BTreeSet<i64> = edges.chain([i64::MIN, i64::MAX, 111, 112]).collect();
        check_ascending(ColumnType::Integer, integers.into_iter().map(ValueRef::Integer));
        let floats = [f64::NEG_INFINITY, -1.5, -5e-324, 0.0, 5e-324, 1.0, f64::MAX, f64::INFINITY];
        check_ascending(ColumnType::Float, floats.map(ValueRef::Float));
        let strings: [&[u8]; 9] =
            [b"", b"\0", b"\0\0", b"\0\xff", b"\x01", b"a", b"a\0", b"ab", b"\xff"];
        check_ascending(ColumnType::Bytes, strings.map(|bytes| ValueRef::Bytes(bytes.into())));
        check_ascending(
            ColumnType::Text,
            ["", "A", "a", "a\0b", "é"].map(|text| ValueRef::Text(text.into())),
        );
        check_ascending(ColumnType::Boolean, [false, true].map(ValueRef::Boolean));
        let instants = [(-1, 0), (-1, 999_999_999), (0, 0), (0, 1), (1 << 31, 0)];
        check_ascending(
            ColumnType::Timestamp,
            instants.map(|(s, n)| ValueRef::Timestamp(Timestamp::new(s, n).unwrap())),
        );
    }

    fn any_decimal(rng: &mut fastrand::Rng) -> Decimal {
        let (digits, zeros) = (10_i128.pow(rng.u32(..=38)), 10_i128.pow(rng.u32(..4)));
        Decimal::new(rng.i128(1 - digits..digits) / zeros * zeros, rng.u32(..=38)).unwrap()
    }

    #[test]
    fn key_form_keeps_the_order_of_random_values() {
        fn sorted<T: Ord>(make: impl Fn(&mut fastrand::Rng) -> T) -> impl Iterator<Item = T> {
            let mut rng = fastrand::Rng::with_seed(1);
            (0..5000).map(|_| make(&mut rng)).collect::<BTreeSet<_>>().into_iter()
        }
        check_ascending(ColumnType::Decimal, sorted(any_decimal).map(ValueRef::Decimal));
        let numbers = sorted(|rng| rng.u64(..) >> rng.u32(..64)).chain([u64::MAX]);
        check_ascending(ColumnType::Unsigned, numbers.map(ValueRef::Unsigned));
        let ids = sorted(|rng| rng.u128(..) >> rng.u32(..128)).chain([u128::MAX]);
        check_ascending(ColumnType::Uuid, ids.map(|id| ValueRef::Uuid(id.to_be_bytes())));
        let dates = sorted(|rng| Date::from_days(rng.i64(-719_528..=2_932_896)).unwrap());
        check_ascending(ColumnType::Date, dates.map(ValueRef::Date));
    }

    #[test]
    fn a_decimal_keeps_its_scale_except_in_key_form() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let (number, kind) = (any_decimal(&mut rng), ColumnType::Decimal);
            let [mut plain, mut key, mut again] = [const { Vec::new() }; 3];
            put_value(&mut plain, &ValueRef::Decimal(number));
            put_key_field(&mut key, kind, &plain);
            put_key_field(&mut again, kind, &key);
            let text = number.to_string();
            let trimmed = match number.scale() {
                0 => &text,
                _ => text.trim_end_matches('0').trim_end_matches('.'),
            };
            let read = [&plain, &key].map(|form| decode(form, kind).unwrap().to_string());
            assert_eq!((read, again), ([text.clone(), trimmed.into()], key));
        }
    }

    #[test]
    fn random_bytes_decode_to_nothing_or_to_a_value_that_encodes() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let kind = *rng.choice(ColumnType::ALL).unwrap();
            let mut bytes = [0; 24];
            rng.fill(&mut bytes);
            bytes[0] >>= rng.u32(..8);
            let field = take_field(&mut &bytes[..rng.usize(..=24)], kind);
            if let Some(value) = field.and_then(|field| decode(field, kind)) {
                let mut plain = Vec::new();
                put_value(&mut plain, &value);
                assert_eq!(decode(&plain, kind).unwrap().to_string(), value.to_string());
            }
        }
    }

    #[test]
    fn zeros_and_nans_are_one_key_each() {
        let key = |number: f64| {
            let (mut plain, mut key) = (Vec::new(), Vec::new());
            put_float(&mut plain, number);
            put_key_field(&mut key, ColumnType::Float, &plain);
            key
        };
        assert_eq!((key(-0.0), key(-f64::NAN)), (key(0.0), key(f64::NAN)));
        assert!(key(f64::INFINITY) < key(f64::NAN));
    }
}
