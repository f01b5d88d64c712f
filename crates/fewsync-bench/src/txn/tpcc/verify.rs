//! TPC-C's consistency conditions on year-to-date sums and on the counts of orders.

use super::Tpcc;
use super::tables::{DISTRICTS_PER_WAREHOUSE, Table};
use crate::txn::row::{check_equal, decode};
use crate::txn::run::ScanRows;
use crate::{Error, Result};

/// A district's own fields, and tallies of the rows that it owns.
#[derive(Clone, Default)]
struct District {
    sum: i64,
    next_order: i64,
    history_sum: i64,
    history_rows: i64,
    orders: Numbers,
    new_orders: Numbers,
    lines_ordered: i64,
    line_rows: i64,
}

/// How many rows there are, and the number after the last one's.
#[derive(Clone, Default)]
struct Numbers {
    count: i64,
    end: i64,
}

impl Numbers {
    fn add(&mut self, number: u64) {
        self.count += 1;
        self.end = self.end.max(number as i64 + 1);
    }
}

impl District {
    fn add(&mut self, table: Table, number: u64, key: u64, value: &[u8]) -> Result<()> {
        match table {
            Table::District => [self.sum, self.next_order] = decode(key, value)?,
            Table::History => {
                let [amount] = decode(key, value)?;
                self.history_sum = self.history_sum.wrapping_add(amount);
                self.history_rows += 1;
            }
            Table::Order => {
                let [lines] = decode(key, value)?;
                self.lines_ordered = self.lines_ordered.wrapping_add(lines);
                self.orders.add(number);
            }
            Table::NewOrder => self.new_orders.add(number),
            Table::OrderLine => self.line_rows += 1,
            Table::Warehouse | Table::Customer | Table::Item | Table::Stock => {}
        }
        Ok(())
    }

    fn check(&self, number: usize, first_new_order: i64) -> Result<()> {
        let conditions = [
            ("year-to-date sum", self.sum, self.history_sum),
            ("next order number", self.next_order, self.orders.end),
            ("number of orders", self.orders.count, self.next_order),
            ("last new order", self.new_orders.end - 1, self.orders.end - 1),
            ("number of new orders", self.new_orders.count, self.orders.end - first_new_order),
            ("number of order lines", self.line_rows, self.lines_ordered),
        ];
        for (what, found, expected) in conditions {
            check_equal(&format!("district {number}'s {what}"), found, expected)?;
        }
        Ok(())
    }
}

pub(super) fn verify(tpcc: &Tpcc, scan: ScanRows<'_>, commits: u64) -> Result<()> {
    let mut warehouse_sums = vec![0; tpcc.warehouses as usize];
    let mut districts = vec![District::default(); tpcc.districts() as usize];
    scan(&mut |key, value| {
        let stray = || Error::Wrong(format!("row {key:#x} was never written"));
        let (table, owner, number) = Table::split(key).ok_or_else(stray)?;
        if table == Table::Warehouse {
            [*warehouse_sums.get_mut(owner as usize).ok_or_else(stray)?] = decode(key, value)?;
            return Ok(());
        }
        districts.get_mut(owner as usize).ok_or_else(stray)?.add(table, number, key, value)
    })?;
    for (number, district) in districts.iter().enumerate() {
        district.check(number, tpcc.first_new_order() as i64)?;
    }
    let by_warehouse = districts.chunks(DISTRICTS_PER_WAREHOUSE as usize);
    for (number, (sum, own)) in warehouse_sums.into_iter().zip(by_warehouse).enumerate() {
        let expected = own.iter().fold(0i64, |sum, district| sum.wrapping_add(district.sum));
        check_equal(&format!("warehouse {number}'s year-to-date sum"), sum, expected)?;
    }
    // The conditions would not show a transaction that was lost whole.
    let found = districts.iter().map(|district| district.orders.count + district.history_rows);
    let loaded = 2 * tpcc.districts() * tpcc.customers();
    check_equal("the number of orders and payments", found.sum(), (loaded + commits) as i64)
}
