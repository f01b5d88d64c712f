//! How a user describes a table.

use super::{ColumnType, Value};
use crate::Compression;

/// One column of a [`Schema`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Column {
    /// Its name, which is case-sensitive.
    pub name: String,
    /// What it holds.
    pub column_type: ColumnType,
    /// Whether it may hold null.
    pub nullable: bool,
    /// What a row that leaves it out gets, if not null.
    pub default: Option<Value>,
}

impl Column {
    /// A column that may be null.
    pub fn nullable(name: impl Into<String>, column_type: ColumnType) -> Self {
        Self { name: name.into(), column_type, nullable: true, default: None }
    }

    /// A column that is never null, and holds `default` where a row leaves it out.
    pub fn defaulted(
        name: impl Into<String>,
        column_type: ColumnType,
        default: impl Into<Value>,
    ) -> Self {
        Self { name: name.into(), column_type, nullable: false, default: Some(default.into()) }
    }
}

/// A secondary index. Its entries are ordered by its columns, and then by the primary key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Index {
    /// Its name within the table.
    pub name: String,
    /// The columns that it is ordered by.
    pub columns: Vec<String>,
    /// Whether two rows may not agree in all of those columns. Null agrees with nothing.
    pub unique: bool,
    /// Those of its columns that are ordered from the highest value down, with null last.
    pub descending: Vec<String>,
}

impl Index {
    /// A plain index. It costs an insert no read.
    pub fn new(name: impl Into<String>, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self {
            name: name.into(),
            columns: columns.into_iter().map(Into::into).collect(),
            unique: false,
            descending: Vec::new(),
        }
    }

    /// A unique index. Each insert looks its values up in it.
    pub fn unique(name: impl Into<String>, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { unique: true, ..Self::new(name, columns) }
    }

    /// Orders one of its columns from the highest value down.
    #[must_use]
    pub fn descending(mut self, column: impl Into<String>) -> Self {
        self.descending.push(column.into());
        self
    }
}

/// A table's columns, primary key and indexes. It is checked when the table is created.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Schema {
    /// The columns, in order.
    pub columns: Vec<Column>,
    /// The columns of the primary key. With none, rows get a hidden ascending key.
    pub key: Vec<String>,
    /// Whether the key, which is one integer column, is assigned to rows that come without it.
    pub auto_key: bool,
    /// The secondary indexes.
    pub indexes: Vec<Index>,
    /// How the rows are stored.
    pub compression: Compression,
    /// The timestamp column that says when each row [expires](Self::expiry).
    pub expiry: Option<String>,
    /// Whether the change feed gives the [old row](Self::feed_old_rows) of each update and delete.
    pub feed_old_rows: bool,
}

impl Schema {
    /// No columns yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a column that must have a value.
    pub fn column(mut self, name: impl Into<String>, column_type: ColumnType) -> Self {
        self.columns.push(Column { nullable: false, ..Column::nullable(name, column_type) });
        self
    }

    /// Adds a column that may be null.
    pub fn nullable(mut self, name: impl Into<String>, column_type: ColumnType) -> Self {
        self.columns.push(Column::nullable(name, column_type));
        self
    }

    /// Adds a column that is never null, and holds `default` where a row leaves it out.
    pub fn defaulted(
        mut self,
        name: impl Into<String>,
        column_type: ColumnType,
        default: impl Into<Value>,
    ) -> Self {
        self.columns.push(Column::defaulted(name, column_type, default));
        self
    }

    /// Makes these columns the primary key.
    pub fn key(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), auto_key: false, ..self }
    }

    /// Makes an integer column the primary key. A row that leaves it out, or null, gets a number
    /// above any that the table has ever committed, starting from 1.
    pub fn auto_key(self, column: impl Into<String>) -> Self {
        Self { key: vec![column.into()], auto_key: true, ..self }
    }

    /// Adds a secondary index.
    pub fn index(mut self, index: Index) -> Self {
        self.indexes.push(index);
        self
    }

    /// Compresses the rows.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Has each row deleted in the background once the time in this timestamp column has passed.
    /// A row with null there never expires.
    ///
    /// Unless the key or an index begins with the column, the table gets an index named `by_expiry`.
    pub fn expiry(self, column: impl Into<String>) -> Self {
        Self { expiry: Some(column.into()), ..self }
    }

    /// Has the change feed give the old row of each update and delete. The log then holds both rows.
    pub fn feed_old_rows(self, feed_old_rows: bool) -> Self {
        Self { feed_old_rows, ..self }
    }
}
