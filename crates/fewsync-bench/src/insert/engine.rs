//! What the workload needs of a database.

use std::path::Path;

use super::data::{PRICES, PRODUCTS, Purchase, REGISTERS};
use crate::{EngineCounts, Result};

/// The values of an index's three columns.
pub type IndexEntry = [i64; 3];

/// One of the three indexes. None is unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecondaryIndex {
    /// By product, customer and price.
    MarketSegment,
    /// By register, customer and price.
    RegisterSegment,
    /// By price, time and customer.
    Pdc,
}

impl SecondaryIndex {
    /// All three.
    pub const ALL: [Self; 3] = [Self::MarketSegment, Self::RegisterSegment, Self::Pdc];

    /// Its name in the original benchmark.
    pub fn name(self) -> &'static str {
        ["marketsegment", "registersegment", "pdc"][self as usize]
    }

    /// Its columns.
    pub fn columns(self) -> &'static [&'static str; 3] {
        match self {
            Self::MarketSegment => &["productid", "customerid", "price"],
            Self::RegisterSegment => &["cashregisterid", "customerid", "price"],
            Self::Pdc => &["price", "dateandtime", "customerid"],
        }
    }

    /// Whether its range query asks for values above the constant, and not from it on.
    pub fn is_strict(self) -> bool {
        self == Self::RegisterSegment
    }

    /// A row's entry.
    pub fn entry(self, row: &Purchase) -> IndexEntry {
        match self {
            Self::MarketSegment => [row.productid.into(), row.customerid.into(), row.price.into()],
            Self::RegisterSegment => {
                [row.cashregisterid.into(), row.customerid.into(), row.price.into()]
            }
            Self::Pdc => [row.price.into(), row.dateandtime, row.customerid.into()],
        }
    }

    /// How many values its first column takes.
    pub(super) fn spread(self) -> i32 {
        [PRODUCTS, REGISTERS, PRICES][self as usize]
    }
}

/// A row as a query gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found<'a> {
    /// The primary key.
    pub transactionid: i64,
    /// See [`Purchase`].
    pub productid: i32,
    /// See [`Purchase`].
    pub data: &'a str,
}

/// A database under test.
pub trait Engine: Sync {
    /// Its name, version and the settings that matter. No secret may be among them.
    fn settings(&self) -> serde_json::Map<String, serde_json::Value>;

    /// A connection that works on one table. Clients count from 1.
    fn connect(&self, client: usize) -> Result<Box<dyn Connection + '_>>;

    /// Catches up on deferred work before the query steps.
    fn settle(&self) -> Result<()>;

    /// Removes what the run created, unless that goes with a folder.
    fn clean_up(&self) -> Result<()> {
        Ok(())
    }

    /// Whether two write transactions can run at once. If not, one thread and one connection insert
    /// and delete in turn, as a second could only wait.
    fn overlaps_writes(&self) -> bool {
        true
    }

    /// Where its files are, if they are on this machine.
    fn directory(&self) -> Option<&Path> {
        None
    }

    /// Its own counters.
    fn counts(&self) -> EngineCounts {
        EngineCounts::default()
    }
}

/// The statements of the benchmark. Each is one transaction.
pub trait Connection: Send {
    /// Creates the table, with only its primary key.
    fn create_table(&mut self) -> Result<()>;

    /// Builds the three indexes.
    fn create_indexes(&mut self) -> Result<()>;

    /// Makes each later insert on this connection survive a power cut, or says why it cannot.
    fn make_commits_durable(&mut self) -> Result<()>;

    /// Inserts rows, under keys that ascend from 1 with no gaps.
    fn insert(&mut self, rows: &[Purchase]) -> Result<()>;

    /// Deletes the first `count` rows whose key is at least `from`, and says how many there were.
    fn delete_oldest(&mut self, from: i64, count: usize) -> Result<usize>;

    /// The smallest key.
    fn first_key(&mut self) -> Result<Option<i64>>;

    /// The largest key.
    fn last_key(&mut self) -> Result<Option<i64>>;

    /// Visits, in order, the first `limit` entries whose first column is at least `constant`, or
    /// above it if the index [is strict](SecondaryIndex::is_strict).
    fn range_query(
        &mut self,
        index: SecondaryIndex,
        constant: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()>;

    /// Visits, in order, the first `limit` entries of the market segment index from these values on.
    fn cold_query(
        &mut self,
        product: i32,
        customer: i32,
        limit: usize,
        visit: &mut dyn FnMut(IndexEntry),
    ) -> Result<()>;

    /// Visits the rows that have these keys, in any order. The keys are distinct.
    fn point_query(&mut self, keys: &[i64], visit: &mut dyn FnMut(Found<'_>)) -> Result<()>;

    /// Visits every row, in key order.
    fn read_table(&mut self, visit: &mut dyn FnMut(Found<'_>)) -> Result<()>;
}
