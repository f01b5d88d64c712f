/// The result of a benchmark or of one of its calls.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a benchmark stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The settings or the machine do not allow a run.
    #[error("{0}")]
    Setup(String),
    /// The engine reported a failure.
    #[error("{0}")]
    Engine(Box<dyn std::error::Error + Send + Sync>),
    /// The engine gave a wrong answer.
    #[error("wrong answer: {0}")]
    Wrong(String),
    /// The observer asked to stop.
    #[error("interrupted")]
    Interrupted,
}

impl From<fewsync::Error> for Error {
    fn from(error: fewsync::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl From<fewsync_disk::Error> for Error {
    fn from(error: fewsync_disk::Error) -> Self {
        Self::Engine(error.into())
    }
}

impl From<fewsync_acceptor::Error> for Error {
    fn from(error: fewsync_acceptor::Error) -> Self {
        Self::Engine(error.into())
    }
}
