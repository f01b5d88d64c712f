//! Matches the input's columns and the user's options with a table, new or old.

use fewsync::{Column, ColumnType, Index, Schema};

use crate::error::shown;
use crate::names::fold;
use crate::text::Leeway;
use crate::{Error, LoadOptions, Result, Source};

/// The column that a user means by `name`, whatever its case and padding.
pub fn find_column<'a>(schema: &'a Schema, name: &str) -> Result<(usize, &'a Column)> {
    let mut columns = schema.columns.iter().enumerate();
    let exact = columns.clone().find(|(_, column)| column.name == name);
    exact.or_else(|| columns.find(|(_, column)| fold(&column.name) == fold(name))).ok_or_else(
        || {
            let names: Vec<_> =
                schema.columns.iter().take(30).map(|column| shown(&column.name)).collect();
            Error::Invalid(format!(
                "there is no column {}; the columns are {}",
                shown(name),
                names.join(", ")
            ))
        },
    )
}

/// The column that a user means by `COL` or `COL:desc` in an index, and whether it descends.
/// A column whose own name ends in `:desc` comes first.
pub fn find_index_column<'a>(schema: &'a Schema, name: &str) -> Result<(&'a Column, bool)> {
    match (find_column(schema, name), name.rsplit_once(':')) {
        (Err(_), Some((name, order))) if fold(order) == "desc" => {
            Ok((find_column(schema, name)?.1, true))
        }
        (found, _) => Ok((found?.1, false)),
    }
}

pub(crate) struct Plan {
    /// The table as it is, or as it is to be created.
    pub(crate) schema: Schema,
    pub(crate) is_new: bool,
    /// To be built on a table that exists.
    pub(crate) new_indexes: Vec<Index>,
    /// By the table's columns.
    pub(crate) leeway: Vec<Leeway>,
    /// The table's column for each of the input's.
    pub(crate) targets: Vec<usize>,
}

impl Plan {
    pub(crate) fn new(
        source: &Source,
        existing: Option<Schema>,
        options: &LoadOptions,
    ) -> Result<Self> {
        let is_new = existing.is_none();
        let guessed = || {
            source.columns.iter().fold(Schema::new(), |schema, (name, guess)| {
                schema.nullable(name, guess.column_type())
            })
        };
        let mut schema = existing.unwrap_or_else(guessed);
        // A key may first come after what was examined.
        if is_new && source.is_json && !source.is_fully_examined {
            for (name, column_type) in &options.types {
                let is_known = match find_column(&schema, name) {
                    Ok((_, column)) => {
                        column.name == name.trim() || !source.options.allow_repeated_names
                    }
                    Err(_) => false,
                };
                if !is_known {
                    schema = schema.nullable(name.trim(), *column_type);
                }
            }
        }
        let leeway =
            vec![if is_new { Leeway::Guessed } else { Leeway::Known }; schema.columns.len()];
        let mut plan =
            Self { schema, is_new, new_indexes: Vec::new(), leeway, targets: Vec::new() };
        for (name, _) in &source.columns {
            let (column, _) = find_column(&plan.schema, name).map_err(|error| {
                Error::Invalid(format!(
                    "the input does not fit the table: {error}; load it into a new table"
                ))
            })?;
            plan.add_target(column, name)?;
        }
        options
            .types
            .iter()
            .try_for_each(|(name, column_type)| plan.declare(name, *column_type))?;
        plan.set_key(&options.key)?;
        for (columns, unique) in options
            .unique
            .iter()
            .map(|c| (c, true))
            .chain(options.indexes.iter().map(|c| (c, false)))
        {
            plan.add_index(columns, unique)?;
        }
        if is_new {
            plan.schema.indexes = std::mem::take(&mut plan.new_indexes);
        }
        Ok(plan)
    }

    /// Sends the input's next column, `name`, to this column of the table.
    pub(crate) fn add_target(&mut self, column: usize, name: &str) -> Result<()> {
        if self.targets.contains(&column) {
            return Err(Error::Invalid(format!(
                "{} and another of the input's columns both match the table's column {}; load it into a new table",
                shown(name),
                shown(&self.schema.columns[column].name)
            )));
        }
        self.targets.push(column);
        Ok(())
    }

    fn declare(&mut self, name: &str, column_type: ColumnType) -> Result<()> {
        let (number, column) = find_column(&self.schema, name)?;
        if !self.is_new && column.column_type != column_type {
            let (name, old) = (shown(&column.name), column.column_type);
            return Err(Error::Invalid(format!(
                "column {name} already has the type {old}; load into a new table to make it {column_type}"
            )));
        }
        self.schema.columns[number].column_type = column_type;
        self.leeway[number] = Leeway::Declared;
        Ok(())
    }

    fn set_key(&mut self, names: &[String]) -> Result<()> {
        let key = self.exact_names(names)?;
        if self.is_new {
            self.schema
                .columns
                .iter_mut()
                .for_each(|column| column.nullable = !key.contains(&column.name));
            self.schema.key = key;
        } else if !key.is_empty() && key != self.schema.key {
            let old = if self.schema.key.is_empty() {
                "a hidden key".into()
            } else {
                format!("the key {:?}", self.schema.key.join(","))
            };
            return Err(Error::Invalid(format!(
                "the table already has {old}; leave out --key, or load into a new table"
            )));
        }
        Ok(())
    }

    fn add_index(&mut self, names: &[String], unique: bool) -> Result<()> {
        let (mut index, mut items) = (Index::new("", [""; 0]), Vec::new());
        index.unique = unique;
        for name in names {
            let (Column { name, .. }, descends) = find_index_column(&self.schema, name)?;
            index.columns.push(name.clone());
            index.descending.extend(descends.then(|| name.clone()));
            items.push(if descends { format!("{name}:desc") } else { name.clone() });
        }
        let serves = |other: &Index| {
            let is_alike =
                |name| other.descending.contains(name) == index.descending.contains(name);
            other.columns == index.columns
                && index.columns.iter().all(is_alike)
                && (other.unique || !unique)
        };
        let mut known = self.schema.indexes.iter().chain(&self.new_indexes);
        if known.clone().any(serves) {
            return Ok(());
        }
        index.name = items.join(",");
        if known.any(|other| other.name == index.name) {
            index.name += " (unique)";
        }
        self.new_indexes.push(index);
        Ok(())
    }

    fn exact_names(&self, names: &[String]) -> Result<Vec<String>> {
        names.iter().map(|name| Ok(find_column(&self.schema, name)?.1.name.clone())).collect()
    }
}
