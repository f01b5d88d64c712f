//! Finds the end of the log, tells a torn tail from damage, and begins a new epoch.

use std::path::Path;

use fewsync_disk::{
    Access, Buffering, Error, ErrorKind, FilePolicy, Result, SlotFile, SyncPolicy, SyncSite,
};

use crate::LogOptions;
use crate::control::{self, Control, ControlFile};
use crate::frame::{Frame, HEADER_BYTES};
use crate::frames::{Frames, Identity};
use crate::position::{Epoch, Position};
use crate::segment::{FileNumber, Link, Segment, SegmentFile};
use crate::stream::Stream;

pub(crate) struct Recovered {
    /// `None` if the log is read-only.
    pub(crate) control_file: Option<ControlFile>,
    pub(crate) identity: Identity,
    pub(crate) live: Vec<Segment>,
    pub(crate) spares: Vec<SegmentFile>,
    pub(crate) start: Position,
    pub(crate) end: Position,
    /// The stream from the start of `end`'s page to `end`.
    pub(crate) last_page: Vec<u8>,
    pub(crate) has_unconfirmed_tail: bool,
    pub(crate) has_other_writer: bool,
}

pub(crate) fn recover(dir: &Path, options: &LogOptions) -> Result<Recovered> {
    if let Some(end) = options.follow.as_ref().and_then(|follow| follow.durable) {
        return locate(dir, options, end);
    }
    let names = options.volume.list(dir)?;
    let present: Vec<_> = names.iter().filter_map(|name| FileNumber::from_name(name)).collect();
    let (mut control_file, mut control) = open_control(dir, options, present.is_empty())?;
    let start = start_of(dir, &control, options)?;
    let header = |number: &FileNumber| {
        read_header(dir, options, FilePolicy::BUFFERED, control.log_id, *number)
    };
    let all = control.files.iter().map(header).collect::<Result<Vec<_>>>()?;
    let strays: Vec<_> = present.into_iter().filter(|n| !control.files.contains(n)).collect();
    // A crash may have left a stray without a header.
    let is_telling = |read: &Result<_>| read.as_ref().err().is_none_or(Error::is_shortage);
    let unlisted = strays.iter().map(header).filter(is_telling).collect::<Result<Vec<_>>>()?;

    let stream =
        Stream::new(&options.volume, dir, FilePolicy::BUFFERED, chain(&all, &control, start));
    let (mut stream, confirmed, end) =
        find_end(stream, &control, options.host.map_or(start, |host| host.durable))?;
    let live: Vec<_> = stream.segments().iter().filter(|s| s.start < end).copied().collect();
    if live.last().is_some_and(|last| last.limit() < end) {
        return Err(stream.damage(end));
    }
    if is_stale(&control, &all, &unlisted, start) || has_later_epoch(&mut stream, &control, end)? {
        return Err(Error::damaged(&control::path(dir), 0, "it is older than the segments"));
    }

    let mut last_page = Vec::new();
    if let Some(file) = &mut control_file {
        for number in control.files.iter().filter(|_| control.unsynced) {
            let segment = options.volume.open(&number.path(dir), Access::Write, options.policy)?;
            segment.sync_inherited(SyncSite("log.inherit"))?;
        }
        rewrite_tail(dir, options, &control, &mut stream, confirmed..end)?;
        last_page = read_last_page(&mut stream, live.last(), end)?;
        let epoch = control.epoch.next(dir)?;
        file.update(SyncSite("log.epoch"), |control| {
            control.begin_epoch(epoch, end, Link::to(live.last()));
            control.unsynced = options.policy.sync == SyncPolicy::Never;
        })?;
        control = file.current.clone();
        for stray in strays {
            options.volume.remove(&stray.path(dir))?;
        }
    }
    Ok(Recovered {
        control_file,
        identity: Identity::of(&control),
        spares: spares_among(&all, &live),
        live,
        start,
        end,
        last_page,
        has_unconfirmed_tail: options.read_only && confirmed < end,
        has_other_writer: false,
    })
}

