//! The record in the root file. Replacing it is what makes a checkpoint take effect.

use std::path::Path;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};
use fewsync_disk::{Error, ErrorKind, Result, SlotFormat};
use fewsync_log::Position;

pub(crate) const ROOT_FORMAT: SlotFormat = SlotFormat::new(*b"fewsroot", crate::FORMAT_VERSION);

/// The feature of a database that has had a prepared or a spilled transaction. Its log and its
/// catalog may hold what a reader without the feature would misread.
const STAGING_FEATURE: &[u8] = b"staged-transactions";

/// The feature of a database that has had a unique index. A reader without it would take that
/// index's filters to be damaged.
const PREFIX_FILTERS_FEATURE: &[u8] = b"prefix-filters";

/// The feature of a root that points to a chain of patches, whose runs may have shortened bounds.
const PATCHES_FEATURE: &[u8] = b"directory-patches";

/// The feature of a database that has had a table which format version 1 cannot express, or a row patch.
const TABLE_EXTENSIONS_FEATURE: &[u8] = b"table-extensions";

/// A feature that the log can hold, and that a root must therefore name before its first use.
#[derive(Clone, Copy)]
pub(crate) enum Feature {
    Staging,
    TableExtensions,
}

/// Whether a database may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The other files may not exist yet. Nothing has been committed.
    Creating = 0,
    Ready = 1,
    /// It is being filled, by a restore, and is of no use until that ends.
    Draft = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Root {
    pub(crate) database_id: u64,
    /// Shared with the databases that were restored from this one's backups.
    pub(crate) family_id: u64,
    pub(crate) stage: Stage,
    pub(crate) uses_staging: bool,
    pub(crate) uses_prefix_filters: bool,
    pub(crate) uses_patches: bool,
    pub(crate) uses_table_extensions: bool,
    /// The leaves hold every commit before this.
    pub(crate) log_start: Position,
    /// The leaves hold nothing of the commits from here on. It lies beyond `log_start` only while a
    /// checkpoint is part done, and then replaying must get this far.
    pub(crate) log_floor: Position,
    /// How much of the log to keep for the change feed, and where what is kept begins.
    pub(crate) feed_bytes: u64,
    pub(crate) feed_start: Position,
    /// The encoded reference to the directory. Empty before the first checkpoint.
    pub(crate) directory: Vec<u8>,
}

impl Root {
    pub(crate) fn new(database_id: u64, family_id: u64, stage: Stage, start: Position) -> Self {
        Self {
            database_id,
            family_id,
            stage,
            uses_staging: false,
            uses_prefix_filters: false,
            uses_patches: false,
            uses_table_extensions: false,
            log_start: start,
            log_floor: start,
            feed_bytes: 0,
            feed_start: start,
            directory: Vec::new(),
        }
    }

    pub(super) fn flag(&mut self, feature: Feature) -> &mut bool {
        match feature {
            Feature::Staging => &mut self.uses_staging,
            Feature::TableExtensions => &mut self.uses_table_extensions,
        }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        // The names of the features that a reader must know.
        let features = [
            self.uses_staging.then_some(STAGING_FEATURE),
            self.uses_prefix_filters.then_some(PREFIX_FILTERS_FEATURE),
            self.uses_patches.then_some(PATCHES_FEATURE),
            self.uses_table_extensions.then_some(TABLE_EXTENSIONS_FEATURE),
        ];
        put_varint(&mut out, features.iter().flatten().count() as u64);
        features.iter().flatten().for_each(|name| put_bytes(&mut out, name));
        out.push(self.stage as u8);
        let (start, floor, kept) =
            (self.log_start.get(), self.log_floor.get(), self.feed_start.get());
        for number in [self.database_id, self.family_id, start, floor, self.feed_bytes, kept] {
            out.extend(number.to_le_bytes());
        }
        out.extend(&self.directory);
        out
    }

    pub(crate) fn decode(path: &Path, record: &[u8]) -> Result<Self> {
        let malformed = || Error::damaged(path, 0, "the record is malformed");
        let mut fields = Decoder::new(record);
        let features = fields.list(Decoder::bytes).ok_or_else(malformed)?;
        let known =
            [STAGING_FEATURE, PREFIX_FILTERS_FEATURE, PATCHES_FEATURE, TABLE_EXTENSIONS_FEATURE];
        if let Some(name) = features.iter().find(|name| !known.contains(name)) {
            let name = String::from_utf8_lossy(name);
            let message =
                format!("uses the feature {name:?}, which this build lacks; upgrade fewsync");
            return Err(Error::new(ErrorKind::Unsupported, path, message));
        }
        let mut parse = || {
            Some(Self {
                stage: *[Stage::Creating, Stage::Ready, Stage::Draft]
                    .get(usize::from(fields.u8()?))?,
                uses_staging: features.contains(&STAGING_FEATURE),
                uses_prefix_filters: features.contains(&PREFIX_FILTERS_FEATURE),
                uses_patches: features.contains(&PATCHES_FEATURE),
                uses_table_extensions: features.contains(&TABLE_EXTENSIONS_FEATURE),
                database_id: fields.u64()?,
                family_id: fields.u64()?,
                log_start: Position::new(fields.u64()?),
                log_floor: Position::new(fields.u64()?),
                feed_bytes: fields.u64()?,
                feed_start: Position::new(fields.u64()?),
                directory: fields.rest().to_vec(),
            })
        };
        let is_ordered =
            |root: &Self| [root.feed_start, root.log_start, root.log_floor].is_sorted();
        parse().filter(is_ordered).ok_or_else(malformed)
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
