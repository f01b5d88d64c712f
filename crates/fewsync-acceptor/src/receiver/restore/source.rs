//! The places that WAL can be restored from.

use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;

use fewsync_disk::Volume;

use super::answers::Answer;
use super::remote::{Download, RemoteReceiver};
use crate::error::unwrap_io;
use crate::net::Client;
use crate::receiver::directory::{Catalog, WalFiles};
use crate::receiver::other_archive::{Fetched, OtherArchive};
use crate::store::copy::{Sink, copy_segment};
use crate::{Archive, ConnectOptions, Error, Lsn, Result};

#[derive(Clone, Debug)]
pub(super) enum Source {
    Directory(PathBuf),
    Receiver(RemoteReceiver),
    Archive(Arc<dyn Archive>),
    /// It is asked last, and only for what the others lack.
    Other(OtherArchive),
}

/// A source that has answered.
pub(super) enum Opened {
    Files(Box<WalFiles>),
    Client(Box<Client>),
    /// With how many of its bytes are WAL.
    Fetched(Fetched, u64),
}

pub(super) fn check_same_history(
    one: (&Source, &Catalog),
    other: (&Source, &Catalog),
) -> Result<()> {
    let difference = if one.1.cluster != other.1.cluster {
        "the WAL of different clusters"
    } else if !one.1.lineage.agrees_with(&other.1.lineage) {
        "different histories of this cluster"
    } else {
        return Ok(());
    };
    Err(Error::Refused(format!("{} and {} hold {difference}", one.0, other.0)))
}

impl Source {
    pub(super) fn of_receiver(options: ConnectOptions) -> Self {
        Self::Receiver(RemoteReceiver(options))
    }

    /// Whether it took part in the commits.
    pub(super) fn is_receiver(&self) -> bool {
        matches!(self, Self::Directory(_) | Self::Receiver(_))
    }

    pub(super) fn has_several_hosts(&self) -> bool {
        matches!(self, Self::Receiver(remote) if remote.0.resolve().is_ok_and(|to| to.hosts() > 1))
    }

    /// An error, with this source's name if it lacks one.
    pub(super) fn describe(&self, error: &Error) -> String {
        if matches!(error, Error::Store(_) | Error::Network(_)) {
            error.to_string()
        } else {
            format!("{self}: {error}")
        }
    }

    pub(super) fn open(&self) -> Result<WalFiles> {
        self.open_for(None)
    }

    fn open_for(&self, wanted: Option<&str>) -> Result<WalFiles> {
        match self {
            Self::Directory(dir) => WalFiles::of_directory(&Volume::default(), dir, wanted),
            Self::Archive(archive) => WalFiles::open_archive(archive),
            Self::Receiver(remote) => remote.open(),
            Self::Other(other) => Err(Error::Settings(format!("{other} has no catalog"))),
        }
    }

    pub(super) fn ask(&self, name: &str, until: Option<Lsn>) -> Result<Answer> {
        let (availability, catalog, opened) = if let (Self::Receiver(remote), None) = (self, until)
        {
            let mut client = remote.connect()?;
            let availability = RemoteReceiver::availability(&mut client, name)?;
            (availability, remote.catalog(&mut client)?, Opened::Client(client.into()))
        } else {
            let mut files = self.open_for(Some(name))?;
            files.clip(until.unwrap_or(Lsn::MAX));
            let mut availability = files.availability(name)?;
            if let (Some(end), Some((_, segment))) =
                (until, files.catalog.layout().parse_name(name))
            {
                availability.known = availability.known.min(end - segment);
            }
            (availability, Some(files.catalog.clone()), Opened::Files(files.into()))
        };
        Ok(Answer { source: self.clone(), availability, opened, catalog })
    }
}

/// Two that display alike are the same.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory(dir) => dir.canonicalize().as_ref().unwrap_or(dir).display().fmt(f),
            Self::Receiver(remote) => remote.fmt(f),
            Self::Archive(archive) => fmt::Display::fmt(archive, f),
            Self::Other(other) => other.fmt(f),
        }
    }
}

impl Opened {
    pub(super) fn send(self, name: &str, sink: Sink<'_>) -> Result<()> {
        match self {
            Self::Files(files) => files.send(name, sink),
            Self::Fetched(fetched, held) => match fetched.folder.layout.parse_name(name) {
                Some((_, segment)) => {
                    copy_segment(fetched.scanner(segment), segment..segment + held, segment, sink)
                }
                None => {
                    sink(&fetched.folder.read_history(fetched.folder.timeline)?.unwrap_or_default())
                }
            },
            Self::Client(client) => {
                let (mut download, mut buf) =
                    (Download::of_wal(*client, name)?, vec![0; 128 << 10]);
                let broken = |cause| unwrap_io(cause, |cause| Error::Network(cause.to_string()));
                while let count @ 1.. = download.read(&mut buf).map_err(broken)? {
                    sink(&buf[..count])?;
                }
                Ok(())
            }
        }
    }
}
