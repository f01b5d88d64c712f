//! Splits a `--where` expression into words, numbers, quoted texts and symbols.

use crate::{Error, Result};

/// Longest first, so that `<=` is not read as `<`.
const SYMBOLS: [&str; 10] = ["<=", ">=", "<>", "!=", "=", "<", ">", "(", ")", ","];

/// How much of the expression a message shows.
const SHOWN_CHARACTERS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, or a column's name.
    Word,
    /// A column's name in double quotes.
    Name,
    /// In single quotes.
    Text,
    Number,
    Symbol,
    End,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    /// Without its quotes.
    pub text: String,
    pub place: Place<'a>,
}

impl Token<'_> {
    /// Whether it is this symbol, or this keyword in any case.
    pub fn is(&self, word: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol) && self.text.eq_ignore_ascii_case(word)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    expression: &'a str,
    /// In bytes.
    at: usize,
}

impl Place<'_> {
    pub fn error(self, cause: impl std::fmt::Display) -> Error {
        let (before, rest) = self.expression.split_at(self.at);
        if rest.is_empty() {
            return Error::Invalid(format!("--where, at its end: {cause}"));
        }
        let shown: String = rest.chars().take(SHOWN_CHARACTERS).collect();
        Error::Invalid(format!(
            "--where, at character {} ({shown}{}): {cause}",
            before.chars().count() + 1,
            if shown.len() < rest.len() { "..." } else { "" }
        ))
    }
}

/// The last token is [`Kind::End`].
pub fn split(expression: &str) -> Result<Vec<Token<'_>>> {
    let (mut tokens, mut rest) = (Vec::new(), expression);
    loop {
        rest = rest.trim_start();
        let place = Place { expression, at: expression.len() - rest.len() };
        let (kind, text) = take(&mut rest).map_err(|cause| place.error(cause))?;
        tokens.push(Token { kind, text, place });
        if kind == Kind::End {
            return Ok(tokens);
        }
    }
}

fn take(rest: &mut &str) -> std::result::Result<(Kind, String), &'static str> {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let len_while = |test: &dyn Fn(char) -> bool| rest.find(|c| !test(c)).unwrap_or(rest.len());
    let (kind, len) = match rest.chars().next() {
        None => (Kind::End, 0),
        Some('\'') => return Ok((Kind::Text, take_quoted(rest, '\'')?)),
        Some('"') => return Ok((Kind::Name, take_quoted(rest, '"')?)),
        Some('0'..='9' | '+' | '-' | '.') => {
            let len = len_while(&|c| is_in_word(c) || "+-.".contains(c));
            if !rest[..len].contains(|c: char| c.is_ascii_digit())
                || rest[..len].parse::<f64>().is_err()
            {
                return Err(
                    "this is no number; put a date or a text in single quotes, and a column's name in double quotes",
                );
            }
            (Kind::Number, len)
        }
        Some(first) if is_in_word(first) => (Kind::Word, len_while(&is_in_word)),
        Some(_) => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => (Kind::Symbol, symbol.len()),
            None => return Err("this character has no meaning outside quotes"),
        },
    };
    let text;
    (text, *rest) = rest.split_at(len);
    Ok((kind, text.into()))
}

/// A doubled quote stands for itself.
fn take_quoted(rest: &mut &str, quote: char) -> std::result::Result<String, &'static str> {
    let mut text = String::new();
    loop {
        let piece;
        (piece, *rest) = rest[1..].split_once(quote).ok_or("this quote is never closed")?;
        text.push_str(piece);
        if !rest.starts_with(quote) {
            return Ok(text);
        }
        text.push(quote);
    }
}
