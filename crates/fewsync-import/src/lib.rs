//! Streams CSV, TSV and JSON Lines into tables, in bounded memory, and parses values and conditions.
//!
//! A [`Source`] looks at the start of its input to learn the encoding, the format, the header and
//! the columns' types. [`load`] then reads it from the top.
//!
//! ```
//! use fewsync_import::{LoadOptions, ReadOptions, Source, load};
//!
//! # let dir = tempfile::tempdir()?;
//! let db = fewsync::Database::open(dir.path())?;
//! let source = Source::new("city;people\nOslo;717710\n".as_bytes(), &ReadOptions::default())?;
//! let summary = load(&db, "cities", source, &LoadOptions::default(), &mut |_| {})?;
//! assert_eq!(summary.rows, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod advice;
mod charset;
mod condition;
mod delimited;
mod encoding;
mod error;
mod head;
mod header;
mod infer;
mod json_lines;
mod layout;
mod load;
mod names;
mod plan;
mod quoting;
mod record;
mod shape;
mod source;
mod text;

pub use charset::Encoding;
pub use condition::parse_condition;
pub use error::{Error, Result};
pub use load::{Event, LoadOptions, OnDuplicate, Summary, load};
pub use plan::{find_column, find_index_column};
pub use source::{ReadOptions, Source};
pub use text::{DecimalMark, format_value, parse_value};

/// The longest record. It bounds the memory that a quote left open can take.
const MAX_RECORD_BYTES: usize = fewsync::limits::MAX_VALUE_BYTES / 2;
