//! A small record that is replaced atomically with one write and one sync.
//!
//! The file holds two slots, and an update overwrites the older. Each sector carries its own
//! checksum, so a bad sector is rot. Each also carries the generation and the checksum of the whole
//! slot, so good sectors that disagree are a torn write, and the other slot is still whole.

use std::path::{Path, PathBuf};

use crate::codec::Decoder;
use crate::{
    Access, AlignedBuf, Error, ErrorKind, File, FilePolicy, PAGE_BYTES, Result, SECTOR_BYTES,
    SyncSite, Volume, checksum,
};

const MAX_SLOT_BYTES: usize = 2 << 20;
const STAMP_BYTES: usize = 28;
const BODY_END: usize = SECTOR_BYTES - 4;
const BODY_BYTES: usize = BODY_END - STAMP_BYTES;

/// Says what a [`SlotFile`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotFormat {
    magic: [u8; 8],
    version: u32,
}

impl SlotFormat {
    /// Records are written as `version`. A file with other magic or a later version is refused.
    pub const fn new(magic: [u8; 8], version: u32) -> Self {
        Self { magic, version }
    }
}

/// What every sector of a slot repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stamp {
    format: SlotFormat,
    generation: u64,
    len: u32,
    record_checksum: u32,
}

/// A file that holds one record. A record that outgrows its slot gets a new file, in two syncs.
#[derive(Debug)]
pub struct SlotFile {
    volume: Volume,
    policy: FilePolicy,
    file: File,
    format: SlotFormat,
    stamp: Stamp,
    record: Vec<u8>,
    failure: Option<Error>,
}

impl SlotFile {
    /// What the smallest slot holds. It is one page.
    pub const CAPACITY: usize = capacity_of(PAGE_BYTES);

    /// The largest record.
    pub const MAX_RECORD_BYTES: usize = capacity_of(MAX_SLOT_BYTES);

    /// Makes the file, durably, in two syncs. A crash leaves a whole file or none.
    pub fn create(
        volume: &Volume,
        path: &Path,
        format: SlotFormat,
        policy: FilePolicy,
        record: &[u8],
    ) -> Result<Self> {
        let stamp = Stamp::of(path, format, 1, record)?;
        let file = fill_draft(volume, open_draft(volume, path, policy)?, path, stamp, record)?;
        let (volume, record) = (volume.clone(), record.to_vec());
        Ok(Self { volume, policy, file, format, stamp, record, failure: None })
    }

    /// Opens the file for updates. What it reads may be only in the page cache, left by a process
    /// that died or saw a sync fail, so the record and the file's name are made durable first.
    pub fn open(
        volume: &Volume,
        path: &Path,
        format: SlotFormat,
        policy: FilePolicy,
    ) -> Result<Self> {
        let file = volume.open(path, Access::Write, policy)?;
        let (stamp, record) = read_newest(&file, format)?;
        write_slot(&file, slot_bytes_of(&file)?, stamp, &record)?;
        file.sync_inherited(SyncSite("slots.confirm"))?;
        volume.sync_parent(path, SyncSite("slots.name"))?;
        Ok(Self { volume: volume.clone(), policy, file, format, stamp, record, failure: None })
    }

    /// Reads the record, and writes nothing.
    pub fn read(volume: &Volume, path: &Path, format: SlotFormat) -> Result<Vec<u8>> {
        let file = volume.open(path, Access::Read, FilePolicy::BUFFERED)?;
        Ok(read_newest(&file, format)?.1)
    }

