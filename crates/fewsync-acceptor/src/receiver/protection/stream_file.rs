//! The file in which a running receiver tells `check` of its stream. It counts only while it is locked.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::error::io_error;
use crate::receiver::directory::SharedDir;
use crate::store::Place;
use crate::{FORMAT_VERSION, Result};

const NAME: &str = "fewsync.stream";
const MAX_BYTES: u64 = 64 << 10;

/// The stream that a receiver has open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamInfo {
    /// The server that it comes from.
    pub host: String,
    /// The receiver's name, as the server has it.
    pub application_name: String,
    /// The id of the server's process that sends the WAL.
    pub sender_pid: u32,
    /// Whether that server is a standby.
    pub is_from_standby: bool,
    /// Whether the receiver reports its WAL as applied too.
    pub reports_apply: bool,
}

#[derive(Serialize, Deserialize)]
struct Content<Stream> {
    format: u32,
    stream: Option<Stream>,
}

/// Dropping it removes the file. Nothing in it is synced, since it means nothing after a crash.
#[derive(Debug)]
pub struct StreamFile {
    place: Place,
    file: Option<File>,
}

impl StreamFile {
    /// Makes no file until there is a stream.
    pub fn new(dir: &SharedDir) -> Self {
        Self { place: dir.place.clone(), file: None }
    }

    /// Records the stream, or that there is none now.
    pub fn write(&mut self, stream: Option<&StreamInfo>) -> Result<()> {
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
        let content = Content { format: FORMAT_VERSION, stream };
        let json = serde_json::to_vec(&content).expect("it has only plain values");
        file.set_len(0).and_then(|()| file.write_all_at(&json, 0)).map_err(io_error("write", &path))
    }

    /// `None` unless a receiver is streaming into `dir`.
    pub fn read(dir: &Path) -> Result<Option<StreamInfo>> {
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
        let mut json = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut json).map_err(io_error("read", &path))?;
        let malformed = |cause: serde_json::Error| io_error("read", &path)(cause.into());
        // A newer version may describe its stream with other fields.
        let Content::<IgnoredAny> { format, .. } =
            serde_json::from_slice(&json).map_err(malformed)?;
        if format > FORMAT_VERSION {
            return Err(
                fewsync_disk::Error::unsupported_version(&path, format, FORMAT_VERSION).into()
            );
        }
        Ok(serde_json::from_slice::<Content<StreamInfo>>(&json).map_err(malformed)?.stream)
    }
}

impl Drop for StreamFile {
    fn drop(&mut self) {
        if self.file.is_some() {
            self.place.volume.discard(&self.place.dir.join(NAME));
        }
    }
}
