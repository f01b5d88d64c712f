//! Column names: when two are the same, and what a repeated one becomes.

use std::collections::{HashMap, HashSet};

use crate::error::shown;
use crate::record::Record;
use crate::{Error, Result};

/// Names that differ only in case or padding are the same name.
pub(crate) fn fold(name: &str) -> String {
    name.trim().to_lowercase()
}

/// The name of a column that the input leaves unnamed.
pub(crate) fn unnamed(place: usize) -> String {
    format!("column_{}", place + 1)
}

/// Gives a repeated name the first free suffix of `_2`, `_3` and so on.
#[derive(Default)]
pub(crate) struct Numbering {
    taken: HashSet<String>,
    /// The last suffix of each name, so that many repeats do not each count from 2.
    suffixes: HashMap<String, usize>,
}

impl Numbering {
    /// Says whether the name was free.
    pub(crate) fn take(&mut self, name: &str) -> bool {
        self.taken.insert(name.into())
    }

    pub(crate) fn take_numbered(&mut self, name: &str) -> String {
        let suffix = self.suffixes.entry(name.into()).or_insert(1);
        loop {
            *suffix += 1;
            let numbered = format!("{name}_{suffix}");
            if self.taken.insert(numbered.clone()) {
                return numbered;
            }
        }
    }
}

/// The names of the first `width` columns.
pub(crate) fn from_header(
    header: &Record,
    width: usize,
    allow_repeats: bool,
) -> Result<Vec<String>> {
    let name = |place: usize| match header.cells.get(place).map(|cell| cell.text.trim()) {
        None | Some("") => unnamed(place),
        Some(given) => given.to_owned(),
    };
    let mut names: Vec<String> = (0..width).map(name).collect();
    if allow_repeats {
        // Names that the header gives are taken first, so that no suffix displaces one.
        let mut numbering = Numbering::default();
        let repeats: Vec<_> = names.iter_mut().filter(|name| !numbering.take(name)).collect();
        for name in repeats {
            *name = numbering.take_numbered(name);
        }
        return Ok(names);
    }
    let mut places = HashMap::new();
    for (place, name) in names.iter().enumerate() {
        if let Some(first) = places.insert(fold(name), place) {
            let other_case =
                if names[first] == *name { String::new() } else { format!(" or {}", shown(name)) };
            let message = format!(
                "columns {} and {} are both named {}{other_case}; --allow-repeated-names loads both, or if this line is data, use --no-header",
                first + 1,
                place + 1,
                shown(&names[first])
            );
            return Err(Error::at(header.line, message));
        }
    }
    Ok(names)
}
