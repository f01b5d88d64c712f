//! The places that WAL can be restored from.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use fewsync_disk::Volume;

use crate::net::{COPY_DATA, Client};
use crate::serve::{OFFER_COMMAND, SEND_COMMAND};
use crate::store::copy::Sink;
use crate::vault::{Library, Offer};
use crate::{Archive, ConnectOptions, Error, Result};

#[derive(Clone, Debug)]
pub(super) enum Source {
    Directory(PathBuf),
    Receiver(ConnectOptions),
    Archive(Arc<dyn Archive>),
}

/// A source that has answered.
pub(super) enum Opened {
    Library(Box<Library>),
    Client(Box<Client>),
}

impl Source {
    /// Whether it took part in the commits.
    pub(super) fn is_receiver(&self) -> bool {
        !matches!(self, Self::Archive(_))
    }

    pub(super) fn has_several_hosts(&self) -> bool {
        matches!(self, Self::Receiver(options) if options.resolve().is_ok_and(|to| to.hosts() > 1))
    }

    /// An error, with this source's name if it lacks one.
    pub(super) fn describe(&self, error: &Error) -> String {
        if matches!(error, Error::Store(_) | Error::Network(_)) {
            error.to_string()
        } else {
            format!("{self}: {error}")
        }
    }

    pub(super) fn ask(&self, name: &str) -> Result<(Offer, Opened)> {
        let library = match self {
            Self::Directory(dir) => Library::of_directory(&Volume::default(), dir, Some(name))?,
            Self::Archive(archive) => Library::open_archive(archive)?,
            Self::Receiver(options) => {
                let mut client = options.resolve()?.connect(None)?;
                client.wire.timeout = std::time::Duration::from_secs(60);
                return Ok((
                    Offer::of_row(&client.row(&format!("{OFFER_COMMAND} {name}"))?)?,
                    Opened::Client(client.into()),
                ));
            }
        };
        Ok((library.offer(name)?, Opened::Library(library.into())))
    }
}

/// Two that display alike are the same.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(dir) => dir.canonicalize().as_ref().unwrap_or(dir).display().fmt(f),
            Self::Receiver(options) => f.write_str(
                &options.resolve().map_or("a receiver".into(), |dialer| dialer.to_string()),
            ),
            Self::Archive(archive) => fmt::Display::fmt(archive, f),
        }
    }
}

impl Opened {
    pub(super) fn send(self, name: &str, sink: Sink<'_>) -> Result<()> {
        let mut client = match self {
            Self::Library(library) => return library.send(name, sink),
            Self::Client(client) => client,
        };
        client
            .run(&format!("{SEND_COMMAND} {name}"))?
            .map_or(Ok(()), |_| Err(Client::unexpected(b'Z', &[])))?;
        loop {
            match client.wire.expect(client.wire.timeout)? {
                (COPY_DATA, bytes) => sink(bytes)?,
                (b'c', _) => break,
                (tag, body) => return Err(Client::unexpected(tag, body)),
            }
        }
        client.read_result().map(|_| client.say_goodbye())
    }
}