/// Finds the segments of a log that its writer has said is durable up to `end`. What lies beyond is
/// changing, and is not looked at. If the writer has reused a segment, reading that part fails.
fn locate(dir: &Path, options: &LogOptions, end: Position) -> Result<Recovered> {
    let (_, control) = open_control(dir, options, false)?;
    let start = start_of(dir, &control, options)?;
    let end = end.max(options.host.map_or(start, |host| host.durable));
    let header = |number: &FileNumber| {
        read_header(dir, options, FilePolicy::DIRECT, control.log_id, *number)
    };
    let all = control.files.iter().map(header).collect::<Result<Vec<_>>>()?;
    let mut live = chain(&all, &control, start);
    live.retain(|segment| segment.start < end);
    Ok(Recovered {
        control_file: None,
        identity: Identity::of(&control),
        spares: spares_among(&all, &live),
        live,
        start,
        end,
        last_page: Vec::new(),
        has_unconfirmed_tail: false,
        has_other_writer: true,
    })
}

fn spares_among(all: &[Segment], live: &[Segment]) -> Vec<SegmentFile> {
    let is_live = |file: &SegmentFile| live.iter().any(|segment| segment.file == *file);
    all.iter().map(|segment| segment.file).filter(|file| !is_live(file)).collect()
}

fn start_of(dir: &Path, control: &Control, options: &LogOptions) -> Result<Position> {
    let problem = match (control.start, options.host) {
        (Some(start), None) => return Ok(start),
        (None, Some(host)) if host.id == control.log_id => return Ok(host.start),
        (None, Some(_)) => {
            return Err(Error::damaged(
                &control::path(dir),
                0,
                "it and fewsync.root belong to different databases",
            ));
        }
        (None, None) => "it holds a database's log, which only that database may open",
        (Some(_), Some(_)) => "it holds a log that is no part of a database",
    };
    Err(Error::new(ErrorKind::Invalid, dir, problem))
}

fn open_control(
    dir: &Path,
    options: &LogOptions,
    no_segments: bool,
) -> Result<(Option<ControlFile>, Control)> {
    let (volume, path) = (&options.volume, control::path(dir));
    let explain = |error: Error| if no_segments { error } else { error.missing_is_damage() };
    if options.read_only {
        let record = SlotFile::read(volume, &path, control::FORMAT).map_err(explain)?;
        return Ok((None, Control::decode(&path, &record)?));
    }
    let slots = match SlotFile::open(volume, &path, control::FORMAT, options.policy) {
        Err(error) if error.kind() == ErrorKind::NotFound && no_segments && options.create => {
            if options.host.is_none() {
                volume.sync_ancestors(dir, SyncSite("log.create.name"))?;
            }
            let fresh = Control {
                log_id: options.host.map_or_else(|| volume.nonce(), |host| host.id),
                confirmed: options.host.map_or(Position::START, |host| host.start),
                start: options.host.is_none().then_some(Position::START),
                closed: true,
                ..Control::default()
            };
            SlotFile::create(volume, &path, control::FORMAT, options.policy, &fresh.encode())?
        }
        opened => opened.map_err(explain)?,
    };
    let current = Control::decode(&path, slots.record())?;
    Ok((Some(ControlFile { slots, current: current.clone() }), current))
}

fn read_header(
    dir: &Path,
    options: &LogOptions,
    policy: FilePolicy,
    log_id: u64,
    number: FileNumber,
) -> Result<Segment> {
    let file = options.volume.open(&number.path(dir), Access::Read, policy);
    Segment::read_header(&file.map_err(Error::missing_is_damage)?, number, log_id)
}

/// Whether the log went on after `control` was written, in a way that would have changed it.
/// `unlisted` are the readable headers of files that it does not know.
fn is_stale(control: &Control, listed: &[Segment], unlisted: &[Segment], start: Position) -> bool {
    listed.iter().any(|segment| segment.epoch > control.epoch)
        || unlisted.iter().any(|segment| segment.epoch >= control.epoch && segment.start >= start)
}

fn has_later_epoch(stream: &mut Stream, control: &Control, position: Position) -> Result<bool> {
    let mut header = Vec::new();
    stream.read(position, HEADER_BYTES, &mut header)?;
    let frame = Frame::decode(&header, position, control.log_id);
    Ok(frame.is_some_and(|frame| frame.epoch > control.epoch))
}

