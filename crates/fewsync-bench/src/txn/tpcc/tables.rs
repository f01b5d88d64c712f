//! TPC-C's nine tables in one map. Money is in cents, and rates in hundredths of a percent.

use fastrand::Rng;

use crate::txn::row;

pub(super) const DISTRICTS_PER_WAREHOUSE: u64 = 10;

/// Each order has this many line numbers to itself.
const LINE_NUMBERS: u64 = 16;

const NUMBER_BITS: u32 = 40;
const OWNER_BITS: u32 = 16;

/// In key order, which is the order of locking. Each comment gives the owner and the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Table {
    /// Itself: year-to-date sum, tax.
    Warehouse,
    /// Itself: year-to-date sum, next order number, next history number, tax.
    District,
    /// A district: balance, year-to-date payments, number of payments, discount.
    Customer,
    /// None: price.
    Item,
    /// A warehouse: quantity, year-to-date quantity, number of orders, number of remote orders.
    Stock,
    /// A district: amount, the customer's district, the customer.
    History,
    /// A district: number of lines, customer, total.
    Order,
    /// A district: no fields.
    NewOrder,
    /// A district: item, supplying warehouse, quantity, amount.
    OrderLine,
}

impl Table {
    const ALL: [Self; 9] = [
        Self::Warehouse,
        Self::District,
        Self::Customer,
        Self::Item,
        Self::Stock,
        Self::History,
        Self::Order,
        Self::NewOrder,
        Self::OrderLine,
    ];

    /// All count from zero, and districts are numbered across the warehouses.
    pub(super) fn key(self, owner: u64, number: u64) -> u64 {
        debug_assert!(owner < 1 << OWNER_BITS && number < 1 << NUMBER_BITS);
        ((self as u64) << OWNER_BITS | owner) << NUMBER_BITS | number
    }

    /// The table, owner and number of a key.
    pub(super) fn split(key: u64) -> Option<(Self, u64, u64)> {
        let table = *Self::ALL.get((key >> (OWNER_BITS + NUMBER_BITS)) as usize)?;
        Some((table, (key >> NUMBER_BITS) % (1 << OWNER_BITS), key % (1 << NUMBER_BITS)))
    }

    /// A value of the length that is typical of the table's rows in the standard.
    pub(super) fn value(self, fields: &[i64], rng: &mut Rng) -> Vec<u8> {
        let bytes = match self {
            Self::Warehouse => 89,
            Self::District => 95,
            Self::Customer => 655,
            Self::Item => 82,
            Self::Stock => 306,
            Self::History => 46,
            Self::Order => 24,
            Self::NewOrder => 8,
            Self::OrderLine => 54,
        };
        row::encode(fields, bytes, rng)
    }
}

pub(super) fn order_line_key(district: u64, order: u64, line: u64) -> u64 {
    debug_assert!(line < LINE_NUMBERS);
    Table::OrderLine.key(district, order * LINE_NUMBERS + line)
}
