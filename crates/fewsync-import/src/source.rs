use std::fmt;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use crate::charset::{Charset, Encoding};
use crate::delimited::Delimited;
use crate::head::Head;
use crate::infer::Guess;
use crate::json_lines::JsonLines;
use crate::record::{Cell, Record, Records};
use crate::text::DecimalMark;
use crate::{Error, Result, encoding, layout, names};

/// Overrides what is otherwise detected.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The file's name, whose extension is a hint.
    pub name: Option<PathBuf>,
    /// The separator of a delimited file.
    pub separator: Option<u8>,
    /// The lines above the header. `Some(0)` says that the header comes first.
    pub skip_lines: Option<u64>,
    /// The first record is data, and the columns are `column_1` and so on.
    pub no_header: bool,
    /// Each row begins with a field that the header leaves out, as R writes. It is `column_1`.
    pub row_names: bool,
    /// Quotes in a delimited file are text, and enclose no fields.
    pub no_quotes: bool,
    /// Names that differ only in case are different columns, and repeats of a name get the
    /// suffixes `_2`, `_3` and so on.
    pub allow_repeated_names: bool,
    /// The encoding of an input that has no byte-order mark.
    pub encoding: Option<Encoding>,
    /// Texts that mean null, in any column.
    pub nulls: Vec<String>,
    /// How numbers are written. With `None` they have a point, and no marks of thousands.
    pub decimal_mark: Option<DecimalMark>,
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
    /// Whether the columns were learned from the whole input.
    pub(crate) is_fully_examined: bool,
    /// The fields of a delimited file, with those at the end that are blank so far.
    pub(crate) fields: usize,
    pub(crate) notices: Vec<String>,
    pub(crate) charset: Charset,
    pub(crate) options: ReadOptions,
}

impl Source {
    /// Examines the first 4 MiB of `input`.
    pub fn new(input: impl Read + Send + 'static, options: &ReadOptions) -> Result<Self> {
        let head = match options.live {
            true => Head::read_live(Box::new(input), has_a_row)?,
            false => Head::read(Box::new(input))?,
        };
        let mut notices = Vec::new();
        let (head, charset) = encoding::decode(head, options, &mut notices)?;
        let mut text = head.bytes.iter().copied().filter(|byte| !byte.is_ascii_whitespace());
        let is_json = match (text.next(), text.next()) {
            (None, _) if head.rest.is_none() => return Err(Error::Invalid("it is empty".into())),
            (Some(b'['), Some(b'{' | b']')) => return Err(Error::Invalid(
                "it is one JSON array; JSON Lines has one object on each line, as `jq -c '.[]'` writes them".into(),
            )),
            _ if options.separator.is_some() => false,
            (Some(b'{'), Some(b'"' | b'}')) => true,
            _ => options.extension_is(&["jsonl", "ndjson", "json"]),
        };
        if is_json {
            Self::json_lines(head, charset, options.clone(), notices)
        } else {
            Self::delimited(head, charset, options.clone(), notices)
        }
    }

    fn json_lines(
        mut head: Head,
        charset: Charset,
        options: ReadOptions,
        notices: Vec<String>,
    ) -> Result<Self> {
        head.finish_first_line(options.skip_lines.unwrap_or(0))?;
        let mut sample = JsonLines::new(whole_lines(&head), charset.clone(), &options);
        let (mut guesses, failure) = guess(&mut sample, &options);
        if sample.keys().is_empty() {
            return Err(failure.unwrap_or_else(|| {
                Error::Invalid("it has no object with a key in its first 4 MiB".into())
            }));
        }
        guesses.resize_with(sample.keys().len(), Guess::default);
        let columns = sample.keys().iter().cloned().zip(guesses).collect();
        let is_fully_examined = head.rest.is_none() && failure.is_none();
        let input = BufReader::new(head.into_input());
        let records = Box::new(JsonLines::new(input, charset.clone(), &options));
        Ok(Self {
            records,
            columns,
            is_json: true,
            is_fully_examined,
            fields: 0,
            notices,
            charset,
            options,
        })
    }

    fn delimited(
        head: Head,
        charset: Charset,
        options: ReadOptions,
        mut notices: Vec<String>,
    ) -> Result<Self> {
        let dialect = layout::detect(whole_lines(&head), &options, &mut notices)?;
        let mut sample = Delimited::new(whole_lines(&head), dialect, Some(charset.clone()));
        let mut header = Record::default();
        if !options.no_header && !sample.next(&mut header)? {
            return Err(Error::Invalid("it has no header".into()));
        }
        if options.row_names && !options.no_header {
            header.cells.insert(0, Cell::default());
        }
        let (mut guesses, failure) = guess(&mut sample, &options);
        let is_fully_examined = head.rest.is_none() && failure.is_none();
        if options.no_header && guesses.is_empty() {
            return Err(failure.unwrap_or_else(|| Error::Invalid("it has no rows".into())));
        }
        let fields = if options.no_header { guesses.len() } else { header.cells.len() };
        // A separator at the end of each line makes no column, and cells past the header's are errors.
        while guesses.pop_if(|guess| guess.is_empty()).is_some() {}
        let width = header.used().max(guesses.len().min(fields));
        let limit = fewsync::limits::MAX_COLUMNS;
        if width > limit {
            return Err(Error::Invalid(format!("it has more than the limit of {limit} columns")));
        }
        guesses.resize_with(width, Guess::default);
        let names = names::from_header(&header, width, options.allow_repeated_names)?;
        let columns = names.into_iter().zip(guesses).collect();
        let mut records =
            Box::new(Delimited::new(head.into_input(), dialect, Some(charset.clone())));
        if !options.no_header {
            records.next(&mut header)?;
        }
        Ok(Self {
            records,
            columns,
            is_json: false,
            is_fully_examined,
            fields,
            notices,
            charset,
            options,
        })
    }

    /// If `name` is that of a field at the end that is blank so far, makes columns up to it.
    pub(crate) fn widen_to(&mut self, name: &str) {
        let spare = self.columns.len()..self.fields.min(fewsync::limits::MAX_COLUMNS);
        let name = names::fold(name);
        if let Some(last) = spare.clone().find(|place| names::unnamed(*place) == name) {
            let column = |place| (names::unnamed(place), Guess::default());
            self.columns.extend((spare.start..=last).map(column));
        }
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
fn guess(sample: &mut dyn Records, options: &ReadOptions) -> (Vec<Guess>, Option<Error>) {
    let (mut guesses, mut record) = (Vec::new(), Record::default());
    loop {
        match sample.next(&mut record) {
            Ok(true) => {
                record.mark_nulls(&options.nulls);
                guesses.resize_with(
                    guesses.len().max(record.cells.len()).min(fewsync::limits::MAX_COLUMNS + 1),
                    Guess::default,
                );
                for (guess, cell) in guesses.iter_mut().zip(&record.cells) {
                    guess.observe(cell, record.line, options.decimal_mark);
                }
            }
            ended => return (guesses, ended.err()),
        }
    }
}
