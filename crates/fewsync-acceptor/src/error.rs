use std::io;
use std::path::Path;

/// The result of a call to this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or written, or is damaged.
    #[error(transparent)]
    Store(#[from] fewsync_disk::Error),
    /// A setting or an argument is wrong, or does not allow it.
    #[error("{0}")]
    Settings(String),
    /// The peer broke a rule of the protocol, or asked for what cannot be done.
    #[error("{0}")]
    Protocol(String),
    /// A password is wrong or lacking.
    #[error("{0}")]
    Authentication(String),
    /// The server asks for a password, and none was given or found.
    #[error("the server asks for a password; give one in the password file, or in PGPASSWORD")]
    NoPassword,
    /// Going on would lose or mix up WAL, and trying again will not help.
    #[error("{0}")]
    Refused(String),
    /// The connection failed or stalled.
    #[error("{0}")]
    Network(String),
    /// The peer closed the connection.
    #[error("the peer closed the connection")]
    Disconnected,
    /// The server at the other end reported an error.
    #[error("the server said: {message}")]
    #[non_exhaustive]
    Remote {
        /// Its SQLSTATE.
        code: String,
        /// Its message.
        message: String,
    },
}

impl Error {
    /// Whether the settings or the credentials are at fault, and not the server's state.
    pub(crate) fn is_login_failure(&self) -> bool {
        matches!(self, Self::Authentication(_) | Self::NoPassword | Self::Settings(_))
            || ["28000", "28P01", "42501"].iter().any(|code| self.has_code(code))
    }

    pub(crate) fn has_code(&self, wanted: &str) -> bool {
        matches!(self, Self::Remote { code, .. } if code == wanted)
    }

    pub(crate) fn sqlstate(&self) -> &str {
        match self {
            Self::Store(error) => match error.kind() {
                fewsync_disk::ErrorKind::Full => "53100",
                fewsync_disk::ErrorKind::Damaged => "XX001",
                fewsync_disk::ErrorKind::Dropped => "58P01",
                _ => "58030",
            },
            Self::Settings(_) => "22023",
            Self::Protocol(_) => "08P01",
            Self::Authentication(_) => "28P01",
            Self::Refused(_) => "55000",
            _ => "08006",
        }
    }
}

/// Fails with an [`Error::Protocol`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::Error::Protocol(format!($($message)+))),
        }
    };
}
pub(crate) use require;

/// A peer's text, made short and safe to show.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}

/// Turns the failure of `action` on `path` into an error.
pub(crate) fn io_error(action: &str, path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| fewsync_disk::Error::io(action, path, cause).into()
}

/// Gives back an error of ours that has passed through a reader, and otherwise asks `describe`.
pub(crate) fn unwrap_io(cause: io::Error, describe: impl FnOnce(io::Error) -> Error) -> Error {
    match cause.downcast::<Error>().map_err(io::Error::downcast::<fewsync_disk::Error>) {
        Ok(error) => error,
        Err(Ok(of_a_file)) => of_a_file.into(),
        Err(Err(cause)) => describe(cause),
    }
}
