//! One JSON object on each line.

use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, Read};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::charset::Charset;
use crate::error::shown;
use crate::names::{Numbering, fold};
use crate::record::{Cell, Form, Record, Records};
use crate::{Error, MAX_RECORD_BYTES, ReadOptions, Result};

pub(crate) struct JsonLines<R> {
    input: R,
    charset: Charset,
    skipped_lines: u64,
    line: u64,
    bytes: Vec<u8>,
    /// Every key so far, in the order of first appearance. A key's place is its cell's.
    names: Vec<String>,
    /// By each key as it is written.
    places: HashMap<String, usize>,
    /// By each key whatever its case and padding.
    folded_places: HashMap<String, usize>,
    /// `Some` if keys that differ only in case or padding are kept apart.
    numbering: Option<Numbering>,
    notices: Vec<String>,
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
    pub(crate) fn new(input: R, charset: Charset, options: &ReadOptions) -> Self {
        Self {
            input,
            charset,
            skipped_lines: options.skip_lines.unwrap_or(0),
            line: 0,
            bytes: Vec::new(),
            names: Vec::new(),
            places: HashMap::new(),
            folded_places: HashMap::new(),
            numbering: options.allow_repeated_names.then(Numbering::default),
            notices: Vec::new(),
        }
    }

    fn parse(&mut self, text: &str, record: &mut Record) -> Result<()> {
        let line = self.line;
        let malformed = |error| Error::at(line, explain(&error, text));
        let mut seen: Vec<Option<String>> = vec![None; self.names.len()];
        record.line = line;
        record.cells.iter_mut().for_each(|cell| cell.set(Form::Absent, ""));
        for (name, value) in serde_json::from_str::<Members<'_>>(text).map_err(malformed)?.0 {
            let notices = self.notices.len();
            let place = self.place_of(&name)?;
            seen.resize(self.names.len(), None);
            record.cells.resize_with(self.names.len(), Cell::default);
            if let Some(first) = &seen[place] {
                self.notices.truncate(notices);
                return Err(Error::at(line, repeated(first, &name)));
            }
            seen[place] = Some(name);
            let (cell, raw) = (&mut record.cells[place], value.get());
            match raw.as_bytes()[0] {
                b'n' => cell.set(Form::Null, ""),
                b'"' => {
                    cell.set(Form::String, &serde_json::from_str::<String>(raw).map_err(malformed)?)
                }
                b'[' | b'{' => cell.set(Form::Nested, raw),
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
        let (new, trimmed) = (self.names.len(), name.trim());
        let place = match &mut self.numbering {
            Some(numbering) => {
                let is_free = numbering.take(trimmed);
                self.names.push(if is_free {
                    trimmed.into()
                } else {
                    numbering.take_numbered(trimmed)
                });
                new
            }
            None => *self.folded_places.entry(fold(name)).or_insert(new),
        };
        if place == self.names.len() {
            self.names.push(trimmed.into());
        } else if place < new {
            self.notices.push(format!(
                "the key {} on line {} is taken to be {}; for two columns, load into a new table with --allow-repeated-names",
                shown(name),
                self.line,
                shown(&self.names[place])
            ));
        }
        self.places.insert(name.into(), place);
        Ok(place)
    }
}

fn repeated(first: &str, second: &str) -> String {
    if first == second {
        return format!("the key {} is there twice; remove or rename one", shown(first));
    }
    format!(
        "the keys {} and {} differ only in case or padding; --allow-repeated-names loads both",
        shown(first),
        shown(second)
    )
}

fn explain(error: &serde_json::Error, text: &str) -> String {
    // Python writes these, though JSON has no such numbers.
    let rest = text.get(error.column().saturating_sub(1)..).unwrap_or("");
    if let Some(word) = ["NaN", "Infinity"].into_iter().find(|word| rest.starts_with(word)) {
        return format!(
            "{word} is not JSON, in {}; write null, or put it in quotes and make its column a float with --types",
            shown(text)
        );
    }
    let cause = error.to_string().replace(" line 1 ", " ");
    format!(
        "{cause}, in {}; JSON Lines has one whole object on each line, and nothing else",
        shown(text)
    )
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
                let text = self.charset.check(bytes.trim_ascii(), self.line)?;
                self.parse(text, record)?;
                self.bytes = bytes;
                return Ok(true);
            }
        }
    }

    fn notices(&self) -> Vec<String> {
        self.notices.clone()
    }

    fn keys(&self) -> &[String] {
        &self.names
    }
}
