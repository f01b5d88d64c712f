use std::io;

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// How a command ends early. Each kind has its exit code.
#[derive(Debug)]
pub enum Failure {
    Usage(String),
    /// No one reads the output any more.
    ClosedPipe,
    /// These two are `wal restore`'s.
    NoSuchFile,
    StopRecovery(String),
    Other(String),
}

/// A failure to write to standard output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Other(format!("cannot write the output: {error}")),
        }
    }
}

macro_rules! other_from {
    ($($error:ty),*) => {$(
        impl From<$error> for Failure {
            fn from(error: $error) -> Self {
                Self::Other(error.to_string())
            }
        }
    )*};
}

other_from!(fewsync::Error, fewsync_import::Error, fewsync_bench::Error);

impl From<fewsync_acceptor::Error> for Failure {
    fn from(error: fewsync_acceptor::Error) -> Self {
        // It may quote a peer.
        let message = crate::grid::printable(&error.to_string());
        match error {
            fewsync_acceptor::Error::Settings(_) => Self::Usage(message),
            _ => Self::Other(message),
        }
    }
}
