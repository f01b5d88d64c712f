//! Reads what is left of a damaged log, and goes on past each gap.

use std::path::Path;

use fewsync_disk::{
    Access, Error, File, FilePolicy, PAGE_BYTES, Result, SlotFile, Volume, checksum,
};

use crate::control::{self, Control};
use crate::frame::{Frame, HEADER_BYTES};
use crate::position::{Epoch, Position};
use crate::segment::{FileNumber, MAX_SEGMENT_BYTES, Segment, SegmentFile};
use crate::stream::Stream;

/// What a [`Remains`] comes to next.
pub enum Found<'a> {
    /// A record, whole.
    Record(&'a [u8]),
    /// Records that were durable are gone, from one position to the other.
    Gap(Position, Position),
}

/// A log that may not open. Its batches must be single records, as a database's are.
pub struct Remains {
    stream: Stream,
    log_id: u64,
    control: Control,
    may_be_old: bool,
    position: Position,
    epoch: Epoch,
    bytes: Vec<u8>,
    unreadable: Vec<Error>,
}

/// A segment whose header is gone, as its first frame from `start` on gives it away.
fn infer(file: &File, number: FileNumber, log_id: u64, start: Position) -> Result<Option<Segment>> {
    let size = file.size().min(MAX_SEGMENT_BYTES) / PAGE_BYTES as u64 * PAGE_BYTES as u64;
    let mut bytes = Vec::new();
    fewsync_disk::reserve_memory(file.path(), &mut bytes, size as usize)?;
    bytes.resize(size as usize, 0);
    file.read_remains(&mut bytes)?;
    Ok(bytes.windows(HEADER_BYTES).enumerate().skip(PAGE_BYTES).find_map(|(offset, header)| {
        let position = Frame::position_from(header, log_id, start)?;
        let frame = Frame::decode(header, position, log_id)?;
        let base = Position::new(position.get().checked_sub((offset - PAGE_BYTES) as u64)?);
        // If its first page begins no frame, the stretch begins with that page.
        let start = if offset < 2 * PAGE_BYTES { position } else { base };
        Some(Segment { epoch: frame.epoch, start, ..Segment::unused(SegmentFile { number, size }) })
    }))
}

/// A file that a shortage kept from being read is not lost.
fn check_for_shortage(errors: &[Error]) -> Result<()> {
    match errors.iter().find(|error| error.is_shortage()) {
        Some(shortage) => Err(shortage.clone()),
        None => Ok(()),
    }
}

impl Remains {
    /// Those of the log `log_id` in `dir`, from `start` on.
    pub fn open(volume: &Volume, dir: &Path, log_id: u64, start: Position) -> Result<Self> {
        let path = control::path(dir);
        let control = SlotFile::salvage(volume, &path, control::FORMAT)
            .and_then(|(record, may_be_old)| Ok((Control::decode(&path, &record)?, may_be_old)));
        let control = control.and_then(|found| match found.0.log_id == log_id {
            true => Ok(found),
            false => Err(Error::damaged(&path, 0, "it belongs to another database")),
        });
        let (mut all, mut unreadable) = (Vec::new(), Vec::from_iter(control.clone().err()));
        let (control, may_be_old) = control.unwrap_or_default();
        let mut numbers = control.files.clone();
        numbers.extend(volume.list(dir)?.iter().filter_map(|name| FileNumber::from_name(name)));
        for number in numbers {
            let file = volume.open(&number.path(dir), Access::Read, FilePolicy::BUFFERED);
            let read = file.map_err(Error::missing_is_damage).and_then(|file| {
                Segment::read_header(&file, number, log_id).or_else(|error| {
                    let inferred = infer(&file, number, log_id, start)?;
                    let may_be_cut_short = error.offset() != Some(0);
                    unreadable
                        .extend((inferred.is_some() && may_be_cut_short).then(|| error.clone()));
                    inferred.ok_or(error)
                })
            });
            match read {
                Ok(segment) => all.extend((segment.epoch != Epoch::NONE).then_some(segment)),
                Err(error) => unreadable.push(error),
            }
        }
        check_for_shortage(&unreadable)?;
        // A crash abandoned any segment whose positions a later epoch gave out again.
        let epochs = all.iter().map(|segment| (segment.epoch, segment.start));
        let epochs: Vec<_> = epochs.chain([(control.epoch, control.epoch_start)]).collect();
        all.retain(|own| {
            !epochs.iter().any(|(epoch, start)| *epoch > own.epoch && *start <= own.start)
        });
        all.sort_by_key(|segment| segment.start);
        let stream = Stream::new(volume, dir, FilePolicy::BUFFERED, all);
        Ok(Self {
            stream,
            log_id,
            control,
            may_be_old,
            position: start,
            epoch: Epoch::NONE,
            bytes: Vec::new(),
            unreadable,
        })
    }

