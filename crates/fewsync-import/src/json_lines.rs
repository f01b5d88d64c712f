//! One JSON object on each line.

use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, Read};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::encoding::Charset;
use crate::error::shown;
use crate::plan::fold;
use crate::record::{Cell, Form, Record, Records};
use crate::{Error, MAX_RECORD_BYTES, Result};

pub(crate) struct JsonLines<R> {
    input: R,
    charset: Charset,
    skipped_lines: u64,
    line: u64,
    bytes: Vec<u8>,
    /// Every key so far, in the order of first appearance. A key's place is its cell's.
    names: Vec<String>,
    places: HashMap<String, usize>,
}

/// An object's members, with numbers still as they were written.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

impl<R: BufRead> JsonLines<R> {
    pub(crate) fn new(input: R, charset: Charset, skipped_lines: u64) -> Self {
        Self {
            input,
            charset,
            skipped_lines,
            line: 0,
            bytes: Vec::new(),
            names: Vec::new(),
            places: HashMap::new(),
        }
    }

    fn parse(&mut self, text: &str, record: &mut Record) -> Result<()> {
        let line = self.line;
        let malformed = |error: serde_json::Error| {
            let cause = error.to_string().replace(" line 1 ", " ");
            let message = format!(
                "{cause}, in {}; JSON Lines has one whole object on each line, and nothing else",
                shown(text)
            );
            Error::at(line, message)
        };
        let mut seen = vec![false; self.names.len()];
        record.line = line;
        record.cells.iter_mut().for_each(|cell| cell.set(Form::Absent, ""));
        for (name, value) in serde_json::from_str::<Members<'_>>(text).map_err(malformed)?.0 {
            let place = self.place_of(&name)?;
            seen.resize(self.names.len(), false);
            record.cells.resize_with(self.names.len(), Cell::default);
            if std::mem::replace(&mut seen[place], true) {
                return Err(Error::at(line, format!("the key {} is there twice", shown(&name))));
            }
            let (cell, raw) = (&mut record.cells[place], value.get());
            match raw.as_bytes()[0] {
                b'n' => cell.set(Form::Null, ""),
                b'"' => {
                    cell.set(Form::String, &serde_json::from_str::<String>(raw).map_err(malformed)?)
                }
                b'[' | b'{' => cell.set(Form::String, raw),
                _ => cell.set(Form::Literal, raw),
            }
        }
        Ok(())
    }

    fn place_of(&mut self, name: &str) -> Result<usize> {
        if let Some(place) = self.places.get(name) {
            return Ok(*place);
        }
        let limit = fewsync::limits::MAX_COLUMNS;
        if self.places.len() >= limit {
            return Err(Error::at(
                self.line,
                format!("there are more than {limit} different keys"),
            ));
        }
        let place =
            self.names.iter().position(|known| fold(known) == fold(name)).unwrap_or_else(|| {
                self.names.push(name.trim().into());
                self.names.len() - 1
            });
        self.places.insert(name.into(), place);
        Ok(place)
    }
}

impl<R: BufRead> Records for JsonLines<R> {
    fn next(&mut self, record: &mut Record) -> Result<bool> {
        loop {
            let mut bytes = std::mem::take(&mut self.bytes);
            bytes.clear();
            self.line += 1;
            if self
                .input
                .by_ref()
                .take(MAX_RECORD_BYTES as u64 + 1)
                .read_until(b'\n', &mut bytes)?
                == 0
            {
                return Ok(false);
            }
            if bytes.len() > MAX_RECORD_BYTES {
                return Err(Error::at(
                    self.line,
                    format!("it is over the limit of {MAX_RECORD_BYTES} bytes"),
                ));
            }
            if self.line > self.skipped_lines && !bytes.trim_ascii().is_empty() {
                let text = self.charset.decode(bytes.trim_ascii(), self.line)?;
                self.parse(&text, record)?;
                self.bytes = bytes;
                return Ok(true);
            }
        }
    }

    fn is_legacy(&self) -> bool {
        self.charset == Charset::Windows1252
    }

    fn keys(&self) -> &[String] {
        &self.names
    }
}
