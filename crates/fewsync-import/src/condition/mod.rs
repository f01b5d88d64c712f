//! Parses `--where`, which is SQL's `WHERE` for tests of a column against literals.

mod literal;
mod tokens;

use fewsync::{Column, ColumnType, Condition, Schema, Value};

use crate::{Error, Result, find_column};
use tokens::{Kind, Token};

const MAX_BYTES: usize = 100_000;

/// Of parentheses and `NOT`. It bounds the parser's stack, and is within the library's own limit.
const MAX_DEPTH: usize = 100;

type Comparison = fn(String, Value) -> Condition;

/// Each operator, and what it means with the column on its left and on its right.
const COMPARISONS: [(&str, Comparison, Comparison); 7] = [
    ("=", Condition::eq, Condition::eq),
    ("!=", Condition::ne, Condition::ne),
    ("<>", Condition::ne, Condition::ne),
    ("<", Condition::lt, Condition::gt),
    ("<=", Condition::le, Condition::ge),
    (">", Condition::gt, Condition::lt),
    (">=", Condition::ge, Condition::le),
];

/// Also gives the name of a text column that is tested for being above or below a bare number,
/// which is seldom what was meant.
pub fn parse_condition(expression: &str, schema: &Schema) -> Result<(Condition, Option<String>)> {
    if expression.len() > MAX_BYTES {
        let len = expression.len();
        return Err(Error::Invalid(format!(
            "--where has {len} bytes, which is over the limit of {MAX_BYTES}"
        )));
    }
    let tokens = tokens::split(expression)?;
    let mut parser = Parser { schema, tokens: &tokens, numbered_text: None };
    let condition = parser.any(0)?;
    if parser.peek().kind != Kind::End {
        return Err(parser.expected("AND, OR or the end"));
    }
    Ok((condition, parser.numbered_text.map(str::to_owned)))
}

struct Parser<'a> {
    schema: &'a Schema,
    /// Those that are still to come. The end is never taken off.
    tokens: &'a [Token<'a>],
    /// A text column that is tested for being above or below a bare number.
    numbered_text: Option<&'a str>,
}

impl<'a> Parser<'a> {
    fn peek(&self) -> &'a Token<'a> {
        &self.tokens[0]
    }

    fn next(&mut self) -> &'a Token<'a> {
        let token = self.peek();
        self.tokens = &self.tokens[usize::from(token.kind != Kind::End)..];
        token
    }

    /// Takes this keyword or symbol, if it is next.
    fn take(&mut self, word: &str) -> bool {
        self.peek().is(word).then(|| self.next()).is_some()
    }

    fn require(&mut self, word: &str) -> Result<()> {
        if self.take(word) { Ok(()) } else { Err(self.expected(word)) }
    }

    fn expected(&self, what: &str) -> Error {
        self.peek().place.error(format_args!("expected {what}"))
    }

    fn any(&mut self, depth: usize) -> Result<Condition> {
        let mut condition = self.all(depth)?;
        while self.take("OR") {
            condition = condition.or(self.all(depth)?);
        }
        Ok(condition)
    }

    fn all(&mut self, depth: usize) -> Result<Condition> {
        let mut condition = self.term(depth)?;
        while self.take("AND") {
            condition = condition.and(self.term(depth)?);
        }
        Ok(condition)
    }

    fn term(&mut self, depth: usize) -> Result<Condition> {
        let first = self.peek();
        if depth > MAX_DEPTH {
            let cause = format!("it is nested deeper than the limit of {MAX_DEPTH} levels");
            Err(first.place.error(cause))
        } else if self.take("NOT") {
            Ok(!self.term(depth + 1)?)
        } else if self.take("(") {
            let condition = self.any(depth + 1)?;
            if self.take(")") { Ok(condition) } else { Err(self.expected("AND, OR or )")) }
        } else if is_literal(first) {
            self.literal_first()
        } else {
            self.column_first()
        }
    }

