//! Copies a timeline from a peer, for a node that is new or whose missing WAL is gone everywhere.

use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use fewsync_disk::checksum;
use fewsync_disk::codec::Decoder;

use super::admin::{Absence, Refusal, Verdict, clear, remove_directory, unmark};
use super::message::Membership;
use super::{Acceptor, State, Term, Timeline, TimelineId};
use crate::error::{io_error, require, unwrap_io};
use crate::store::{Control, PULLING, Place, Reader, Store};
use crate::wal::Layout;
use crate::{Error, FORMAT_VERSION, Lsn, Result};

const MAGIC: [u8; 8] = *b"fewssnap";
const MAX_STATE_BYTES: u32 = 4 << 20;
const MAX_MARKER_BYTES: u64 = 64 << 10;

/// A timeline as it was at one moment. None of its WAL is removed while this lives.
pub(crate) struct Snapshot {
    state: State,
    wal: Range<Lsn>,
    reader: Reader,
    _pins: (Arc<Timeline>, Arc<()>),
}

impl Snapshot {
    pub(crate) fn of(timeline: Arc<Timeline>) -> Result<Self> {
        let (state, wal, reader, pin) = timeline.pinned()?;
        Ok(Self { state, wal, reader, _pins: (timeline, pin) })
    }

    /// It fails if an election cuts the WAL meanwhile.
    pub(crate) fn send(mut self, sink: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut bytes = self.state.encode();
        let sizes = [FORMAT_VERSION, bytes.len() as u32].map(u32::to_le_bytes);
        let positions = [self.wal.start, self.wal.end].map(|at| at.get().to_le_bytes());
        let head = [&MAGIC, sizes.as_flattened(), positions.as_flattened(), &bytes].concat();
        sink(&head)?;
        sink(&checksum(0, &head).to_le_bytes())?;
        while self.reader.position() < self.wal.end {
            self.reader.read(self.wal.end, &mut bytes)?;
            sink(&bytes)?;
        }
        Ok(())
    }
}

fn read_bytes(input: &mut dyn Read, bytes: &mut [u8]) -> Result<()> {
    input
        .read_exact(bytes)
        .map_err(|cause| Error::Network(format!("the peer's snapshot broke off: {cause}")))
}

fn read_head(input: &mut dyn Read) -> Result<(State, Range<Lsn>)> {
    let mut head = vec![0; 32];
    read_bytes(input, &mut head)?;
    let mut fields = Decoder::new(&head);
    let (magic, version, len) = (fields.array(), fields.u32(), fields.u32().unwrap_or_default());
    require!(
        (magic, version) == (Some(MAGIC), Some(FORMAT_VERSION)) && len <= MAX_STATE_BYTES,
        "the peer's snapshot is not in this release's format; it may be Neon's own safekeeper"
    );
    let wal =
        Lsn::new(fields.u64().unwrap_or_default())..Lsn::new(fields.u64().unwrap_or_default());
    head.resize(32 + len as usize + 4, 0);
    read_bytes(input, &mut head[32..])?;
    let (head, sum) = head.split_at(head.len() - 4);
    let state = State::decode(&head[32..]).filter(|_| checksum(0, head).to_le_bytes() == sum);
    Ok((
        state.ok_or_else(|| Error::Protocol("the peer's snapshot fails its checksum".into()))?,
        wal,
    ))
}

/// A pull removes the copy that was here, so its marker keeps the term that this node has promised.
fn term_of_earlier_pull(place: &Place) -> Result<Option<Term>> {
    let Some(marker) = place.open_reader(PULLING)? else { return Ok(None) };
    let (path, mut bytes) = (place.dir.join(PULLING), Vec::new());
    let read = marker.take(MAX_MARKER_BYTES).read_to_end(&mut bytes);
    read.map_err(|cause| unwrap_io(cause, io_error("read", &path)))?;
    let sound = bytes
        .split_last_chunk()
        .filter(|(content, sum)| checksum(0, content).to_le_bytes() == **sum);
    let mut fields = Decoder::new(sound.map_or(&[], |(content, _)| content));
    match (fields.u32(), fields.u64()) {
        (Some(FORMAT_VERSION), Some(term)) => Ok(Some(Term(term))),
        (Some(newer), _) if newer > FORMAT_VERSION => {
            Err(fewsync_disk::Error::unsupported_version(&path, newer, FORMAT_VERSION).into())
        }
        _ => Err(fewsync_disk::Error::damaged(&path, 0, "it fails its checksum").into()),
    }
}

