//! Transfers between accounts. An account's fields are its balance and its number of transfers.

use fastrand::Rng;

use super::row::{self, check_equal};
use super::run::{AddRow, Mix, ScanRows};
use super::{Txn, Visit};
use crate::Result;

const VALUE_BYTES: usize = 120;
pub(super) const ROW_BYTES: u64 = 8 + VALUE_BYTES as u64;
const OPENING_CENTS: i64 = 100_000;

pub(super) struct Bank {
    pub(super) accounts: u64,
    /// How many accounts take part in transfers. They are spread evenly over the keys.
    pub(super) active: u64,
}

impl Mix for Bank {
    fn load(&self, rng: &mut Rng, add: AddRow<'_>) -> Result<()> {
        for account in 0..self.accounts {
            add(account, row::encode(&[OPENING_CENTS, 0], VALUE_BYTES, rng))?;
        }
        Ok(())
    }

    /// A balance may go below zero, so that every transfer writes.
    fn transaction(&self, _thread: usize, rng: &mut Rng, txn: &mut dyn Txn) -> Result<()> {
        let from = rng.u64(..self.active);
        let to = (from + rng.u64(1..self.active)) % self.active;
        let cents = rng.i64(1..=1000);
        let mut changes = [(from, -cents), (to, cents)];
        changes.sort_unstable();
        for (number, change) in changes {
            let account = number * (self.accounts / self.active);
            row::update(txn, account, |[balance, transfers]| [balance + change, transfers + 1])?;
        }
        Ok(())
    }

    /// The total would not show a transfer that was lost whole, so transfers are counted too.
    fn verify(&self, scan: ScanRows<'_>, commits: u64) -> Result<()> {
        let (mut accounts, mut total, mut all_transfers) = (0, 0i64, 0i64);
        let visit: Visit<'_> = &mut |key, value| {
            let [balance, transfers] = row::decode(key, value)?;
            accounts += 1;
            total = total.wrapping_add(balance);
            all_transfers = all_transfers.wrapping_add(transfers);
            Ok(())
        };
        scan(visit)?;
        check_equal("the number of accounts", accounts, self.accounts as i64)?;
        check_equal("the total of all balances", total, accounts * OPENING_CENTS)?;
        check_equal("the number of debits and credits", all_transfers, 2 * commits as i64)
    }
}