    /// As in `5 < price`.
    fn literal_first(&mut self) -> Result<Condition> {
        let literal = self.next();
        let Some((operator, _, compare)) = self.comparison() else {
            return Err(literal.place.error("expected a column's name, bare or in double quotes"));
        };
        let column = self.column()?;
        Ok(compare(column.name.clone(), self.operand(operator, literal, column)?))
    }

    fn column_first(&mut self) -> Result<Condition> {
        let column = self.column()?;
        let name = column.name.clone();
        if let Some((operator, compare, _)) = self.comparison() {
            let literal = self.next();
            return Ok(compare(name, self.operand(operator, literal, column)?));
        }
        let tests_null = self.take("IS");
        let is_negated = self.take("NOT");
        let test = if tests_null {
            self.require("NULL")?;
            Condition::is_null(name)
        } else if self.take("IN") {
            Condition::is_in(name, self.list(column)?)
        } else if self.take("BETWEEN") {
            let low = self.next();
            let low = Condition::ge(&name, self.operand(">=", low, column)?);
            self.require("AND")?;
            let high = self.next();
            low.and(Condition::le(name, self.operand("<=", high, column)?))
        } else if self.take("LIKE") {
            Condition::starts_with(name, literal::prefix(self.next(), column)?)
        } else if is_negated {
            return Err(self.expected("IN, BETWEEN or LIKE"));
        } else if column.column_type == ColumnType::Boolean {
            Condition::eq(name, true)
        } else {
            return Err(self.expected("=, <>, <, <=, >, >=, IS, IN, BETWEEN or LIKE"));
        };
        Ok(if is_negated { !test } else { test })
    }

    fn column(&mut self) -> Result<&'a Column> {
        if !matches!(self.peek().kind, Kind::Word | Kind::Name) || is_literal(self.peek()) {
            return Err(self.expected("a column's name, bare or in double quotes"));
        }
        let token = self.next();
        Ok(find_column(self.schema, &token.text).map_err(|error| token.place.error(error))?.1)
    }

    fn comparison(&mut self) -> Option<(&'static str, Comparison, Comparison)> {
        COMPARISONS.into_iter().find(|(operator, ..)| self.take(operator))
    }

    fn operand(&mut self, operator: &str, token: &Token<'_>, column: &'a Column) -> Result<Value> {
        if column.column_type == ColumnType::Text
            && token.kind == Kind::Number
            && matches!(operator, "<" | "<=" | ">" | ">=")
        {
            self.numbered_text = Some(&column.name);
        }
        literal::value(token, column)
    }

    fn list(&mut self, column: &Column) -> Result<Vec<Value>> {
        self.require("(")?;
        let mut values = vec![literal::value(self.next(), column)?];
        while self.take(",") {
            values.push(literal::value(self.next(), column)?);
        }
        if self.take(")") { Ok(values) } else { Err(self.expected("a comma or )")) }
    }
}

fn is_literal(token: &Token<'_>) -> bool {
    matches!(token.kind, Kind::Text | Kind::Number)
        || ["TRUE", "FALSE", "NULL"].iter().any(|word| token.is(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_jumble_of_tokens_is_a_condition_or_refused() {
        let schema = Schema::new().column("a", ColumnType::Text).column("é", ColumnType::Boolean);
        let pieces =
            "a é é \"a\" ' \" '' 'é%' '\\' 1e - ( ) , = < NOT AND OR IS NULL IN LIKE BETWEEN";
        let (pieces, mut rng) = (Vec::from_iter(pieces.split(' ')), fastrand::Rng::with_seed(1));
        let mut parsed = 0;
        for _ in 0..20_000 {
            let chosen = (0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]);
            match parse_condition(&Vec::from_iter(chosen).join([" ", ""][rng.usize(..2)]), &schema)
            {
                Ok(_) => parsed += 1,
                Err(failure) => assert!(matches!(failure, Error::Invalid(_)), "{failure:?}"),
            }
        }
        assert!(parsed > 100, "{parsed}");
    }
}
