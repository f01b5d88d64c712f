//! Encodings whose bytes sort as their values do. None is a prefix of another of its kind, so they can be joined.

use std::cmp::Ordering;

/// A string is cut into chunks of this size, each followed by a marker.
const CHUNK_BYTES: usize = 8;

/// The markers of a padded string: how all that follows the chunk compares with padding alone.
const REST_IS_LESS: u8 = 0xfd;
const REST_IS_PADDING: u8 = 0xfe;
const REST_IS_GREATER: u8 = 0xff;

/// An unpadded string's marker is the number of bytes in its last chunk, or this in the others.
const GOES_ON: u8 = 0xff;

const SIGN: u8 = 0x80;

pub(crate) fn invert(bytes: &mut [u8]) {
    for byte in bytes {
        *byte = !*byte;
    }
}

pub(crate) fn put_integer(out: &mut Vec<u8>, little_endian: &[u8], is_signed: bool) {
    let start = out.len();
    out.extend(little_endian.iter().rev());
    if is_signed {
        out[start] ^= SIGN;
    }
}

/// Undoes [`put_integer`] in place.
pub(crate) fn restore_integer(bytes: &mut [u8], is_signed: bool) {
    if is_signed {
        bytes[0] ^= SIGN;
    }
    bytes.reverse();
}

pub(crate) fn is_negative_zero(little_endian: &[u8]) -> bool {
    matches!(little_endian, [low @ .., SIGN] if low.iter().all(|byte| *byte == 0))
}

/// Negative zero equals zero, and so becomes that.
pub(crate) fn put_float(out: &mut Vec<u8>, little_endian: &[u8]) {
    let start = out.len();
    out.extend(little_endian.iter().rev());
    if out[start] & SIGN == 0 || is_negative_zero(little_endian) {
        out[start] |= SIGN;
    } else {
        invert(&mut out[start..]);
    }
}

/// Undoes [`put_float`] in place.
pub(crate) fn restore_float(bytes: &mut [u8]) {
    if bytes[0] & SIGN == 0 {
        invert(bytes);
    } else {
        bytes[0] ^= SIGN;
    }
    bytes.reverse();
}

/// Sorts as `bytes` would if `padding` followed it without end, or as it stands if that is empty.
pub(crate) fn put_string(out: &mut Vec<u8>, bytes: &[u8], padding: &[u8]) {
    if padding.is_empty() { put_unpadded(out, bytes) } else { put_padded(out, bytes, padding) }
}

fn put_unpadded(out: &mut Vec<u8>, mut bytes: &[u8]) {
    while bytes.len() > CHUNK_BYTES {
        out.extend_from_slice(&bytes[..CHUNK_BYTES]);
        out.push(GOES_ON);
        bytes = &bytes[CHUNK_BYTES..];
    }
    out.extend_from_slice(bytes);
    out.resize(out.len() + CHUNK_BYTES - bytes.len(), 0);
    out.push(bytes.len() as u8);
}

fn put_padded(out: &mut Vec<u8>, bytes: &[u8], padding: &[u8]) {
    let padding_at = |at: usize| padding[at % padding.len()];
    // The first byte after the current chunk that is not padding. It only moves on, so the work is linear.
    let mut differs_at = 0;
    for start in (0..).step_by(CHUNK_BYTES) {
        let end = start + CHUNK_BYTES;
        out.extend_from_slice(&bytes[start..end.min(bytes.len())]);
        out.extend((bytes.len()..end).map(padding_at));
        differs_at = differs_at.max(end);
        while bytes.get(differs_at).is_some_and(|byte| *byte == padding_at(differs_at)) {
            differs_at += 1;
        }
        match bytes.get(differs_at).map(|byte| byte.cmp(&padding_at(differs_at))) {
            Some(Ordering::Less) => out.push(REST_IS_LESS),
            Some(_) => out.push(REST_IS_GREATER),
            None => return out.push(REST_IS_PADDING),
        }
    }
}

/// The size of the string that `encoded` begins with, or `None` if it is cut short.
pub(crate) fn string_bytes(encoded: &[u8], is_inverted: bool) -> Option<usize> {
    let is_last = |chunk: &[u8]| {
        let marker = if is_inverted { !chunk[CHUNK_BYTES] } else { chunk[CHUNK_BYTES] };
        !matches!(marker, REST_IS_LESS | REST_IS_GREATER)
    };
    Some((encoded.chunks_exact(CHUNK_BYTES + 1).position(is_last)? + 1) * (CHUNK_BYTES + 1))
}

/// The least key after all that begin with `prefix`, if there is one.
pub(crate) fn prefix_end(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|byte| *byte != u8::MAX)?;
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    Some(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(put: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out);
        out
    }

    #[test]
    fn strings_sort_as_if_padded_and_know_their_end() {
        let mut rng = fastrand::Rng::with_seed(1);
        for padding in [&[][..], b" ", &[0, 32], &[0, 0, 32]] {
            let filled = |bytes: &[u8]| {
                let rest = (bytes.len()..64).filter(|_| !padding.is_empty());
                [bytes, &Vec::from_iter(rest.map(|at| padding[at % padding.len()]))].concat()
            };
            for _ in 0..20_000 {
                let [one, other] = [(); 2].map(|()| {
                    let mut bytes = filled(&[]);
                    bytes.resize(rng.usize(..28), 0);
                    for _ in 0..rng.usize(..3).min(bytes.len()) {
                        let at = rng.usize(..bytes.len());
                        bytes[at] = [0, 9, 32, 97, 255][rng.usize(..5)];
                    }
                    bytes
                });
                let [mut first, second] =
                    [&one, &other].map(|bytes| encoded(|out| put_string(out, bytes, padding)));
                assert_eq!(
                    first.cmp(&second),
                    filled(&one).cmp(&filled(&other)),
                    "{one:?} {other:?}"
                );
                let len = first.len();
                assert_eq!(string_bytes(&first[..len - 1], false), None);
                first.extend(second);
                assert_eq!(string_bytes(&first, false), Some(len));
                invert(&mut first);
                assert_eq!(string_bytes(&first, true), Some(len));
            }
        }
    }

    #[test]
    fn numbers_keep_their_order_and_come_back() {
        let integers = [i32::MIN, -256, -1, 0, 1, 255, 256, i32::MAX].map(i32::to_le_bytes);
        let mut keys = integers.map(|bytes| encoded(|out| put_integer(out, &bytes, true)));
        assert!(keys.is_sorted_by(|one, other| one < other));
        keys.iter_mut().for_each(|key| restore_integer(key, true));
        assert_eq!(keys, integers);

        let floats = [f64::MIN, -1.5, -5e-324, 0.0, 5e-324, 1.5, f64::MAX].map(f64::to_le_bytes);
        let mut keys = floats.map(|bytes| encoded(|out| put_float(out, &bytes)));
        assert!(keys.is_sorted_by(|one, other| one < other));
        assert_eq!(encoded(|out| put_float(out, &(-0.0f64).to_le_bytes())), keys[3]);
        keys.iter_mut().for_each(|key| restore_float(key));
        assert_eq!(keys, floats);
    }
}
