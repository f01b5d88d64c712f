//! The text that a JSON column holds.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde::{Serialize, Serializer, ser};
use serde_json::value::RawValue;

use super::value::quoted;
use crate::limits::{self, MAX_JSON_DEPTH, MAX_VALUE_BYTES};
use crate::{Error, ErrorKind};

/// The name by which the engine's own serializer knows JSON text.
pub(crate) const SERDE_NAME: &str = "fewsync::Json";

/// Checks `text`, and drops the white space between its tokens. Numbers keep every digit, and
/// objects the order of their members.
pub(crate) fn normalize(text: Cow<'_, str>) -> crate::Result<Cow<'_, str>> {
    limits::check("a JSON value", text.len(), MAX_VALUE_BYTES)?;
    serde_json::from_str::<IgnoredAny>(&text).map_err(|error| not_json(&text, &error))?;
    let (mut compact, mut copied) = (String::new(), 0);
    let (mut depth, mut in_string, mut is_escaped) = (0, false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' | b'{' if depth == MAX_JSON_DEPTH => return Err(too_deep()),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b' ' | b'\t' | b'\n' | b'\r' => {
                compact.push_str(&text[copied..at]);
                copied = at + 1;
            }
            _ => {}
        }
    }
    Ok(if copied == 0 { text } else { (compact + &text[copied..]).into() })
}

fn not_json(text: &str, error: &serde_json::Error) -> Error {
    Error::invalid(format!("{} is not JSON: {error}", quoted(text)))
}

pub(crate) fn too_deep() -> Error {
    let message =
        format!("a JSON value is nested deeper than the limit of {MAX_JSON_DEPTH} levels");
    Error::new(ErrorKind::Limit, message)
}

/// `text` as a JSON string.
pub(crate) fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Serializes JSON text so that serde_json copies it, and does not quote it.
pub(crate) fn serialize<S: Serializer>(text: &str, serializer: S) -> Result<S::Ok, S::Error> {
    struct Raw<'a>(&'a str);

    impl Serialize for Raw<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match serde_json::from_str::<&RawValue>(self.0) {
                Ok(raw) => raw.serialize(serializer),
                Err(error) => Err(ser::Error::custom(not_json(self.0, &error))),
            }
        }
    }

    serializer.serialize_newtype_struct(SERDE_NAME, &Raw(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_space_between_tokens_goes() {
        let text = " {\"z\" : [1.50, 1e400],\r\n\t\"a\\\\\": \" \\\" [ é\"} ";
        assert_eq!(normalize(text.into()).unwrap(), r#"{"z":[1.50,1e400],"a\\":" \" [ é"}"#);
        for bad in ["", "1 2", "]", "{'a':1}", "NaN", "\"a"] {
            assert_eq!(normalize(bad.into()).unwrap_err().kind(), ErrorKind::Invalid, "{bad}");
        }
        let nested = |depth| normalize(("[".repeat(depth) + &"]".repeat(depth)).into());
        assert!(nested(MAX_JSON_DEPTH).is_ok());
        for depth in [MAX_JSON_DEPTH + 1, 100_000] {
            assert_eq!(nested(depth).unwrap_err().kind(), ErrorKind::Limit);
        }
    }
}
