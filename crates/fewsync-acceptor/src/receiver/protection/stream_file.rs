//! The file in which a running receiver tells `check` of its stream. It counts only while it is locked.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::io_error;
use crate::store::Place;
use crate::{FORMAT_VERSION, Result};

const NAME: &str = "fewsync.stream";
const MAX_BYTES: u64 = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StreamInfo {
    pub(crate) host: String,
    /// As the server has it.
    pub(crate) application_name: String,
    /// That of the server's process that sends the WAL.
    pub(crate) sender_pid: u32,
    pub(crate) is_from_standby: bool,
    pub(crate) reports_apply: bool,
}

#[derive(Serialize, Deserialize)]
struct Content {
    format: u32,
    stream: Option<StreamInfo>,
}

/// Dropping it removes the file. Nothing in it is synced, since it means nothing after a crash.
#[derive(Debug)]
pub(crate) struct StreamFile {
    place: Place,
    file: Option<File>,
}

impl StreamFile {
    pub(crate) fn new(place: &Place) -> Self {
        Self { place: place.clone(), file: None }
    }

    pub(crate) fn write(&mut self, stream: Option<&StreamInfo>) -> Result<()> {
        let path = self.place.dir.join(NAME);
        let file = match &self.file {
            Some(file) => file,
            None if stream.is_none() => return Ok(()),
            None => {
                let opened =
                    File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
                let file = opened
                    .and_then(|file| file.lock().map(|()| file))
                    .map_err(io_error("create", &path))?;
                self.place.share(&path)?;
                self.file.insert(file)
            }
        };
        let content = Content { format: FORMAT_VERSION, stream: stream.cloned() };
        let json = serde_json::to_vec(&content).expect("it has only plain values");
        file.set_len(0).and_then(|()| file.write_all_at(&json, 0)).map_err(io_error("write", &path))
    }

    /// `None` unless a receiver is streaming into `dir`.
    pub(super) fn read(dir: &Path) -> Result<Option<StreamInfo>> {
        let path = dir.join(NAME);
        let file = match File::open(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(io_error("open", &path))?,
        };
        match file.try_lock_shared() {
            Ok(()) => return Ok(None),
            Err(TryLockError::WouldBlock) => {}
            Err(TryLockError::Error(cause)) => return Err(io_error("lock", &path)(cause)),
        }
        let content = serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES)));
        match content.map_err(|cause| io_error("read", &path)(cause.into()))? {
            Content { format, .. } if format > FORMAT_VERSION => {
                Err(fewsync_disk::Error::unsupported_version(&path, format, FORMAT_VERSION).into())
            }
            Content { stream, .. } => Ok(stream),
        }
    }
}

impl Drop for StreamFile {
    fn drop(&mut self) {
        if self.file.is_some() {
            self.place.volume.discard(&self.place.dir.join(NAME));
        }
    }
}
