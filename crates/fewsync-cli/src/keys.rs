//! Column lists, keys and bounds as they are typed.

use fewsync::{Column, ColumnType, Index, Schema, Value};
use fewsync_import::{find_column, find_index_column, parse_value};

use crate::{Failure, Result};

/// Splits at commas. An item that holds a comma is quoted, as in CSV.
pub fn split(text: &str) -> Vec<String> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .terminator(csv::Terminator::Any(0))
        .from_reader(text.as_bytes());
    let record = reader.records().next().and_then(|record| record.ok());
    record.map_or_else(|| vec![text.into()], |record| record.iter().map(String::from).collect())
}

/// The columns that keys or bounds are given for.
pub struct Order(Vec<(String, ColumnType)>);

impl Order {
    pub fn of(schema: &Schema, columns: &[String]) -> Result<Self> {
        if columns.is_empty() {
            return Ok(Self(vec![("the row number".into(), ColumnType::Integer)]));
        }
        let typed =
            |name: &String| Ok((format!("{name:?}"), find_column(schema, name)?.1.column_type));
        columns.iter().map(typed).collect::<Result<_>>().map(Self)
    }

    /// Values for the leading columns. Where there is only one column, a comma is just text.
    pub fn bound(&self, text: &str) -> Result<Vec<Value>> {
        self.parse(&if self.0.len() == 1 { vec![text.into()] } else { split(text) })
    }

    /// Whole keys, each with the text that it came from. One key may also be an argument per column.
    pub fn keys(&self, arguments: &[String]) -> Result<Vec<(String, Vec<Value>)>> {
        if arguments.len() == self.0.len()
            && arguments.iter().all(|argument| split(argument).len() < self.0.len())
        {
            return Ok(vec![(arguments.join(","), self.parse(arguments)?)]);
        }
        let key = |text: &String| {
            let values = self.bound(text)?;
            if values.len() < self.0.len() {
                Err(self.wrong_count(values.len()))
            } else {
                Ok((text.clone(), values))
            }
        };
        arguments.iter().map(key).collect()
    }

    fn parse(&self, texts: &[String]) -> Result<Vec<Value>> {
        if texts.len() > self.0.len() {
            return Err(self.wrong_count(texts.len()));
        }
        let value = |(text, (name, column_type)): (&String, &(String, ColumnType))| {
            parse_value(text, *column_type)
                .map_err(|error| Failure::Usage(format!("for {name}, {error}")))
        };
        texts.iter().zip(&self.0).map(value).collect()
    }

    fn wrong_count(&self, given: usize) -> Failure {
        let names: Vec<_> = self.0.iter().map(|(name, _)| &**name).collect();
        let given = crate::units::counted(given as u64, "value was", "values were");
        Failure::Usage(format!(
            "{given} given for {}; separate values with commas, and quote one that holds a comma",
            names.join(", ")
        ))
    }
}

/// The length of a text's whole part, if the text is a number.
pub fn whole_digits(value: &Value) -> Option<usize> {
    let Value::Text(text) = value else { return None };
    let is_number = text.contains(|c: char| c.is_ascii_digit())
        && text
            .trim_start_matches('-')
            .bytes()
            .all(|byte| byte.is_ascii_digit() || b".,".contains(&byte));
    is_number.then(|| text.find(['.', ',']).unwrap_or(text.len()))
}

/// The index with this name, or else with these columns, or else with these as its first columns.
pub fn find_index<'a>(schema: &'a Schema, text: &str) -> Result<&'a Index> {
    if let Some(named) = schema.indexes.iter().find(|index| index.name == text) {
        return Ok(named);
    }
    let wanted = split(text);
    let wanted: Option<Vec<_>> =
        wanted.iter().map(|name| find_index_column(schema, name).ok()).collect();
    let matching = schema.indexes.iter().filter(|index| {
        let is_met = |((column, descends), own): (&(&Column, bool), &String)| {
            column.name == *own && (!descends || index.descending.contains(own))
        };
        wanted.as_ref().is_some_and(|wanted| {
            wanted.len() <= index.columns.len() && wanted.iter().zip(&index.columns).all(is_met)
        })
    });
    // An index with a descending column that was not asked for serves only if no other does.
    let rank = |index: &&Index| {
        let given = index.columns.iter().take(wanted.as_ref().map_or(0, Vec::len));
        let descending = given.filter(|name| index.descending.contains(name)).count();
        (descending, index.columns.len(), index.descending.len())
    };
    matching.min_by_key(rank).ok_or_else(|| {
        let known: Vec<_> =
            schema.indexes.iter().map(|index| format!("{:?}", columns_of(index))).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Failure::Other(format!(
            "there is no index on {text:?}; the table has {known}; `load --index` adds one"
        ))
    })
}

/// As `--index` takes them.
pub fn columns_of(index: &Index) -> String {
    let item = |name: &String| match index.descending.contains(name) {
        true => format!("{name}:desc"),
        false => name.clone(),
    };
    index.columns.iter().map(item).collect::<Vec<_>>().join(",")
}
