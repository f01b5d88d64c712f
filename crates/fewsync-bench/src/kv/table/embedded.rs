//! The table in fewsync, through the public interface.

use fewsync::{
    ColumnType, Durability, ErrorKind, Index, Row, Scan, Schema, Table, Transaction, Value,
};

use super::{INDEXED, User, Users, Uuid};
use crate::insert::Embedded;
use crate::{Error, Result};

const TABLE: &str = "users";

pub(in crate::kv) struct EmbeddedUsers<'a>(&'a Embedded);

fn bytes(uuid: Uuid) -> Value {
    Value::Bytes(uuid.into())
}

fn columns(user: &User) -> impl serde::Serialize {
    let User { id, email, token, city, joined, logins, profile } = user;
    (bytes(*id), email, bytes(*token), city, joined, logins, profile)
}

fn decode(row: &Row) -> Result<User> {
    let (id, email, token, city, joined, logins, profile) = row.decode()?;
    let uuid =
        |bytes: Vec<u8>| bytes.try_into().map_err(|_| Error::Wrong("a UUID is malformed".into()));
    Ok(User { id: uuid(id)?, email, token: uuid(token)?, city, joined, logins, profile })
}

impl<'a> EmbeddedUsers<'a> {
    pub(in crate::kv) fn create(engine: &'a Embedded) -> Result<Self> {
        let [email, token, city, joined] = INDEXED;
        let schema = Schema::new()
            .column("id", ColumnType::Bytes)
            .column(email, ColumnType::Text)
            .column(token, ColumnType::Bytes)
            .column(city, ColumnType::Integer)
            .column(joined, ColumnType::Integer)
            .column("logins", ColumnType::Integer)
            .column("profile", ColumnType::Text)
            .key(["id"])
            .index(Index::unique(email, [email]))
            .index(Index::unique(token, [token]))
            .index(Index::new(city, [city]))
            .index(Index::new(joined, [joined]));
        let mut txn = engine.db.write()?;
        txn.create_table(TABLE, schema)?;
        txn.commit()?;
        Ok(Self(engine))
    }

    fn begin(&self) -> Result<Transaction> {
        let mut txn = self.0.kind.start(&self.0.db)?;
        txn.set_durability(Durability::Written);
        Ok(txn)
    }

    fn view(&self) -> Result<Table> {
        Ok(self.0.db.snapshot().table(TABLE)?)
    }
}

impl Users for EmbeddedUsers<'_> {
    fn insert(&mut self, rows: &[User]) -> Result<bool> {
        let mut txn = self.begin()?;
        let mut table = txn.table(TABLE)?;
        match rows.iter().try_for_each(|user| table.insert(columns(user)).map(drop)) {
            Err(error) if error.kind() == ErrorKind::Duplicate => return Ok(false),
            inserted => inserted?,
        }
        txn.commit()?;
        Ok(true)
    }

    fn log_in(&mut self, ids: &[Uuid]) -> Result<()> {
        let rows = self.view()?.get_many(ids.iter().copied().map(bytes))?;
        let mut txn = self.begin()?;
        let mut table = txn.table(TABLE)?;
        for row in rows {
            let user = decode(&row.ok_or_else(|| Error::Wrong("a row is missing".into()))?)?;
            table.upsert(columns(&User { logins: user.logins + 1, ..user }))?;
        }
        Ok(txn.commit()?)
    }

    fn get(&mut self, id: Uuid) -> Result<Option<User>> {
        self.view()?.get(bytes(id))?.as_ref().map(decode).transpose()
    }

    fn count(&mut self, index: usize) -> Result<u64> {
        let mut entries = self.view()?.scan(Scan::index(INDEXED[index]).columns(&["id"]))?;
        entries.try_fold(0, |count, entry| Ok(entry.map(|_| count + 1)?))
    }
}
