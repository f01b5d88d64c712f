//! What a store knows besides its segments, in a two-slot file.

use fewsync_disk::codec::{Decoder, put_bytes};
use fewsync_disk::{Error, Result, SlotFile, SlotFormat, SyncSite};

use super::folder::{Folder, Place};
use crate::Lsn;
use crate::wal::{Boundary, Layout, Tli};

/// The file that marks an acceptor's directory.
pub(crate) const NODE_NAME: &str = "fewsync.acceptor";
pub(crate) const CONTROL_NAME: &str = "fewsync.state";
const FORMAT: SlotFormat = SlotFormat::new(*b"fewswals", crate::FORMAT_VERSION);

/// Who feeds a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// A proposer, which goes on from the last whole record.
    Acceptor,
    /// A PostgreSQL server, which may no longer have the segments that were full.
    Receiver,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Control {
    pub(crate) role: Role,
    pub(crate) layout: Layout,
    pub(crate) timeline: Tli,
    pub(crate) system_id: u64,
    /// Files of this timeline from before this are not the store's.
    pub(crate) floor: Lsn,
    /// No WAL before this is kept.
    pub(crate) start: Lsn,
    /// The WAL is durable at least this far.
    pub(crate) confirmed: Boundary,
    /// The WAL ends at `confirmed`, and what lies beyond may be only partly erased.
    pub(super) is_cutting: bool,
    /// Nothing has been acknowledged, since the WAL may begin with part of a record that cannot be checked.
    pub(crate) is_tentative: bool,
    /// The state of the store's owner, which changes together with the rest.
    pub(crate) annex: Vec<u8>,
}

impl Control {
    /// Of an acceptor's store without WAL.
    pub(crate) fn empty(layout: Layout, annex: Vec<u8>) -> Self {
        Self { role: Role::Acceptor, ..Self::receiving(layout, 0, Tli::FIRST, Lsn::ZERO, annex) }
    }

    /// Of an acceptor's store whose WAL begins at `start`. Opening it makes its first file.
    pub(crate) fn beginning_at(layout: Layout, system_id: u64, start: Lsn, annex: Vec<u8>) -> Self {
        let confirmed = Boundary::first(start);
        Self { system_id, start, confirmed, is_cutting: true, ..Self::empty(layout, annex) }
    }

    /// Of a store whose WAL begins with the segment at `start`.
    pub(crate) fn receiving(
        layout: Layout,
        system_id: u64,
        timeline: Tli,
        start: Lsn,
        annex: Vec<u8>,
    ) -> Self {
        Self {
            role: Role::Receiver,
            layout,
            timeline,
            system_id,
            floor: start,
            start,
            confirmed: Boundary::first(start),
            is_cutting: false,
            is_tentative: false,
            annex,
        }
    }

    pub(crate) fn tentative(self) -> Self {
        Self { is_tentative: true, ..self }
    }

    /// Reads it, and writes nothing.
    pub(crate) fn read(place: &Place) -> Result<Self> {
        let record = SlotFile::read(&place.volume, &place.dir.join(CONTROL_NAME), FORMAT);
        Self::parse(place, &record.map_err(Error::missing_is_damage)?)
    }

    pub(crate) fn malformed(place: &Place) -> Error {
        Error::damaged(&place.dir.join(CONTROL_NAME), 0, "its record is malformed")
    }

    pub(crate) fn folder(&self, place: &Place) -> Folder {
        let system_id = (self.role == Role::Receiver).then_some(self.system_id);
        Folder {
            place: place.clone(),
            archive: None,
            layout: self.layout,
            timeline: self.timeline,
            system_id,
        }
    }

    fn encode(&self) -> Vec<u8> {
        let Layout { magic, page_bytes, segment_bytes } = self.layout;
        let small = [magic.into(), page_bytes as u32, segment_bytes as u32, self.timeline.0];
        let positions =
            [self.floor, self.start, self.confirmed.end, self.confirmed.last.unwrap_or_default()];
        let mut out = small.map(u32::to_le_bytes).concat();
        out.extend(self.system_id.to_le_bytes());
        out.extend(positions.map(|at| at.get().to_le_bytes()).as_flattened());
        out.extend([self.role == Role::Receiver, self.is_cutting, self.is_tentative].map(u8::from));
        put_bytes(&mut out, &self.annex);
        out
    }

    fn decode(fields: &mut Decoder<'_>) -> Option<Self> {
        let magic = fields.u32()?.try_into().ok()?;
        Some(Self {
            layout: Layout::new(magic, fields.u32()?.into(), fields.u32()?.into()).ok()?,
            timeline: Tli(fields.u32()?),
            system_id: fields.u64()?,
            floor: Lsn::new(fields.u64()?),
            start: Lsn::new(fields.u64()?),
            confirmed: Boundary {
                end: Lsn::new(fields.u64()?),
                last: Some(Lsn::new(fields.u64()?)).filter(|last| *last != Lsn::ZERO),
            },
            role: if fields.u8()? == 0 { Role::Acceptor } else { Role::Receiver },
            is_cutting: fields.u8()? != 0,
            is_tentative: fields.u8()? != 0,
            annex: fields.bytes()?.to_vec(),
        })
    }

    fn parse(place: &Place, record: &[u8]) -> Result<Self> {
        Self::decode(&mut Decoder::new(record)).ok_or_else(|| Self::malformed(place))
    }
}

#[derive(Debug)]
pub(super) struct ControlFile {
    slots: SlotFile,
    pub(super) current: Control,
}

impl ControlFile {
    /// One that exists is updated, since without a journal a rename over it is not atomic.
    pub(super) fn create(place: &Place, current: Control) -> Result<Self> {
        if place.volume.list(&place.dir)?.iter().any(|name| name == CONTROL_NAME) {
            let mut file = Self::open(place)?;
            return file.save(current, SyncSite("wal.state")).map(|()| file);
        }
        let path = place.dir.join(CONTROL_NAME);
        let slots =
            SlotFile::create(&place.volume, &path, FORMAT, place.policy, &current.encode())?;
        place.share(&path)?;
        Ok(Self { slots, current })
    }

    pub(super) fn open(place: &Place) -> Result<Self> {
        let slots =
            SlotFile::open(&place.volume, &place.dir.join(CONTROL_NAME), FORMAT, place.policy)
                .map_err(Error::missing_is_damage)?;
        Ok(Self { current: Control::parse(place, slots.record())?, slots })
    }

    /// Does nothing if nothing has changed.
    pub(super) fn save(&mut self, mut next: Control, site: SyncSite) -> Result<()> {
        next.is_tentative &= next.confirmed.last.is_none();
        if next != self.current {
            self.slots.update(&next.encode(), site)?;
            self.current = next;
        }
        Ok(())
    }
}
