//! Reads a literal of `--where` by the type of the column that it is compared with.

use fewsync::{Column, ColumnType, Value};

use super::tokens::{Kind, Token};
use crate::{Result, parse_value};

pub fn value(token: &Token<'_>, column: &Column) -> Result<Value> {
    let Column { name, column_type, .. } = column;
    let is_truth = token.is("true") || token.is("false");
    let cause = match token.kind {
        _ if token.is("null") => {
            "no row passes a comparison with NULL; use IS NULL or IS NOT NULL".into()
        }
        _ if *column_type == ColumnType::Json => {
            format!("column {name:?} is JSON, and can only be tested with IS [NOT] NULL")
        }
        Kind::Symbol | Kind::End => "expected a value".into(),
        Kind::Word | Kind::Name if !is_truth => {
            "expected a value; text goes in single quotes, and two columns cannot be compared"
                .into()
        }
        _ if is_truth && *column_type != ColumnType::Boolean => {
            format!("column {name:?} has the type {column_type}, and not boolean")
        }
        _ => match parse_value(&token.text, *column_type) {
            // `parse_value` takes blank text for null, as in a file.
            Ok(Value::Null) if *column_type == ColumnType::Bytes => {
                return Ok(token.text.as_bytes().into());
            }
            Ok(Value::Null) => {
                format!("blank text does not fit the type {column_type}; IS NULL finds nulls")
            }
            Ok(value) => return Ok(value),
            Err(error) => format!("for {name:?}, {error}"),
        },
    };
    Err(token.place.error(cause))
}

/// What comes before the `%` that ends a `LIKE` pattern. A backslash makes the next character plain.
pub fn prefix(token: &Token<'_>, column: &Column) -> Result<String> {
    let Column { name, column_type, .. } = column;
    if *column_type != ColumnType::Text {
        let cause = format!("LIKE is for text, and column {name:?} has the type {column_type}");
        return Err(token.place.error(cause));
    }
    let (mut prefix, mut pattern) = (String::new(), token.text.chars());
    while let Some(next) = pattern.next().filter(|_| token.kind == Kind::Text) {
        match next {
            '%' if pattern.as_str().is_empty() => return Ok(prefix),
            '%' | '_' => break,
            '\\' => prefix.extend(pattern.next()),
            plain => prefix.push(plain),
        }
    }
    Err(token.place.error(
        r"LIKE takes only a prefix, as in 'abc%'; use = for a whole text, and write \%, \_ or \\ for that character itself",
    ))
}
