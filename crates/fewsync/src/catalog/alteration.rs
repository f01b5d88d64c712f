//! The changes that a table's definition can take. Each gives a new definition, and touches no row.

use std::sync::Arc;

use super::definition::DroppedColumn;
use super::value::ValueRef;
use super::{Column, ColumnType, Index, Rebuild, Schema, TableDef};
use crate::ids::TreeId;
use crate::{Compression, Error, Result};

/// The name of the index that a table gets if its expiry needs one.
const EXPIRY_INDEX: &str = "by_expiry";

#[derive(Clone, Debug)]
pub(crate) enum Alteration {
    Rename(String),
    AddColumn(Column),
    RenameColumn {
        from: String,
        to: String,
    },
    DropColumn(String),
    /// The result does not fit the table's rows, which must be rewritten.
    RetypeColumn(String, ColumnType),
    /// The result has an index that must be filled.
    CreateIndex(Index),
    DropIndex(String),
    SetCompression(Compression),
    /// The result may have an index that must be filled.
    SetExpiry(Option<String>),
    SetFeedOldRows(bool),
}

impl Schema {
    fn finds_expired_rows(&self) -> bool {
        let leads = |columns: &[String]| columns.first() == self.expiry.as_ref();
        self.expiry.is_none()
            || leads(&self.key)
            || self.indexes.iter().any(|index| leads(&index.columns))
    }

    /// Adds the index that its expiry needs, if it lacks one.
    pub(crate) fn with_expiry_index(self) -> Self {
        match self.expiry.clone() {
            Some(column) if !self.finds_expired_rows() => {
                let numbered = (2..).map(|number| format!("{EXPIRY_INDEX}_{number}"));
                let mut names = [EXPIRY_INDEX.to_owned()].into_iter().chain(numbered);
                let name = names.find(|name| self.indexes.iter().all(|index| index.name != *name));
                self.index(Index::new(name.expect("the names never end"), [column]))
            }
            _ => self,
        }
    }

    fn rename_column(&mut self, from: &str, to: &str) {
        let columns = self.columns.iter_mut().map(|column| &mut column.name);
        let indexes = self.indexes.iter_mut();
        let indexed =
            indexes.flat_map(|index| index.columns.iter_mut().chain(&mut index.descending));
        for name in columns.chain(&mut self.key).chain(indexed).chain(&mut self.expiry) {
            if name == from {
                to.clone_into(name);
            }
        }
    }
}

impl TableDef {
    /// The definition after `change`, with no rebuild. `new_id` gives the id for a new index.
    pub(crate) fn altered(
        &self,
        change: &Alteration,
        new_id: impl FnOnce() -> Result<TreeId>,
    ) -> Result<Self> {
        let (mut name, mut schema, mut dropped) = (&self.name, self.schema.clone(), self.dropped());
        let mut ids = Vec::from_iter(self.indexes.iter().map(|index| index.id));
        match change {
            Alteration::Rename(to) => name = to,
            Alteration::AddColumn(column) => schema.columns.push(self.check_new(column)?.clone()),
            Alteration::RenameColumn { from, to } => {
                self.column(from)?;
                schema.rename_column(from, to);
            }
            Alteration::DropColumn(column) => {
                let number = self.column(column)?;
                dropped.push(self.place_to_drop(number)?);
                dropped.sort_by_key(|column| column.place);
                schema.columns.remove(number);
            }
            Alteration::RetypeColumn(column, to) => {
                let number = self.column(column)?;
                retype(&mut schema.columns[number], *to).map_err(|e| self.blame(number, &e))?;
            }
            Alteration::CreateIndex(index) => schema.indexes.push(index.clone()),
            Alteration::DropIndex(index) => {
                let number = self.index(index)?;
                schema.indexes.remove(number);
                ids.remove(number);
                if !schema.finds_expired_rows() {
                    let message = format!(
                        "the expiry of table {name:?} needs index {index:?}; end the expiry first"
                    );
                    return Err(Error::invalid(message).in_table(name).in_index(index));
                }
            }
            Alteration::SetCompression(compression) => schema.compression = *compression,
            Alteration::SetExpiry(column) => {
                schema = Schema { expiry: column.clone(), ..schema }.with_expiry_index();
            }
            Alteration::SetFeedOldRows(is_on) => schema.feed_old_rows = *is_on,
        }
        if schema.indexes.len() > ids.len() {
            ids.push(new_id()?);
        }
        Self::new(name, schema, self.id, ids)?.with_dropped(&dropped)
    }

    pub(crate) fn with_rebuild(&self, rebuild: Option<Arc<Rebuild>>) -> Self {
        let mut table = self.clone();
        table.rebuild = rebuild;
        table
    }

    fn check_new<'a>(&self, column: &'a Column) -> Result<&'a Column> {
        if column.nullable || column.default.is_some() {
            return Ok(column);
        }
        let (name, table) = (&column.name, &self.name);
        let message = format!(
            "the new column {name:?} of table {table:?} must be nullable or have a default"
        );
        Err(Error::invalid(message).in_table(table).in_column(name))
    }

    fn place_to_drop(&self, column: usize) -> Result<DroppedColumn> {
        let refuse = |cause: &str| self.blame(column, &Error::invalid(cause));
        let place = self.stored.iter().position(|stored| *stored == column);
        let place = place.ok_or_else(|| refuse("a column of the primary key cannot be dropped"))?;
        if let Some(index) = self.indexes.iter().find(|index| index.columns.contains(&column)) {
            let cause = format!("index {:?} uses it; drop that first", index.name);
            return Err(refuse(&cause).in_index(&index.name));
        }
        Ok(DroppedColumn { place, column_type: self.types[column] })
    }
}

fn retype(column: &mut Column, to: ColumnType) -> Result<()> {
    let from = std::mem::replace(&mut column.column_type, to);
    if !from.can_cast_to(to) {
        return Err(Error::invalid(format!("the type {from} cannot be changed to {to}")));
    }
    if let Some(default) = &mut column.default {
        let cast = ValueRef::from(&*default).cast(to).map_err(|error| error.within("its default"));
        *default = cast?.into_owned();
    }
    Ok(())
}
