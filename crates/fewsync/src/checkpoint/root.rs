//! The record in the root file. Replacing it is what makes a checkpoint take effect.

use std::path::Path;

use fewsync_disk::codec::{Decoder, put_varint};
use fewsync_disk::{Error, ErrorKind, Result, SlotFormat};
use fewsync_log::Position;

pub(crate) const ROOT_FORMAT: SlotFormat = SlotFormat::new(*b"fewsroot", crate::FORMAT_VERSION);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Root {
    pub(crate) database_id: u64,
    /// False until the other files exist durably. Nothing has been committed before that.
    pub(crate) created: bool,
    /// The leaves hold every commit before this, and none after.
    pub(crate) log_start: Position,
    /// The encoded reference to the directory. Empty before the first checkpoint.
    pub(crate) directory: Vec<u8>,
}

impl Root {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        // The names of the features that a reader must know. This version uses none.
        put_varint(&mut out, 0);
        out.extend(self.database_id.to_le_bytes());
        out.push(self.created.into());
        out.extend(self.log_start.get().to_le_bytes());
        out.extend(&self.directory);
        out
    }

    pub(crate) fn decode(path: &Path, record: &[u8]) -> Result<Self> {
        let malformed = || Error::damaged(path, 0, "the record is malformed");
        let mut fields = Decoder::new(record);
        if let Some(name) = fields.list(Decoder::bytes).ok_or_else(malformed)?.first() {
            let name = String::from_utf8_lossy(name);
            let message =
                format!("uses the feature {name:?}, which this build lacks; upgrade fewsync");
            return Err(Error::new(ErrorKind::Unsupported, path, message));
        }
        let mut parse = || {
            Some(Self {
                database_id: fields.u64()?,
                created: fields.u8()? != 0,
                log_start: Position::new(fields.u64()?),
                directory: fields.rest().to_vec(),
            })
        };
        parse().ok_or_else(malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_feature_is_refused_by_name() {
        let error = Root::decode(Path::new("root"), b"\x01\x09teleports").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("\"teleports\""));
    }
}
