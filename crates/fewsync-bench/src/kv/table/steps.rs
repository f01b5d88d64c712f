//! Fills the table, times inserts and updates, and checks what they left.

use std::time::Duration;

use super::in_map::InMap;
use super::{INDEXED, User, Users, Uuid};
use crate::cases::tell;
use crate::kv::data::mix;
use crate::kv::phases::{Run, Step, repeat};
use crate::kv::{KvEngine, Settings};
use crate::meter::Length;
use crate::{Error, Observer, Report, Result};

const ROWS_PER_COMMIT: u64 = 100;

/// How many rows are read back, and tried again as duplicates.
const CHECKED_ROWS: u64 = 1000;

/// Runs `table/load`, `table/insert` and `table/update` on an empty engine.
pub fn run(
    engine: &dyn KvEngine,
    settings: &Settings,
    observer: &mut Observer<'_>,
) -> (Report, Result<()>) {
    let mut run = Run { engine, settings, observer, results: Vec::new() };
    let outcome = settings.validate().and_then(|()| {
        let users = engine.create_table()?.unwrap_or_else(|| Box::new(InMap(engine)));
        Table { users, seed: mix(settings.seed), rows: 0, updates: 0 }.all_steps(&mut run)
    });
    (run.report("table", engine.settings(), &outcome), outcome)
}

struct Table<'a> {
    users: Box<dyn Users + 'a>,
    seed: u64,
    rows: u64,
    /// Updates go round the rows in the order in which they were added, which is a random one by key.
    updates: u64,
}

impl Table<'_> {
    /// No two rows or columns get the same number.
    fn random(&self, row: u64, column: u64) -> u64 {
        mix((row << 4 | column) ^ self.seed)
    }

    fn uuid(&self, row: u64, column: u64) -> Uuid {
        let high = self.random(row, column);
        (u128::from(high) << 64 | u128::from(mix(high))).to_be_bytes()
    }

    fn user(&self, row: u64) -> User {
        let letters = (8..16).flat_map(|column| self.random(row, column).to_le_bytes());
        User {
            id: self.uuid(row, 0),
            email: format!("{:016x}@example.com", self.random(row, 1)),
            token: self.uuid(row, 2),
            city: (self.random(row, 3) % 1000) as i64,
            joined: row as i64,
            logins: 0,
            profile: letters.map(|byte| char::from(b'0' + byte % 64)).collect(),
        }
    }

    fn all_steps(mut self, run: &mut Run<'_, '_>) -> Result<()> {
        let Settings { rows, time, .. } = *run.settings;
        let inserts =
            [("table/load", rows, Duration::MAX), ("table/insert", rows + rows / 2, time)];
        for (name, last, time) in inserts {
            let length = if time == Duration::MAX { Length::Ops(rows) } else { Length::Time(time) };
            let insert = || self.insert(last);
            run.measure(name, length, vec![Box::new(|meter| repeat(meter, time, 1, insert))])?;
        }
        let update = || self.update();
        let worker = Box::new(|meter: &_| repeat(meter, time, 1, update));
        run.measure("table/update", Length::Time(time), vec![worker])?;
        tell(run.observer, "checking")?;
        self.verify()
    }

    fn insert(&mut self, last: u64) -> Result<Step> {
        let numbers = self.rows..last.min(self.rows + ROWS_PER_COMMIT);
        let rows = Vec::from_iter(numbers.clone().map(|row| self.user(row)));
        if !self.users.insert(&rows)? {
            return Err(Error::Wrong(format!("rows {numbers:?} were refused as duplicates")));
        }
        self.rows = numbers.end;
        Ok(Step { ops: rows.len() as u64, is_last: self.rows == last })
    }

    fn update(&mut self) -> Result<Step> {
        let numbers = self.updates..self.updates + ROWS_PER_COMMIT;
        self.updates = numbers.end;
        let ids = Vec::from_iter(numbers.map(|number| self.uuid(number % self.rows, 0)));
        self.users.log_in(&ids).map(|()| Step { ops: ROWS_PER_COMMIT, is_last: false })
    }

    fn verify(&mut self) -> Result<()> {
        for row in (0..self.rows).step_by(self.rows.div_ceil(CHECKED_ROWS) as usize) {
            let logins = self.updates / self.rows + u64::from(row < self.updates % self.rows);
            let (old, new) =
                (User { logins: logins as i64, ..self.user(row) }, self.user(self.rows));
            let duplicates = [
                ("key", User { id: old.id, ..new.clone() }),
                ("email", User { email: old.email.clone(), ..new.clone() }),
                ("token", User { token: old.token, ..new }),
            ];
            for (column, duplicate) in duplicates {
                if self.users.insert(&[duplicate])? {
                    return Err(Error::Wrong(format!(
                        "a second row got the {column} of row {row}"
                    )));
                }
            }
            let found = self.users.get(old.id)?;
            if found.as_ref() != Some(&old) {
                return Err(Error::Wrong(format!("row {row} is {found:?}, and should be {old:?}")));
            }
        }
        for (index, column) in INDEXED.iter().enumerate() {
            let (entries, rows) = (self.users.count(index)?, self.rows);
            if entries != rows {
                let problem =
                    format!("the index on {column} has {entries} entries for {rows} rows");
                return Err(Error::Wrong(problem));
            }
        }
        Ok(())
    }
}
