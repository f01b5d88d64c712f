//! The table of `bench table`, with SQLite's own indexes.

use fewsync_bench::Result;
use fewsync_bench::kv::table::{INDEXED, User, Users, Uuid};
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row};

use super::{execute, transaction};
use crate::failed;

pub struct Table(Connection);

impl Table {
    /// With row ids, an insert appends the row and changes only narrow indexes at random places.
    pub fn create(db: Connection) -> rusqlite::Result<Self> {
        db.execute_batch(
            "create table users (id blob primary key, email text not null, token blob not null,
                 city integer not null, joined integer not null, logins integer not null,
                 profile text not null);
             create unique index email on users (email);
             create unique index token on users (token);
             create index city on users (city);
             create index joined on users (joined)",
        )?;
        Ok(Self(db))
    }
}

impl Users for Table {
    fn insert(&mut self, rows: &[User]) -> Result<bool> {
        let txn = self.0.unchecked_transaction().map_err(failed)?;
        let insert = |User { id, email, token, city, joined, logins, profile }: &User| {
            let sql = "insert into users values (?, ?, ?, ?, ?, ?, ?)";
            execute(&self.0, sql, (id, email, token, city, joined, logins, profile))
        };
        match rows.iter().try_for_each(insert) {
            Ok(()) => txn.commit().map(|()| true),
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                txn.rollback().map(|()| false)
            }
            Err(error) => Err(error),
        }
        .map_err(failed)
    }

    fn log_in(&mut self, ids: &[Uuid]) -> Result<()> {
        let update =
            |id| execute(&self.0, "update users set logins = logins + 1 where id = ?", [id]);
        transaction(&self.0, || ids.iter().try_for_each(update).map_err(failed))
    }

    fn get(&mut self, id: Uuid) -> Result<Option<User>> {
        let user = |row: &Row<'_>| {
            let (id, email, token, city, joined, logins, profile) = row.try_into()?;
            Ok(User { id, email, token, city, joined, logins, profile })
        };
        self.0.query_row("select * from users where id = ?", [id], user).optional().map_err(failed)
    }

    fn count(&mut self, index: usize) -> Result<u64> {
        let sql = format!("select count({0}) from users indexed by {0}", INDEXED[index]);
        self.0.query_row(&sql, [], |row| row.get(0)).map(i64::cast_unsigned).map_err(failed)
    }
}
