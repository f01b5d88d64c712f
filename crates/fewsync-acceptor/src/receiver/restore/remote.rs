//! A receiver that listens, read as if it were an archive.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use crate::net::{COPY_DATA, Client};
use crate::receiver::backup::FILE_PREFIX;
use crate::receiver::directory::{Availability, Catalog, WalFiles, decode_catalog};
use crate::receiver::serve::{
    AVAILABILITY_COMMAND, CATALOG_COMMAND, LIST_BACKUPS_COMMAND, SEND_BACKUP_COMMAND, SEND_COMMAND,
};
use crate::store::FileName;
use crate::wal::Tli;
use crate::{Archive, ArchivedFile, ConnectOptions, Error, Result};

const UNKNOWN_COMMAND: &str = "42601";
const NO_SUCH_FILE: &str = "58P01";

#[derive(Clone, Debug)]
pub(super) struct RemoteReceiver(pub(super) ConnectOptions);

impl RemoteReceiver {
    pub(super) fn connect(&self) -> Result<Client> {
        let mut client = self.0.resolve()?.connect(None)?;
        client.wire.timeout = Duration::from_secs(60);
        Ok(client)
    }

    pub(super) fn availability(client: &mut Client, name: &str) -> Result<Availability> {
        Availability::of_row(&client.row(&format!("{AVAILABILITY_COMMAND} {name}"))?)
    }

    /// `None` from a receiver of the first release.
    pub(super) fn catalog(&self, client: &mut Client) -> Result<Option<Catalog>> {
        match client.row(CATALOG_COMMAND) {
            Err(error) if error.has_code(UNKNOWN_COMMAND) => Ok(None),
            row => decode_catalog(self, row?.bytes(0).unwrap_or_default()).map(Some),
        }
    }

    pub(super) fn open(&self) -> Result<WalFiles> {
        let mut client = self.connect()?;
        let catalog = self.catalog(&mut client)?;
        client.say_goodbye();
        let catalog = catalog.ok_or_else(|| Error::Protocol(TOO_OLD.into()))?;
        Ok(WalFiles::of_archive(&(Arc::new(self.clone()) as _), catalog))
    }

    fn download(&self, name: &str) -> Result<Option<Download>> {
        if name.starts_with(FILE_PREFIX) {
            return match Download::start(self.connect()?, &format!("{SEND_BACKUP_COMMAND} {name}"))
            {
                Err(error) if error.has_code(NO_SUCH_FILE) => Ok(None),
                started => started.map(Some),
            };
        }
        // It sends each segment under its plain name, however that is stored.
        let is_plain =
            FileName::parse(name).is_some_and(|form| form.packing.is_none() && !form.is_partial);
        if !is_plain && Tli::of_history(name).is_none() {
            return Ok(None);
        }
        let mut client = self.connect()?;
        if Self::availability(&mut client, name)?.held == 0 {
            client.say_goodbye();
            return Ok(None);
        }
        Download::of_wal(client, name).map(Some)
    }
}

pub(super) const TOO_OLD: &str = "this receiver is of a release that serves only single WAL files";

impl fmt::Display for RemoteReceiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.resolve().map_or("a receiver".into(), |dialer| dialer.to_string()))
    }
}

impl Archive for RemoteReceiver {
    fn get(&self, name: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        Ok(self.download(name).map_err(io::Error::other)?.map(|download| Box::new(download) as _))
    }

    /// Only the files of backups, and without their sizes.
    fn list(&self) -> io::Result<Vec<ArchivedFile>> {
        let download =
            self.connect().and_then(|client| Download::start(client, LIST_BACKUPS_COMMAND));
        let names = io::read_to_string(download.map_err(io::Error::other)?)?;
        Ok(names.lines().map(|name| ArchivedFile::new(name, 0)).collect())
    }

    fn put(&self, _: &str, _: &mut dyn Read) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

/// The bytes of a copy. It ends only once the receiver has said that all went well.
pub(super) struct Download {
    client: Option<Client>,
    piece: io::Cursor<Vec<u8>>,
}

impl Download {
    pub(super) fn of_wal(client: Client, name: &str) -> Result<Self> {
        Self::start(client, &format!("{SEND_COMMAND} {name}"))
    }

    fn start(mut client: Client, command: &str) -> Result<Self> {
        match client.run(command)? {
            None => Ok(Self { client: Some(client), piece: io::Cursor::default() }),
            Some(_) => Err(Client::unexpected(b'Z', &[])),
        }
    }

    fn fill(&mut self) -> Result<()> {
        while let Some(client) = &mut self.client
            && self.piece.position() == self.piece.get_ref().len() as u64
        {
            match client.wire.expect(client.wire.timeout)? {
                (COPY_DATA, bytes) => {
                    self.piece.set_position(0);
                    bytes.clone_into(self.piece.get_mut());
                }
                (b'c', _) => {
                    client.read_result()?;
                    if let Some(client) = self.client.take() {
                        client.say_goodbye();
                    }
                }
                (tag, body) => return Err(Client::unexpected(tag, body)),
            }
        }
        Ok(())
    }
}

impl Read for Download {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.fill().map_err(io::Error::other)?;
        self.piece.read(buf)
    }
}