/// The segments that may hold the log from `start` on, in order.
///
/// Each one of the current epoch does. An older one does only if the links lead back to it;
/// otherwise a crash abandoned it, and its positions have been given out again.
fn chain(all: &[Segment], control: &Control, start: Position) -> Vec<Segment> {
    let mut newest_first: Vec<_> = all.iter().filter(|s| s.epoch != Epoch::NONE).copied().collect();
    newest_first.sort_by_key(|segment| std::cmp::Reverse(segment.start));
    let mut link = control.tail;
    let mut chain = Vec::new();
    for segment in newest_first {
        if Link::to(Some(&segment)) == link {
            link = segment.previous;
        } else if segment.epoch != control.epoch {
            continue;
        }
        chain.push(segment);
        if segment.start < start {
            break;
        }
    }
    chain.reverse();
    chain
}

/// How much of the log is known to be durable, and where its last whole batch ends.
fn find_end(
    stream: Stream,
    control: &Control,
    start: Position,
) -> Result<(Stream, Position, Position)> {
    let from = start.max(control.confirmed);
    if control.closed && start <= control.confirmed {
        return Ok((stream, from, from));
    }
    let headers = stream.segments().iter().map(|segment| segment.durable);
    let mut confirmed = headers.fold(from, Position::max);
    let (mut frames, mut end) = (Frames::new(stream, Identity::of(control), from), from);
    while let Some(frame) = frames.next_frame()? {
        confirmed = confirmed.max(frame.durable);
        if frame.ends_batch {
            end = frame.end();
        }
    }
    let (mut stream, broken) = (frames.stream, frames.position);
    if confirmed > end || is_vouched_for(&mut stream, control, broken)? {
        return Err(stream.damage(broken));
    }
    Ok((stream, confirmed, end))
}

/// Whether any later frame says that the broken one at `broken` was once durable.
fn is_vouched_for(stream: &mut Stream, control: &Control, broken: Position) -> Result<bool> {
    const STEP: u64 = 256 << 10;
    let epoch = control.epoch.0.to_le_bytes();
    let mut bytes = Vec::new();
    for index in 0..stream.segments().len() {
        let mut position = broken.max(stream.segments()[index].start);
        while position < stream.stretch_end(index) {
            let step = STEP.min(stream.stretch_end(index) - position);
            // The overlap finds a header that straddles two steps. A short read is the end.
            stream.read(position, step as usize + HEADER_BYTES - 1, &mut bytes)?;
            let vouches = |(at, header): (usize, &[u8])| {
                header[..4] == epoch
                    && Frame::decode(header, position + at as u64, control.log_id)
                        .is_some_and(|frame| frame.durable > broken)
            };
            if bytes.windows(HEADER_BYTES).enumerate().any(vouches) {
                return Ok(true);
            }
            position = position + step;
        }
    }
    Ok(false)
}

/// Makes the unconfirmed tail durable. It is written again because a failed sync leaves the pages
/// that it lost in the cache, marked clean, where a sync alone would pass them over.
fn rewrite_tail(
    dir: &Path,
    options: &LogOptions,
    control: &Control,
    stream: &mut Stream,
    tail: std::ops::Range<Position>,
) -> Result<()> {
    let mut policy = options.policy;
    policy.buffering = Buffering::On;
    for index in 0..stream.segments().len() {
        let segment = stream.segments()[index];
        let mut position = tail.start.max(segment.start);
        let end = tail.end.min(stream.stretch_end(index));
        if position >= end {
            continue;
        }
        let file = options.volume.open(&segment.file.number.path(dir), Access::Write, policy)?;
        segment.write_header(&file, control.log_id)?;
        while position < end {
            let bytes = stream.bytes_at(position)?;
            let bytes = &bytes[..bytes.len().min((end - position) as usize)];
            file.write(bytes, segment.offset_of(position))?;
            position = position + bytes.len() as u64;
        }
        file.sync(SyncSite("log.recover"))?;
    }
    Ok(())
}

pub(crate) fn read_last_page(
    stream: &mut Stream,
    tail: Option<&Segment>,
    end: Position,
) -> Result<Vec<u8>> {
    // What precedes the segment's own stretch in that page is never read, so zeros will do.
    let from = tail.map_or(end, |tail| tail.start.max(end.page_start()));
    let mut own = Vec::new();
    if !stream.read(from, (end - from) as usize, &mut own)? {
        return Err(stream.damage(from));
    }
    Ok([vec![0; (from - end.page_start()) as usize], own].concat())
}
