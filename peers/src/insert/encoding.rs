//! Rows and index entries as bytes: each number big-endian at its declared width, as in MyRocks.

use std::ops::Deref;

use fewsync_bench::insert::{Found, IndexEntry, Purchase, SecondaryIndex};

const CAPACITY: usize = 47;

/// A key or value that needs no allocation.
#[derive(Clone, Copy)]
pub struct Bytes {
    bytes: [u8; CAPACITY],
    len: u8,
}

impl Bytes {
    pub const EMPTY: Self = Self { bytes: [0; CAPACITY], len: 0 };

    pub fn and(mut self, more: &[u8]) -> Self {
        self.bytes[self.len.into()..][..more.len()].copy_from_slice(more);
        self.len += more.len() as u8;
        self
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

fn narrow(bytes: &[u8], at: usize) -> i32 {
    i32::from_be_bytes(*bytes[at..].first_chunk().expect("the entry is whole"))
}

pub fn wide(bytes: &[u8], at: usize) -> i64 {
    i64::from_be_bytes(*bytes[at..].first_chunk().expect("the entry is whole"))
}

pub fn row_key(id: i64) -> Bytes {
    Bytes::EMPTY.and(&id.to_be_bytes())
}

pub fn row_value(row: &Purchase) -> Bytes {
    [row.cashregisterid, row.customerid, row.productid, row.price]
        .iter()
        .fold(row_key(row.dateandtime), |value, number| value.and(&number.to_be_bytes()))
        .and(row.data().as_bytes())
}

pub fn found<'a>(key: &[u8], value: &'a [u8]) -> Found<'a> {
    let data = str::from_utf8(&value[24..]).unwrap_or_default();
    Found { transactionid: wide(key, 0), productid: narrow(value, 16), data }
}

pub fn index_key(index: SecondaryIndex, key: &[u8], value: &[u8]) -> Bytes {
    let (time, register, customer) = (&value[..8], &value[8..12], &value[12..16]);
    let (product, price, start) = (&value[16..20], &value[20..24], Bytes::EMPTY);
    match index {
        SecondaryIndex::MarketSegment => start.and(product).and(customer).and(price),
        SecondaryIndex::RegisterSegment => start.and(register).and(customer).and(price),
        SecondaryIndex::Pdc => start.and(price).and(time).and(customer),
    }
    .and(&key[..8])
}

pub fn index_entry(index: SecondaryIndex, key: &[u8]) -> IndexEntry {
    match index {
        SecondaryIndex::Pdc => [narrow(key, 0).into(), wide(key, 4), narrow(key, 12).into()],
        _ => [0, 4, 8].map(|at| narrow(key, at).into()),
    }
}
