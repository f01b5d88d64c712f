use crate::table::{migrate, schema_version};
use crate::{Database, Error, Index, Migration, Result, Snapshot};

/// Schema changes that may have to read a whole table. Readers and writers go on meanwhile.
///
/// Each call is atomic, at a crash too, and durable when it returns. It waits for the transactions
/// that use its tables, at its start and at its end, and for one from [`write`](Self::write). So a
/// thread must not call it while it holds such a transaction. One runs at a time.
///
/// # Errors
/// It fails with [`Duplicate`](crate::ErrorKind::Duplicate) if two rows have the same values in a new
/// unique index, with [`Invalid`](crate::ErrorKind::Invalid) if a step does not fit the schema or a
/// value does not fit its new type, and as [`write`](Self::write) does. It has then changed nothing.
impl Database {
    /// Runs `migration` and makes `version` the [schema version](Snapshot::schema_version), unless
    /// the database has that version or a later one. Says whether it ran.
    ///
    /// So a program can list all its migrations, in order from version 1, and run them at each start.
    pub fn migrate(&self, version: u64, migration: &Migration) -> Result<bool> {
        if version == 0 {
            return Err(Error::invalid("a migration's version must be 1 or more"));
        }
        let _span = tracing::info_span!("migrate", version).entered();
        migrate(self.transactions()?, migration, Some(version))
    }

    /// Runs `migration`, and leaves the schema version as it is.
    pub fn alter(&self, migration: &Migration) -> Result<()> {
        let _span = tracing::info_span!("migrate").entered();
        migrate(self.transactions()?, migration, None).map(drop)
    }

    /// Builds indexes on a table, within the memory budget, and commits them durably and together.
    /// It is several times quicker if nothing else is committed meanwhile.
    pub fn create_indexes(
        &self,
        table: &str,
        indexes: impl IntoIterator<Item = Index>,
    ) -> Result<()> {
        let _span = tracing::info_span!("create_indexes", table).entered();
        let add = |migration: Migration, index| migration.create_index(table, index);
        let migration = indexes.into_iter().fold(Migration::new(), add);
        let built = migrate(self.transactions()?, &migration, None);
        built.map_err(|error| error.in_table(table))?;
        // With no indexes, no step has named the table.
        if migration.is_empty() { self.snapshot().table(table).map(drop) } else { Ok(()) }
    }
}

impl Snapshot {
    /// The version that the last [`Database::migrate`] gave, or 0 if none has run.
    pub fn schema_version(&self) -> Result<u64> {
        schema_version(&self.0)
    }
}
