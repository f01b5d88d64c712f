//! A migration as its user writes it.

use crate::catalog::Alteration;
use crate::{Column, ColumnType, Index, Schema};

/// Schema changes that take effect together, through [`Database::migrate`](crate::Database::migrate)
/// or [`Database::alter`](crate::Database::alter). Each step sees the names that the earlier ones left.
///
/// ```
/// # use fewsync::{ColumnType, Index, Migration};
/// let migration = Migration::new()
///     .rename_column("orders", "price", "total")
///     .retype_column("orders", "total", ColumnType::Float)
///     .create_index("orders", Index::new("by_total", ["total"]));
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Migration {
    /// Each with the name of its table.
    pub(super) steps: Vec<(String, Step)>,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Create(Schema),
    Alter(Alteration),
    Drop,
}

impl Migration {
    /// No steps yet.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    fn step(mut self, table: &str, step: Step) -> Self {
        self.steps.push((table.into(), step));
        self
    }

    fn alter(self, table: &str, change: Alteration) -> Self {
        self.step(table, Step::Alter(change))
    }

    /// Creates a table, with its indexes.
    pub fn create_table(self, table: &str, schema: Schema) -> Self {
        self.step(table, Step::Create(schema))
    }

    /// Gives a table a name that is free.
    pub fn rename_table(self, table: &str, to: &str) -> Self {
        self.alter(table, Alteration::Rename(to.into()))
    }

    /// Removes a table with its rows and indexes.
    pub fn drop_table(self, table: &str) -> Self {
        self.step(table, Step::Drop)
    }

    /// As [`Transaction::add_column`](crate::Transaction::add_column).
    pub fn add_column(self, table: &str, column: Column) -> Self {
        self.alter(table, Alteration::AddColumn(column))
    }

    /// As [`Transaction::rename_column`](crate::Transaction::rename_column).
    pub fn rename_column(self, table: &str, column: &str, to: &str) -> Self {
        self.alter(table, Alteration::RenameColumn { from: column.into(), to: to.into() })
    }

    /// As [`Transaction::drop_column`](crate::Transaction::drop_column).
    pub fn drop_column(self, table: &str, column: &str) -> Self {
        self.alter(table, Alteration::DropColumn(column.into()))
    }

    /// Gives a column another type. This copies the table and its indexes, beside the writers.
    ///
    /// Every value must convert without loss, or the migration fails and names the row. Meanwhile
    /// a write of a value that would not convert is refused.
    pub fn retype_column(self, table: &str, column: &str, to: ColumnType) -> Self {
        self.alter(table, Alteration::RetypeColumn(column.into(), to))
    }

    /// Builds an index beside the writers. A unique one refuses their duplicates even before it is ready.
    pub fn create_index(self, table: &str, index: Index) -> Self {
        self.alter(table, Alteration::CreateIndex(index))
    }

    /// Removes an index.
    pub fn drop_index(self, table: &str, index: &str) -> Self {
        self.alter(table, Alteration::DropIndex(index.into()))
    }

    /// Sets the table's [expiry](Schema::expiry) and builds any index that it needs, or with `None` ends it.
    pub fn set_expiry(self, table: &str, column: Option<&str>) -> Self {
        self.alter(table, Alteration::SetExpiry(column.map(String::from)))
    }

    /// Sets whether the change feed gives the table's [old rows](Schema::feed_old_rows).
    pub fn set_feed_old_rows(self, table: &str, feed_old_rows: bool) -> Self {
        self.alter(table, Alteration::SetFeedOldRows(feed_old_rows))
    }
}
