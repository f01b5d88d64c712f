/// The result of reading or loading.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a load stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input is malformed, or does not fit the table. The message has the remedy.
    #[error("line {line}: {message}")]
    #[non_exhaustive]
    Line {
        /// Where the record begins, counting from 1.
        line: u64,
        /// What is wrong with it.
        message: String,
    },
    /// The input as a whole, or the options, cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// The input cannot be read.
    #[error("cannot read: {0}")]
    Read(std::io::Error),
    /// The database failed.
    #[error(transparent)]
    Database(#[from] fewsync::Error),
}

impl Error {
    pub(crate) fn at(line: u64, message: impl Into<String>) -> Self {
        Self::Line { line, message: message.into() }
    }
}

/// Unwraps an error of ours that had to pass through a reader.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Read)
    }
}

/// A user's text for a message: quoted, escaped and cut short.
pub(crate) fn shown(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(60)];
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