    /// How far it has come.
    pub fn position(&self) -> Position {
        self.position
    }

    /// What is wrong with the files that may have held the log's end.
    pub fn unreadable_ends(&self) -> &[Error] {
        let knows_the_end = self.control.closed && !self.may_be_old;
        if knows_the_end { &[] } else { &self.unreadable }
    }

    /// `None` at the end, which may be a torn tail.
    pub fn find_next(&mut self) -> Result<Option<Found<'_>>> {
        let broken = self.position;
        if let Some(frame) = self.read_frame() {
            (self.position, self.epoch) = (frame.end(), frame.epoch);
            return Ok(Some(Found::Record(&self.bytes)));
        }
        let headers = self.stream.segments().iter().map(|segment| segment.durable);
        let (mut durable, mut next) = (headers.fold(self.control.confirmed, Position::max), None);
        let mut from = broken + 1;
        while let Some(frame) = self.next_header(from) {
            (durable, from) = (durable.max(frame.durable), frame.position + 1);
            next.get_or_insert(frame.position);
            if durable > broken {
                break;
            }
        }
        check_for_shortage(&self.unreadable)?;
        Ok((durable > broken).then(|| {
            self.position = next.unwrap_or(durable);
            Found::Gap(broken, self.position)
        }))
    }

    fn header_in(&self, bytes: &[u8], position: Position) -> Option<Frame> {
        let least =
            if position >= self.control.epoch_start { self.control.epoch } else { Epoch::NONE };
        Frame::decode(bytes, position, self.log_id)
            .filter(|frame| frame.epoch >= least.max(self.epoch))
    }

    fn read_frame(&mut self) -> Option<Frame> {
        self.read(self.position, HEADER_BYTES).then_some(())?;
        let frame = self.header_in(&self.bytes, self.position)?;
        let is_whole = self.read(self.position + HEADER_BYTES as u64, frame.len as usize);
        (is_whole && checksum(0, &self.bytes) == frame.payload_checksum).then_some(frame)
    }

    /// Says whether it got all. A read that fails leaves what it got, and is no torn tail.
    fn read(&mut self, position: Position, len: usize) -> bool {
        self.stream.read(position, len, &mut self.bytes).unwrap_or_else(|error| {
            let is_known = self.unreadable.iter().any(|known| known.path() == error.path());
            self.unreadable.extend((error.is_shortage() || !is_known).then_some(error));
            false
        })
    }

    fn next_header(&mut self, from: Position) -> Option<Frame> {
        const STEP: u64 = 4096;
        for index in 0..self.stream.segments().len() {
            let mut position = from.max(self.stream.segments()[index].start);
            while position < self.stream.stretch_end(index) {
                self.read(position, STEP as usize + HEADER_BYTES - 1);
                let mut headers = self.bytes.windows(HEADER_BYTES).zip(0..);
                if let Some(frame) =
                    headers.find_map(|(bytes, at)| self.header_in(bytes, position + at))
                {
                    return Some(frame);
                }
                position = position + STEP;
            }
        }
        None
    }
}
