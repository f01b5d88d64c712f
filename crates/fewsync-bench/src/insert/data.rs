//! The rows. Each follows from the seed and its key alone, so any answer can be checked.

pub(super) const REGISTERS: i32 = 1000;
pub(super) const CUSTOMERS: i32 = 100_000;
pub(super) const PRODUCTS: i32 = 10_000;
pub(super) const PRICES: i32 = 500;

const MAX_DATA_BYTES: usize = 20;
const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// A row, without the `transactionid` that the engine assigns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Purchase {
    /// Seconds since 1970.
    pub dateandtime: i64,
    /// From 0 to 999.
    pub cashregisterid: i32,
    /// From 0 to 99,999.
    pub customerid: i32,
    /// From 0 to 9,999.
    pub productid: i32,
    /// From 0 to 499.
    pub price: i32,
    data: [u8; MAX_DATA_BYTES],
    data_len: u8,
}

impl Purchase {
    #[inline(always)]
    pub(super) fn generate(seed: u64, id: i64, dateandtime: i64) -> Self {
        let mut rng = fastrand::Rng::with_seed(mix(seed.wrapping_add(id as u64)));
        let data_len = rng.u8(10..=20);
        let (mut data, random) = ([b'a'; MAX_DATA_BYTES], rng.u64(..).to_le_bytes());
        let len = usize::from(data_len);
        for (letter, random) in data[len - len * 3 / 8..len].iter_mut().zip(random) {
            *letter = BASE64[usize::from(random % 64)];
        }
        Self {
            dateandtime,
            cashregisterid: rng.i32(0..REGISTERS),
            customerid: rng.i32(0..CUSTOMERS),
            productid: rng.i32(0..PRODUCTS),
            price: rng.i32(0..PRICES),
            data,
            data_len,
        }
    }

    /// From 10 to 20 characters: a run of `a`, and a random tail of three eighths.
    pub fn data(&self) -> &str {
        str::from_utf8(&self.data[..self.data_len.into()]).expect("the data is ASCII")
    }

    /// The size of its values and its key.
    pub(super) fn bytes(&self) -> u64 {
        32 + u64::from(self.data_len)
    }
}

/// A 64-bit hash, by one wide multiplication.
pub(super) fn mix(number: u64) -> u64 {
    let product = u128::from(number ^ 0x2545_f491_4f6c_dd1d) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_have_the_defined_ranges_and_mean_size() {
        let rows: Vec<_> = (1..=200_000).map(|id| Purchase::generate(1, id, 0)).collect();
        let span = |field: fn(&Purchase) -> i32| {
            (rows.iter().map(field).min(), rows.iter().map(field).max())
        };
        assert_eq!(span(|row| row.cashregisterid), (Some(0), Some(999)));
        assert_eq!(span(|row| row.productid), (Some(0), Some(9999)));
        assert_eq!(span(|row| row.price), (Some(0), Some(499)));
        assert_eq!(span(|row| row.customerid / 100), (Some(0), Some(999)));
        assert_eq!(span(|row| row.data().len() as i32), (Some(10), Some(20)));
        assert!(
            rows.iter()
                .all(|row| row.data().starts_with(&"a".repeat((row.data().len() * 5).div_ceil(8))))
        );
        assert_eq!((rows.iter().map(Purchase::bytes).sum::<u64>() + 100_000) / 200_000, 47);
    }
}
