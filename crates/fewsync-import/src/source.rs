use std::fmt;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use crate::delimited::Delimited;
use crate::encoding::{self, Charset};
use crate::error::shown;
use crate::head::Head;
use crate::infer::Guess;
use crate::json_lines::JsonLines;
use crate::plan::fold;
use crate::quoting::Dialect;
use crate::record::{Record, Records};
use crate::{Error, Result, layout};

/// Overrides what is otherwise detected.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The file's name, whose extension is a hint.
    pub name: Option<PathBuf>,
    /// The separator of a delimited file.
    pub separator: Option<u8>,
    /// The lines above the header.
    pub skip_lines: Option<u64>,
    /// The first record is data, and the columns are `column_1` and so on.
    pub no_header: bool,
    /// The input comes as it is produced, so types are guessed at its first pause.
    pub live: bool,
}

impl ReadOptions {
    pub(crate) fn extension_is(&self, any_of: &[&str]) -> bool {
        let extension = self.name.as_deref().and_then(Path::extension);
        extension.is_some_and(|extension| {
            any_of.iter().any(|other| extension.eq_ignore_ascii_case(other))
        })
    }
}

/// An input whose columns are known.
pub struct Source {
    pub(crate) records: Box<dyn Records + Send>,
    pub(crate) columns: Vec<(String, Guess)>,
    pub(crate) is_json: bool,
    pub(crate) notices: Vec<String>,
}

impl Source {
    /// Examines the first 4 MiB of `input`.
    pub fn new(input: impl Read + Send + 'static, options: &ReadOptions) -> Result<Self> {
        let head = match options.live {
            true => Head::read_live(Box::new(input), has_a_row)?,
            false => Head::read(Box::new(input))?,
        };
        let (head, charset) = encoding::normalize(head)?;
        let mut text = head.bytes.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
        match (text.next(), text.next()) {
            (None, _) if head.rest.is_none() => Err(Error::Invalid("it is empty".into())),
            (Some(b'['), Some(b'{' | b']')) => Err(Error::Invalid(
                "it is one JSON array; JSON Lines has one object on each line, as `jq -c '.[]'` writes them".into(),
            )),
            _ if options.separator.is_some() => Self::delimited(head, charset, options),
            (Some(b'{'), Some(b'"' | b'}')) => Self::json_lines(head, charset, options),
            _ if options.extension_is(&["jsonl", "ndjson", "json"]) => Self::json_lines(head, charset, options),
            _ => Self::delimited(head, charset, options),
        }
    }

    fn json_lines(mut head: Head, charset: Charset, options: &ReadOptions) -> Result<Self> {
        let skipped = options.skip_lines.unwrap_or(0);
        head.finish_first_line(skipped)?;
        let mut sample = JsonLines::new(whole_lines(&head), charset, skipped);
        let (mut guesses, failure) = guess(&mut sample);
        if sample.keys().is_empty() {
            return Err(failure.unwrap_or_else(|| {
                Error::Invalid("it has no object with a key in its first 4 MiB".into())
            }));
        }
        guesses.resize_with(sample.keys().len(), Guess::default);
        let columns = sample.keys().iter().cloned().zip(guesses).collect();
        let records = Box::new(JsonLines::new(BufReader::new(head.into_input()), charset, skipped));
        Ok(Self { records, columns, is_json: true, notices: Vec::new() })
    }

    fn delimited(head: Head, charset: Charset, options: &ReadOptions) -> Result<Self> {
        let mut notices = Vec::new();
        let dialect: Dialect = layout::detect(whole_lines(&head), options, &mut notices)?;
        let (mut sample, mut header) =
            (Delimited::new(whole_lines(&head), dialect, charset), Record::default());
        if !options.no_header && !sample.next(&mut header)? {
            return Err(Error::Invalid("it has no header".into()));
        }
        if layout::looks_like_data(&header) {
            notices.push(format!(
                "line {} is taken as the header; if it is data, use --no-header",
                header.line
            ));
        }
        let columns = name_columns(&header, guess(&mut sample).0)?;
        let mut records = Box::new(Delimited::new(head.into_input(), dialect, charset));
        if !options.no_header {
            records.next(&mut header)?;
        }
        Ok(Self { records, columns, is_json: false, notices })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.columns.iter().map(|(name, _)| name)).finish()
    }
}

fn has_a_row(bytes: &[u8]) -> bool {
    let lines = bytes
        .split_inclusive(|byte| *byte == b'\n')
        .filter(|line| line.ends_with(b"\n") && !line.trim_ascii().is_empty());
    lines.count() > usize::from(!bytes.starts_with(b"{"))
}

/// The head without a last line that is cut short, unless that is all there is.
fn whole_lines(head: &Head) -> &[u8] {
    let end =
        head.bytes.iter().rposition(|byte| b"\r\n".contains(byte)).filter(|_| head.rest.is_some());
    &head.bytes[..end.map_or(head.bytes.len(), |end| end + 1)]
}

/// A guess for each cell. An error ends the sample; if it is real, the load meets it again.
fn guess(sample: &mut dyn Records) -> (Vec<Guess>, Option<Error>) {
    let (mut guesses, mut record) = (Vec::new(), Record::default());
    loop {
        match sample.next(&mut record) {
            Ok(true) => {
                guesses.resize_with(
                    guesses.len().max(record.cells.len()).min(fewsync::limits::MAX_COLUMNS + 1),
                    Guess::default,
                );
                guesses
                    .iter_mut()
                    .zip(&record.cells)
                    .for_each(|(guess, cell)| guess.observe(cell, record.line));
            }
            ended => return (guesses, ended.err()),
        }
    }
}

fn name_columns(header: &Record, mut guesses: Vec<Guess>) -> Result<Vec<(String, Guess)>> {
    // A separator at the end of each line makes no column, and cells past the header's are errors.
    while guesses.pop_if(|guess| guess.is_empty()).is_some() {}
    let width = if header.cells.is_empty() {
        guesses.len()
    } else {
        header.used().max(guesses.len().min(header.cells.len()))
    };
    let limit = fewsync::limits::MAX_COLUMNS;
    if width > limit {
        return Err(Error::Invalid(format!("it has more than the limit of {limit} columns")));
    }
    guesses.resize_with(width, Guess::default);
    let mut places = std::collections::HashMap::new();
    let name = |(place, guess): (usize, Guess)| {
        let given =
            header.cells.get(place).map(|cell| cell.text.trim()).filter(|name| !name.is_empty());
        let name = given.map_or_else(|| format!("column_{}", place + 1), String::from);
        match places.insert(fold(&name), place) {
            Some(first) => Err(Error::at(
                header.line,
                format!(
                    "columns {} and {} are both named {}; rename one",
                    first + 1,
                    place + 1,
                    shown(&name)
                ),
            )),
            None => Ok((name, guess)),
        }
    };
    guesses.into_iter().enumerate().map(name).collect()
}
