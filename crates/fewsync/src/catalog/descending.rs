//! A descending column's field in an index entry.
//!
//! It is a mark, and then the field's key form with every bit inverted. Inverting reverses the order
//! only if no field is the start of another, so zeros are escaped and an end is added first.

/// Keeps the field from beginning with [`AFTER`](super::encoding::AFTER).
const MARK: u8 = 1;

/// An inverted zero. A true zero after it is an escape, and a second one of these is the end.
const ZERO: u8 = 0xff;

/// What null becomes. It sorts last.
pub(crate) const NULL: &[u8] = &[MARK, ZERO, 0, ZERO, ZERO];

/// Replaces the key form at `out[start..]` with its descending form.
pub(crate) fn reverse(out: &mut Vec<u8>, start: usize) {
    let end = out.len();
    out.push(MARK);
    for at in start..end {
        match out[at] {
            0 => out.extend([ZERO, 0]),
            byte => out.push(!byte),
        }
    }
    out.extend([ZERO, ZERO]);
    out.drain(start..end);
}

/// Splits one descending field off the front.
pub(crate) fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = bytes.windows(2).position(|pair| pair == [ZERO, ZERO])?;
    bytes.split_off(..end + 2).filter(|field| field[0] == MARK)
}

/// Appends the key form of a field that [`take_field`] gave.
pub(crate) fn restore(out: &mut Vec<u8>, field: &[u8]) {
    let mut bytes = field[1..field.len() - 2].iter();
    while let Some(&byte) = bytes.next() {
        out.push(!byte);
        if byte == ZERO {
            bytes.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_two_fields_swap_their_order_whatever_follows_them() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bytes =
            || Vec::from_iter((0..rng.usize(..4)).map(|_| [0, 1, 254, 255][rng.usize(..4)]));
        let reversed = |field: &[u8], rest: &[u8]| {
            let mut out = field.to_vec();
            reverse(&mut out, 0);
            [&out, rest].concat()
        };
        assert_eq!(reversed(&[0], &[]), NULL);
        for _ in 0..5000 {
            let (one, other, rest) = (bytes(), bytes(), bytes());
            let entry = reversed(&one, &rest);
            if one != other {
                assert_eq!(entry.cmp(&reversed(&other, &bytes())), other.cmp(&one));
            }
            let (mut left, mut restored) = (&entry[..], Vec::new());
            restore(&mut restored, take_field(&mut left).unwrap());
            assert_eq!((restored, left), (one, &rest[..]));
        }
    }
}
