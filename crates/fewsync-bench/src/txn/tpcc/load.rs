//! The first rows. Each customer has made one payment and one order.

use std::ops::Range;

use fastrand::Rng;

use super::tables::{DISTRICTS_PER_WAREHOUSE, Table, order_line_key};
use super::{LINES_PER_ORDER, Tpcc};
use crate::Result;
use crate::txn::run::AddRow;

const FIRST_PAYMENT: i64 = 1000;

/// Makes a row's fields from its owner and its number.
type Fields<'a> = &'a mut dyn FnMut(u64, u64) -> Vec<i64>;

pub(super) fn load(tpcc: &Tpcc, rng: &mut Rng, add: AddRow<'_>) -> Result<()> {
    let (districts, customers) = (tpcc.districts(), tpcc.customers());
    let district_sum = customers as i64 * FIRST_PAYMENT;
    // The orders and their lines are loaded apart, and each draws the same numbers of lines.
    let (mut for_orders, mut filler) = (rng.fork(), rng.fork());
    let mut for_lines = for_orders.clone();
    let mut fill = |table: Table, owners, numbers: Range<u64>, fields: Fields<'_>| {
        for owner in 0..owners {
            for number in numbers.clone() {
                add(table.key(owner, number), table.value(&fields(owner, number), &mut filler))?;
            }
        }
        Result::Ok(())
    };
    fill(Table::Warehouse, tpcc.warehouses, 0..1, &mut |_, _| {
        vec![district_sum * DISTRICTS_PER_WAREHOUSE as i64, rng.i64(0..=2000)]
    })?;
    fill(Table::District, districts, 0..1, &mut |_, _| {
        vec![district_sum, customers as i64, customers as i64, rng.i64(0..=2000)]
    })?;
    fill(Table::Customer, districts, 0..customers, &mut |_, _| {
        vec![-FIRST_PAYMENT, FIRST_PAYMENT, 1, rng.i64(0..=5000)]
    })?;
    fill(Table::Item, 1, 0..tpcc.items, &mut |_, _| vec![rng.i64(100..=10_000)])?;
    fill(Table::Stock, tpcc.warehouses, 0..tpcc.items, &mut |_, _| {
        vec![rng.i64(10..=100), 0, 0, 0]
    })?;
    fill(Table::History, districts, 0..customers, &mut |district, customer| {
        vec![FIRST_PAYMENT, district as i64, customer as i64]
    })?;
    fill(Table::Order, districts, 0..customers, &mut |_, customer| {
        vec![for_orders.u64(LINES_PER_ORDER) as i64, customer as i64, 0]
    })?;
    fill(Table::NewOrder, districts, tpcc.first_new_order()..customers, &mut |_, _| Vec::new())?;
    for district in 0..districts {
        let warehouse = (district / DISTRICTS_PER_WAREHOUSE) as i64;
        for order in 0..customers {
            for line in 0..for_lines.u64(LINES_PER_ORDER) {
                let fields = [rng.u64(..tpcc.items) as i64, warehouse, 5, 0];
                add(order_line_key(district, order, line), Table::OrderLine.value(&fields, rng))?;
            }
        }
    }
    Ok(())
}