/// Lets others make and delete the timeline again, when it is dropped.
struct Pulling<'a>(&'a Acceptor, TimelineId);

impl Drop for Pulling<'_> {
    fn drop(&mut self) {
        self.0.absent.lock().remove(&self.1);
    }
}

impl Acceptor {
    /// What a peer reads to pull the timeline.
    pub fn snapshot(&self, id: TimelineId) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let mut sink = |piece: &[u8]| {
            bytes.extend_from_slice(piece);
            Ok(())
        };
        Snapshot::of(self.known_timeline(id, None)?)?.send(&mut sink)?;
        Ok(bytes)
    }

    /// Makes the timeline from a peer's snapshot, in at least `term` and with at least `members`.
    /// Says whether it did: a copy that is here stays, unless the peer no longer has its next WAL.
    pub fn pull(
        &self,
        id: TimelineId,
        snapshot: &mut dyn Read,
        term: Term,
        members: Option<&Membership>,
    ) -> Result<bool> {
        self.pull_from(id, snapshot, term, members).map_err(Refusal::into_error)
    }

    pub(crate) fn pull_from(
        &self,
        id: TimelineId,
        snapshot: &mut dyn Read,
        term: Term,
        members: Option<&Membership>,
    ) -> Verdict<bool> {
        let (mut state, wal) = read_head(snapshot)?;
        if state.id != id {
            return Err(Error::Protocol(format!("the peer sent the timeline {}", state.id)).into());
        }
        if let Some(members) =
            members.filter(|members| members.generation > state.membership.generation)
        {
            members.check()?;
            state.membership = members.clone();
        }
        state.term = state.term.max(term);
        if state.membership.generation.0 > 0 && !state.membership.includes(self.node) {
            return Err(Refusal::Forbidden(format!(
                "node {} is not among the timeline's members",
                self.node.0
            )));
        }
        let (slot, place) = (self.slot(id), self.place(id));
        let mut open = slot.lock();
        self.check_tombstone(id, state.membership.generation)?;
        self.fill(&mut open, id, None)?;
        let earlier_term = term_of_earlier_pull(&place)?;
        let had_votes = open.is_some() || earlier_term.is_some();
        state.term = state.term.max(earlier_term.unwrap_or_default());
        if let Some(timeline) = &*open {
            // All that comes before the peer's WAL is settled, so the snapshot stands for it.
            let is_hopeless = |own: &State, end: Lsn| {
                end < wal.start && own.membership.generation <= state.membership.generation
            };
            let Some(own) = timeline.end_if(is_hopeless)? else { return Ok(false) };
            state.term = state.term.max(own.term);
        }
        *open = None;
        self.make_directory(&place)?;
        let marker = [&FORMAT_VERSION.to_le_bytes()[..], &state.term.0.to_le_bytes()].concat();
        place.put_file(PULLING, |write| {
            write(&marker).and_then(|()| write(&checksum(0, &marker).to_le_bytes()))
        })?;
        self.absent.lock().insert(id, Absence::BeingPulled);
        let _pulling = Pulling(self, id);
        drop(open);

        let copied = self.copy(&place, &state, wal, snapshot);
        let _closed = slot.lock();
        match copied {
            Ok(()) => Ok(unmark(&place, PULLING).map(|()| true)?),
            Err(error) if had_votes => Err(error.into()),
            Err(error) => Err(remove_directory(&place, PULLING).err().unwrap_or(error).into()),
        }
    }

    fn copy(
        &self,
        place: &Place,
        state: &State,
        wal: Range<Lsn>,
        snapshot: &mut dyn Read,
    ) -> Result<()> {
        let layout = Layout::of_version(state.pg_version, state.segment_bytes.into())?;
        layout.check_start(wal.start)?;
        clear(place, PULLING)?;
        let control = Control::beginning_at(layout, state.system_id, wal.start, state.encode());
        drop(Store::create(place, &self.resources, control)?);
        let (mut store, mut buf) = (Store::open(place, &self.resources)?, vec![0; 256 << 10]);
        while let left @ 1.. = wal.end - store.received() {
            let piece = &mut buf[..left.min(256 << 10) as usize];
            read_bytes(snapshot, piece)?;
            store.append(piece)?;
        }
        let shared = store.shared();
        shared.flush()?;
        require!(
            shared.durable() == wal.end,
            "the peer's WAL holds no whole record that ends at {}; try again after a commit",
            wal.end
        );
        shared.rest()?;
        Ok(shared.saver().save(state.encode(), Lsn::ZERO)?)
    }
}
