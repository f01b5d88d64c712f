//! The blocking work. Each entry is one record of the log: its index, and then itself in
//! MessagePack. The vote and the last purged id are in a two-slot file.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use fewsync_disk::sync::{Mutex, RwLock};
use fewsync_disk::{FilePolicy, SlotFile, SlotFormat, SyncSite, Volume};
use fewsync_log::{Error, ErrorKind, Log, LogOptions, Position, Result};
use openraft::{LogId, NodeId, RaftLogId, RaftTypeConfig, Vote};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::entries::{Entries, Plan};

/// Its version is that of the entries too.
const FORMAT: SlotFormat = SlotFormat::new(*b"fewsraft", 1);
const STATE_FILE: &str = "raft.state";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct State<Id: NodeId> {
    pub(crate) vote: Option<Vote<Id>>,
    pub(crate) last_purged: Option<LogId<Id>>,
}

#[derive(Debug)]
pub(crate) struct Store<C: RaftTypeConfig> {
    pub(crate) dir: PathBuf,
    log: Log,
    /// Held across each change, and taken before the others.
    slots: Mutex<SlotFile>,
    /// Keeps entries from being removed under a read.
    removal: RwLock<()>,
    pub(crate) state: Mutex<State<C::NodeId>>,
    pub(crate) entries: Mutex<Entries>,
}

fn encode(dir: &Path, value: &impl Serialize, mut out: Vec<u8>) -> Result<Vec<u8>> {
    rmp_serde::encode::write_named(&mut out, value).map_err(|cause| {
        Error::new(ErrorKind::Invalid, dir, format!("cannot serialize a value: {cause}"))
    })?;
    Ok(out)
}

fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|cause| {
        Error::new(
            ErrorKind::Invalid,
            path,
            format!("what it holds does not fit the application's types: {cause}"),
        )
    })
}

fn split<'a>(dir: &Path, record: &'a [u8]) -> Result<(u64, &'a [u8])> {
    let foreign =
        || Error::new(ErrorKind::Damaged, dir, "the log holds a record that is no Raft entry");
    record
        .split_first_chunk()
        .map(|(index, entry)| (u64::from_le_bytes(*index), entry))
        .ok_or_else(foreign)
}