    /// The newest record that the good sectors add up to, and whether a whole slot is unreadable,
    /// so that there may have been a newer one.
    #[doc(hidden)]
    pub fn salvage(volume: &Volume, path: &Path, format: SlotFormat) -> Result<(Vec<u8>, bool)> {
        let file = volume.open(path, Access::Read, FilePolicy::BUFFERED);
        let file = file.map_err(Error::missing_is_damage)?;
        let mut bytes = vec![0; file.size().min(2 * MAX_SLOT_BYTES as u64) as usize];
        file.read_remains(&mut bytes)?;
        let offsets = (0..).step_by(SECTOR_BYTES);
        let good = bytes.chunks_exact(SECTOR_BYTES).zip(offsets).filter_map(|(sector, offset)| {
            let stamp = Stamp::decode(sector, offset).filter(|stamp| stamp.format == format)?;
            Some((stamp, &sector[STAMP_BYTES..BODY_END]))
        });
        let good: Vec<_> = good.collect();
        let whole = |(first, (stamp, _)): (usize, &(Stamp, &[u8]))| {
            let bodies = good[first..].iter().flat_map(|(_, body)| *body);
            let record: Vec<_> = bodies.copied().take(stamp.len as usize).collect();
            let is_whole = checksum(stamp.generation, &record) == stamp.record_checksum;
            is_whole.then_some((stamp.generation, record))
        };
        let records: std::collections::BTreeMap<_, _> =
            good.iter().enumerate().filter_map(whole).collect();
        let may_be_old = records.len() < 2;
        let newest = records.into_values().next_back();
        Ok((newest.ok_or_else(|| Error::damaged(path, 0, "neither slot is whole"))?, may_be_old))
    }

    /// The current record.
    pub fn record(&self) -> &[u8] {
        &self.record
    }

    /// Replaces the record durably. After a failure either record may be the one on the device,
    /// so every later update fails too, unless [`has_failed`](Self::has_failed) says otherwise.
    pub fn update(&mut self, record: &[u8], site: SyncSite) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let (path, slot_bytes) = (self.file.path(), slot_bytes_of(&self.file)?);
        let outgrows = record.len() > capacity_of(slot_bytes);
        let generation = if outgrows { 1 } else { self.stamp.generation + 1 };
        let stamp = Stamp::of(path, self.format, generation, record)?;
        let updated = if outgrows {
            let draft = open_draft(&self.volume, path, self.policy)?;
            fill_draft(&self.volume, draft, path, stamp, record).map(|file| self.file = file)
        } else {
            write_slot(&self.file, slot_bytes, stamp, record).and_then(|()| self.file.sync(site))
        };
        updated.inspect_err(|failure| self.failure = Some(failure.clone()))?;
        self.stamp = stamp;
        self.record = record.to_vec();
        Ok(())
    }

    /// Whether an update failed after it began to write. Any other failure changed nothing.
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }
}

fn open_draft(volume: &Volume, path: &Path, policy: FilePolicy) -> Result<File> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(".new");
    volume.open(&PathBuf::from(draft), Access::Create, policy)
}

/// Writes the record to both slots of `draft`, and durably makes that the file `path`.
fn fill_draft(
    volume: &Volume,
    draft: File,
    path: &Path,
    stamp: Stamp,
    record: &[u8],
) -> Result<File> {
    let sectors = record.len().div_ceil(BODY_BYTES);
    let slot_bytes = (sectors * SECTOR_BYTES).next_power_of_two().max(PAGE_BYTES);
    write_slot(&draft, slot_bytes, Stamp::of(path, stamp.format, 0, record)?, record)?;
    write_slot(&draft, slot_bytes, stamp, record)?;
    draft.sync(SyncSite("slots.create"))?;
    volume.rename(draft.path(), path)?;
    volume.sync_parent(path, SyncSite("slots.name"))?;
    Ok(draft.renamed(path))
}

const fn capacity_of(slot_bytes: usize) -> usize {
    slot_bytes / SECTOR_BYTES * BODY_BYTES
}

fn slot_bytes_of(file: &File) -> Result<usize> {
    let size = file.size();
    let is_whole =
        size.is_power_of_two() && (PAGE_BYTES as u64..=MAX_SLOT_BYTES as u64).contains(&(size / 2));
    is_whole.then_some(size as usize / 2).ok_or_else(|| {
        Error::damaged(file.path(), size, "the file does not end with its second slot")
    })
}

impl Stamp {
    fn of(path: &Path, format: SlotFormat, generation: u64, record: &[u8]) -> Result<Self> {
        if record.len() > SlotFile::MAX_RECORD_BYTES {
            let (len, limit) = (record.len(), SlotFile::MAX_RECORD_BYTES);
            let message = format!("a record of {len} bytes is over the limit of {limit}");
            return Err(Error::new(ErrorKind::Limit, path, message));
        }
        let record_checksum = checksum(generation, record);
        Ok(Self { format, generation, len: record.len() as u32, record_checksum })
    }

