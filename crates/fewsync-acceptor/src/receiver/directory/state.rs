//! What a receiver keeps in its store's two-slot file.

use std::collections::BTreeMap;

use fewsync_disk::codec::{Decoder, put_bytes, put_varint};

use super::catalog::{Catalog, Cluster, DirectoryId, Stretch, put_stretches, take_stretches};
use crate::store::{Control, Place};
use crate::wal::Lineage;
use crate::{Lsn, Result};

#[derive(Clone, Debug)]
pub(crate) struct DirState {
    pub(super) directory: DirectoryId,
    /// The WAL before the store's own: that of earlier timelines, and that before a gap.
    pub(super) closed: Vec<Stretch>,
    pub(super) lineage: Lineage,
    /// As the primary reported it, or empty.
    pub(crate) server_version: String,
    /// Those of the standbys that stream from here.
    pub(crate) slots: BTreeMap<String, Slot>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot {
    /// WAL from here on is kept.
    pub(crate) position: Option<Lsn>,
    /// Such a one is not saved.
    pub(crate) is_temporary: bool,
    pub(crate) is_active: bool,
}

impl DirState {
    pub(super) fn new(directory: DirectoryId, lineage: Lineage) -> Self {
        Self {
            directory,
            closed: Vec::new(),
            lineage,
            server_version: String::new(),
            slots: BTreeMap::new(),
        }
    }

    pub(super) fn catalog(&self, cluster: Cluster, own: std::ops::Range<Lsn>) -> Catalog {
        let stretches =
            self.closed.iter().cloned().chain([Stretch::new(self.lineage.timeline, own)]).collect();
        Catalog { directory: self.directory, cluster, stretches, lineage: self.lineage.clone() }
    }

    /// That of a new store whose WAL begins at `start`.
    pub(super) fn control(&self, cluster: Cluster, start: Lsn) -> Control {
        Control::receiving(
            cluster.layout,
            cluster.system_id,
            self.lineage.timeline,
            start,
            self.encode(),
        )
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let (mut out, lasting) =
            (Vec::new(), || self.slots.iter().filter(|(_, slot)| !slot.is_temporary));
        out.extend(self.directory.0.to_le_bytes());
        put_stretches(&mut out, &self.closed, &self.lineage);
        put_bytes(&mut out, self.server_version.as_bytes());
        put_varint(&mut out, lasting().count() as u64);
        for (name, slot) in lasting() {
            put_bytes(&mut out, name.as_bytes());
            put_varint(&mut out, slot.position.unwrap_or_default().get());
        }
        out
    }

    pub(super) fn decode(place: &Place, annex: &[u8]) -> Result<Self> {
        let text =
            |fields: &mut Decoder<'_>| Some(str::from_utf8(fields.bytes()?).ok()?.to_owned());
        let slot = |fields: &mut Decoder<'_>| {
            let (name, position) =
                (text(fields)?, Some(Lsn::new(fields.varint()?)).filter(|at| *at > Lsn::ZERO));
            Some((name, Slot { position, ..Slot::default() }))
        };
        let decode = |fields: &mut Decoder<'_>| {
            let (directory, (closed, lineage)) =
                (DirectoryId(fields.u64()?), take_stretches(fields)?);
            Some(Self {
                directory,
                closed,
                lineage,
                server_version: text(fields)?,
                slots: fields.list(slot)?.into_iter().collect(),
            })
        };
        Ok(decode(&mut Decoder::new(annex)).ok_or_else(|| Control::malformed(place))?)
    }
}
