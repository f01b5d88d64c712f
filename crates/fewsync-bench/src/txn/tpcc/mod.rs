//! TPC-C's new-order and payment transactions. `docs/engine-speed.md` lists the departures from it.

mod load;
mod tables;
mod verify;

use std::ops::RangeInclusive;

use fastrand::Rng;

use self::tables::{DISTRICTS_PER_WAREHOUSE, Table, order_line_key};
use super::run::{AddRow, Mix, ScanRows};
use super::{Txn, row};
use crate::Result;

pub(super) const MAX_WAREHOUSES: u64 = 1000;
pub(super) const ITEMS: RangeInclusive<u64> = 100..=100_000;
const LINES_PER_ORDER: RangeInclusive<u64> = 5..=15;

/// The two transactions' usual shares of the full mix, in percent.
const NEW_ORDER_SHARE: u32 = 45;
const PAYMENT_SHARE: u32 = 43;

/// A rate of 100%.
const WHOLE: i64 = 10_000;

pub(super) struct Tpcc {
    pub(super) warehouses: u64,
    pub(super) items: u64,
}

/// Lines sort in the order of their stock's keys.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    supplier: u64,
    item: u64,
    quantity: i64,
}

impl Mix for Tpcc {
    fn load(&self, rng: &mut Rng, add: AddRow<'_>) -> Result<()> {
        load::load(self, rng, add)
    }

    fn transaction(&self, thread: usize, rng: &mut Rng, txn: &mut dyn Txn) -> Result<()> {
        let home = thread as u64 % self.warehouses;
        if rng.u32(..NEW_ORDER_SHARE + PAYMENT_SHARE) < NEW_ORDER_SHARE {
            self.new_order(home, rng, txn)
        } else {
            self.payment(home, rng, txn)
        }
    }

    fn verify(&self, scan: ScanRows<'_>, commits: u64) -> Result<()> {
        verify::verify(self, scan, commits)
    }
}

impl Tpcc {
    fn districts(&self) -> u64 {
        self.warehouses * DISTRICTS_PER_WAREHOUSE
    }

    /// The customers of each district: 3,000 with the standard's 100,000 items.
    fn customers(&self) -> u64 {
        self.items * 3 / 100
    }

    /// The last three tenths of the loaded orders are not yet delivered.
    fn first_new_order(&self) -> u64 {
        self.customers() * 7 / 10
    }

    /// `home`, or in `remote_percent` of the calls another warehouse, if there is one.
    fn warehouse_near(&self, home: u64, remote_percent: u32, rng: &mut Rng) -> u64 {
        if self.warehouses == 1 || rng.u32(..100) >= remote_percent {
            return home;
        }
        (home + rng.u64(1..self.warehouses)) % self.warehouses
    }

    fn new_order(&self, home: u64, rng: &mut Rng, txn: &mut dyn Txn) -> Result<()> {
        let (district, customer) = (district_of(home, rng), skewed(1023, self.customers(), rng));
        let mut lines = Vec::new();
        for _ in 0..rng.u64(LINES_PER_ORDER) {
            let supplier = self.warehouse_near(home, 1, rng);
            let item = skewed(8191, self.items, rng);
            lines.push(Line { supplier, item, quantity: rng.i64(1..=10) });
        }
        lines.sort_unstable();

        let [_, warehouse_tax] = row::read(txn, Table::Warehouse.key(home, 0))?;
        let [_, order, _, district_tax] =
            row::update(txn, Table::District.key(district, 0), |[sum, order, history, tax]| {
                [sum, order + 1, history, tax]
            })?;
        let [_, _, _, discount] = row::read(txn, Table::Customer.key(district, customer))?;
        let (order, mut total) = (order as u64, 0);
        for (number, line) in (0..).zip(&lines) {
            let [price] = row::read(txn, Table::Item.key(0, line.item))?;
            take_stock(txn, line, home)?;
            let amount = price * line.quantity;
            total += amount;
            let fields = [line.item as i64, line.supplier as i64, line.quantity, amount];
            let value = Table::OrderLine.value(&fields, rng);
            txn.put(order_line_key(district, order, number), &value)?;
        }
        total = total * (WHOLE - discount) * (WHOLE + warehouse_tax + district_tax) / WHOLE.pow(2);
        let fields = [lines.len() as i64, customer as i64, total];
        txn.put(Table::Order.key(district, order), &Table::Order.value(&fields, rng))?;
        txn.put(Table::NewOrder.key(district, order), &Table::NewOrder.value(&[], rng))
    }

    fn payment(&self, home: u64, rng: &mut Rng, txn: &mut dyn Txn) -> Result<()> {
        let (district, amount) = (district_of(home, rng), rng.i64(100..=500_000));
        let customer_district = match self.warehouse_near(home, 15, rng) {
            warehouse if warehouse == home => district,
            remote => district_of(remote, rng),
        };
        let customer = skewed(1023, self.customers(), rng);

        row::update(txn, Table::Warehouse.key(home, 0), |[sum]| [sum + amount])?;
        let [_, _, history] =
            row::update(txn, Table::District.key(district, 0), |[sum, order, history]| {
                [sum + amount, order, history + 1]
            })?;
        let key = Table::Customer.key(customer_district, customer);
        row::update(txn, key, |[balance, paid, payments]| {
            [balance - amount, paid + amount, payments + 1]
        })?;
        let fields = [amount, customer_district as i64, customer as i64];
        txn.put(Table::History.key(district, history as u64), &Table::History.value(&fields, rng))
    }
}

/// Stock that would fall below ten is replenished.
fn take_stock(txn: &mut dyn Txn, line: &Line, home: u64) -> Result<()> {
    let key = Table::Stock.key(line.supplier, line.item);
    row::update(txn, key, |[quantity, sold, orders, remote_orders]| {
        let left = quantity - line.quantity;
        [
            if left < 10 { left + 91 } else { left },
            sold + line.quantity,
            orders + 1,
            remote_orders + i64::from(line.supplier != home),
        ]
    })?;
    Ok(())
}

fn district_of(warehouse: u64, rng: &mut Rng) -> u64 {
    warehouse * DISTRICTS_PER_WAREHOUSE + rng.u64(..DISTRICTS_PER_WAREHOUSE)
}

/// The standard's `NURand`, with a constant of zero: a number below `count` that favours the bits of `mask`.
fn skewed(mask: u64, count: u64, rng: &mut Rng) -> u64 {
    (rng.u64(..=mask) | rng.u64(1..=count)) % count
}