    fn encode(&self) -> Vec<u8> {
        [
            &self.format.magic[..],
            &self.format.version.to_le_bytes(),
            &self.generation.to_le_bytes(),
            &self.len.to_le_bytes(),
            &self.record_checksum.to_le_bytes(),
        ]
        .concat()
    }

    /// The stamp of a sector whose own checksum is good.
    fn decode(sector: &[u8], offset: u64) -> Option<Self> {
        let (content, stored) = sector.split_at(BODY_END);
        if checksum(offset, content).to_le_bytes() != stored {
            return None;
        }
        let mut fields = Decoder::new(content);
        Some(Self {
            format: SlotFormat { magic: fields.array()?, version: fields.u32()? },
            generation: fields.u64()?,
            len: fields.u32()?,
            record_checksum: fields.u32()?,
        })
    }
}

fn write_slot(file: &File, slot_bytes: usize, stamp: Stamp, record: &[u8]) -> Result<()> {
    let slot_offset = stamp.generation % 2 * slot_bytes as u64;
    let mut slot = AlignedBuf::zeroed(slot_bytes);
    // The spare sectors repeat the record, for a salvage.
    let mut bodies = record.chunks(BODY_BYTES).cycle();
    for (number, sector) in slot.chunks_mut(SECTOR_BYTES).enumerate() {
        let body = bodies.next().unwrap_or_default();
        sector[..STAMP_BYTES].copy_from_slice(&stamp.encode());
        sector[STAMP_BYTES..][..body.len()].copy_from_slice(body);
        let sum = checksum(slot_offset + (number * SECTOR_BYTES) as u64, &sector[..BODY_END]);
        sector[BODY_END..].copy_from_slice(&sum.to_le_bytes());
    }
    file.write(&slot, slot_offset)
}

fn read_newest(file: &File, format: SlotFormat) -> Result<(Stamp, Vec<u8>)> {
    let slot_bytes = slot_bytes_of(file)?;
    let mut bytes = AlignedBuf::zeroed(2 * slot_bytes);
    file.read(&mut bytes, 0)?;
    let first = read_slot(file.path(), format, &bytes[..slot_bytes], 0)?;
    let second = read_slot(file.path(), format, &bytes[slot_bytes..], slot_bytes as u64)?;
    let newest = first.into_iter().chain(second).max_by_key(|(stamp, _)| stamp.generation);
    newest.ok_or_else(|| Error::damaged(file.path(), 0, "neither slot is whole"))
}

/// A slot's record, or `None` if the slot is torn.
fn read_slot(
    path: &Path,
    format: SlotFormat,
    slot: &[u8],
    slot_offset: u64,
) -> Result<Option<(Stamp, Vec<u8>)>> {
    let mut stamps = Vec::new();
    let mut record = Vec::new();
    for (number, sector) in slot.chunks(SECTOR_BYTES).enumerate() {
        let offset = slot_offset + (number * SECTOR_BYTES) as u64;
        let stamp = Stamp::decode(sector, offset)
            .ok_or_else(|| Error::damaged(path, offset, "a sector fails its checksum"))?;
        if stamp.format.magic != format.magic {
            return Err(Error::damaged(path, offset, "it is another kind of file"));
        }
        if stamp.format.version > format.version {
            return Err(Error::unsupported_version(path, stamp.format.version, format.version));
        }
        stamps.push(stamp);
        record.extend_from_slice(&sector[STAMP_BYTES..BODY_END]);
    }
    let stamp = stamps[0];
    if stamps.iter().any(|other| *other != stamp) {
        return Ok(None);
    }
    // Half of a grown file looks like two slots, of which one has the wrong place.
    if stamp.generation % 2 != u64::from(slot_offset > 0) {
        return Err(Error::damaged(
            path,
            slot_offset,
            "the file does not end with its second slot",
        ));
    }
    record.truncate(stamp.len as usize);
    if checksum(stamp.generation, &record) != stamp.record_checksum {
        return Err(Error::damaged(path, slot_offset, "the record fails its checksum"));
    }
    Ok(Some((stamp, record)))
}