impl<C: RaftTypeConfig> Store<C> {
    pub(crate) fn open(volume: Volume, dir: &Path) -> Result<Self> {
        let (volume, path) = (volume.create_and_hold(dir)?, dir.join(STATE_FILE));
        // The log is made first, so a state with no log has lost it.
        let has_state = volume.list(dir)?.iter().any(|name| name == STATE_FILE);
        let log = LogOptions::new().volume(volume.clone()).create(!has_state).open(dir);
        let log = log.map_err(Error::missing_is_damage)?;
        let slots = match SlotFile::open(&volume, &path, FORMAT, FilePolicy::DIRECT) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && log.stats().end == Position::START =>
            {
                let fresh = encode(dir, &State::<C::NodeId>::default(), Vec::new())?;
                SlotFile::create(&volume, &path, FORMAT, FilePolicy::DIRECT, &fresh)?
            }
            opened => opened.map_err(Error::missing_is_damage)?,
        };
        // A log that has never held a record could not tell a lost vote from none.
        if log.stats().end == Position::START {
            log.drop_before(log.append([])?.end)?;
        }
        let mut state: State<C::NodeId> = decode(&path, slots.record())?;
        // With a committed vote a leader would carry on in its old term, and serve reads before it
        // knew what is committed. This way it must be elected again.
        state.vote.iter_mut().for_each(|vote| vote.committed = false);
        let (mut entries, mut reader) = (Entries::default(), log.read_from(log.stats().start)?);
        while let Some(record) = reader.next_record()? {
            if !record.bytes.is_empty() {
                entries.push(split(dir, record.bytes)?.0, record.position, record.bytes);
            }
        }
        // A crash may have come between a purge's two steps.
        state.last_purged.iter().for_each(|last| entries.remove(0..=last.index));
        Ok(Self {
            dir: dir.into(),
            log,
            slots: Mutex::new(slots),
            removal: RwLock::new(()),
            state: Mutex::new(state),
            entries: Mutex::new(entries),
        })
    }

    pub(crate) fn encode_entry(&self, entry: &C::Entry) -> Result<Vec<u8>> {
        encode(&self.dir, entry, entry.get_log_id().index.to_le_bytes().into())
    }

    pub(crate) fn decode_entry(&self, record: &[u8]) -> Result<C::Entry> {
        decode(&self.dir, split(&self.dir, record)?.1)
    }

    pub(crate) fn read(&self, range: RangeInclusive<u64>) -> Result<Vec<C::Entry>> {
        let _no_removal = self.removal.read();
        let Plan { stored, cached } = self.entries.lock().plan(range);
        let mut found = Vec::new();
        if let Some((position, count)) = stored {
            let mut reader = self.log.read_from(position)?;
            for _ in 0..count {
                let record = reader.next_record()?.map_or(&[][..], |record| record.bytes);
                found.push(self.decode_entry(record)?);
            }
        }
        for record in cached {
            found.push(self.decode_entry(&record)?);
        }
        Ok(found)
    }

    /// Returns once the entries are durable.
    pub(crate) fn append(&self, records: &[Vec<u8>]) -> Result<()> {
        let _turn = self.slots.lock();
        let indexes = records
            .iter()
            .map(|record| Ok(split(&self.dir, record)?.0))
            .collect::<Result<Vec<_>>>()?;
        let Some(&first) = indexes.first() else { return Ok(()) };
        if !indexes.is_sorted_by(|one, next| one < next) {
            return Err(Error::new(
                ErrorKind::Invalid,
                &self.dir,
                "the entries' indexes do not ascend",
            ));
        }
        self.cut_from(first)?;
        let placed = self.log.append_batch(records)?;
        self.log.sync()?;
        let mut entries = self.entries.lock();
        for ((index, at), record) in indexes.into_iter().zip(placed).zip(records) {
            entries.push(index, at.position, record);
        }
        Ok(())
    }

    pub(crate) fn truncate(&self, index: u64) -> Result<()> {
        let _turn = self.slots.lock();
        self.cut_from(index)
    }

    fn cut_from(&self, index: u64) -> Result<()> {
        let Some(position) = self.entries.lock().first_position(index..) else { return Ok(()) };
        let _no_reads = self.removal.write();
        self.log.cut_from(position)?;
        self.entries.lock().remove(index..=u64::MAX);
        Ok(())
    }

    pub(crate) fn save_vote(&self, vote: Vote<C::NodeId>) -> Result<()> {
        self.update(&mut self.slots.lock(), SyncSite("raft.vote"), |state| state.vote = Some(vote))
    }

    /// The purged id is durable before the entries go, so that the log's start is always known.
    pub(crate) fn purge(&self, last: LogId<C::NodeId>) -> Result<()> {
        let (mut slots, index) = (self.slots.lock(), last.index);
        self.update(&mut slots, SyncSite("raft.purge"), |state| {
            state.last_purged = state.last_purged.take().max(Some(last));
        })?;
        let _no_reads = self.removal.write();
        self.entries.lock().remove(0..=index);
        let kept = self.entries.lock().first_position(..);
        self.log.drop_before(kept.unwrap_or_else(|| self.log.stats().end))
    }

    fn update(
        &self,
        slots: &mut SlotFile,
        site: SyncSite,
        change: impl FnOnce(&mut State<C::NodeId>),
    ) -> Result<()> {
        let mut next = self.state.lock().clone();
        change(&mut next);
        slots.update(&encode(&self.dir, &next, Vec::new())?, site)?;
        *self.state.lock() = next;
        Ok(())
    }
}
