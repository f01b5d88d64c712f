//! Checks WAL as it passes, in pieces of any size, and holds none of it.

use std::fmt;
use std::ops::Range;

use super::layout::{ALL_FLAGS, CONTINUES, IS_LONG, LONG_HEADER_BYTES};
use super::{
    Crc, Kind, Layout, Lsn, RECORD_ALIGNMENT, RECORD_HEADER_BYTES, SWITCH, TRANSACTION_MANAGER, Tli,
};

const HEADER_BYTES: u32 = RECORD_HEADER_BYTES as u32;

/// PostgreSQL cannot read a longer record.
const MAX_RECORD_BYTES: u32 = 1 << 30;

/// A place between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Boundary {
    /// The end of a record and its padding, which after a switch is the rest of the segment.
    pub end: Lsn,
    /// Where that record began, if that is known.
    pub last: Option<Lsn>,
}

impl Boundary {
    /// A place with nothing known before it. If it begins a page, a record may cross it.
    pub fn first(end: Lsn) -> Self {
        Self { end, last: None }
    }
}

/// Why bytes are not WAL.
#[derive(Clone, Debug)]
pub struct Flaw {
    /// The record or the page.
    pub(crate) at: Lsn,
    pub(crate) cause: String,
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {}, {}", self.at, self.cause)
    }
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

pub(super) struct PageHeader {
    pub(super) magic: u16,
    flags: u16,
    timeline: Tli,
    pub(super) address: Lsn,
    continued: u32,
    /// Only a long header has the rest.
    pub(super) system_id: u64,
    /// Of a segment and of a page.
    pub(super) sizes: [u32; 2],
}

impl PageHeader {
    pub(super) fn decode(bytes: &[u8; LONG_HEADER_BYTES]) -> Self {
        Self {
            magic: u16::from_le_bytes(field(bytes, 0)),
            flags: u16::from_le_bytes(field(bytes, 2)),
            address: Lsn::new(u64::from_le_bytes(field(bytes, 8))),
            continued: u32::from_le_bytes(field(bytes, 16)),
            timeline: Tli(u32::from_le_bytes(field(bytes, 4))),
            system_id: u64::from_le_bytes(field(bytes, 24)),
            sizes: [32, 36].map(|at| u32::from_le_bytes(field(bytes, at))),
        }
    }

    pub(super) fn check(&self, layout: Layout, page: Lsn) -> Result<(), String> {
        let Self { magic, flags, address, sizes: [segment_bytes, page_bytes], .. } = *self;
        let is_long = layout.segment_of(page) == page;
        Err(if magic != layout.magic {
            format!("the page's magic is {magic:04X}, not {:04X}", layout.magic)
        } else if address != page {
            format!("the page says that it belongs at {address}")
        } else if flags & !ALL_FLAGS != 0 || (flags & IS_LONG != 0) != is_long {
            format!("the page's flags {flags:04X} are wrong there")
        } else if is_long && self.sizes.map(u64::from) != [layout.segment_bytes, layout.page_bytes]
        {
            format!("the page is for segments of {segment_bytes} bytes and pages of {page_bytes}")
        } else {
            return Ok(());
        })
    }
}

/// Is shown the records that a [`Parser`] checks.
pub(crate) trait Observer {
    /// A piece of the body of the record in progress, which has yet to pass its checksum.
    fn body(&mut self, _kind: Kind, _is_first: bool, _bytes: &[u8]) {}

    /// A record that is whole and sound.
    fn record(&mut self, _kind: Kind, _wal: Range<Lsn>) {}
}

impl Observer for () {}

/// Follows a stream of WAL. After a [`Flaw`], only [`whole`](Self::whole) means anything.
#[derive(Clone, Copy, Debug)]
pub struct Parser {
    layout: Layout,
    at: Lsn,
    whole: Boundary,
    page_header: [u8; LONG_HEADER_BYTES],
    /// If they are known: the cluster, and the lowest and highest timeline that a page may be of.
    origin: Option<(u64, Tli, Tli)>,
    record: Record,
    /// The stream began with so little of a record that this may have been a switch.
    may_follow_switch: bool,
    records: u64,
    last_commit: Lsn,
    last_switch: Option<Lsn>,
}

#[derive(Clone, Copy, Debug)]
struct Record {
    /// `None` if it began before the stream did, and so cannot be checked.
    start: Option<Lsn>,
    header: [u8; RECORD_HEADER_BYTES],
    seen: u32,
    total: u32,
    crc: Crc,
}

impl Record {
    const NONE: Self = Self { start: None, header: [0; _], seen: 0, total: 0, crc: Crc::EMPTY };

    fn kind(&self) -> Kind {
        (self.header[17], self.header[16] & 0xF0)
    }
}

impl Parser {
    /// Expects the WAL that follows `from`.
    pub fn new(layout: Layout, from: Boundary) -> Self {
        Self {
            layout,
            at: from.end,
            whole: from,
            page_header: [0; _],
            origin: None,
            record: Record::NONE,
            may_follow_switch: false,
            records: 0,
            last_commit: Lsn::ZERO,
            last_switch: None,
        }
    }

    /// Also checks that the pages are of this cluster, and of this timeline or its ancestors.
    #[must_use]
    pub(crate) fn of_cluster(self, system_id: u64, timeline: Tli) -> Self {
        Self { origin: Some((system_id, Tli::FIRST, timeline)), ..self }
    }

    /// Where the record in progress began, unless that was before the stream did.
    pub(crate) fn open_record(&self) -> Option<Lsn> {
        self.record.start
    }

    /// How many bytes the record in progress lacks.
    pub(crate) fn lacking(&self) -> u64 {
        self.record.total.saturating_sub(self.record.seen).into()
    }

    /// The position of the next byte.
    pub fn at(&self) -> Lsn {
        self.at
    }

    /// The end of the last whole record. Its padding may be still to come.
    pub fn whole(&self) -> Boundary {
        self.whole
    }

    /// How many records it has checked.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The end of the last record that ended a transaction. Somebody probably waits for it.
    pub(crate) fn last_commit(&self) -> Lsn {
        self.last_commit
    }

    /// Where the padding after the last switch began.
    pub(crate) fn last_switch(&self) -> Option<Lsn> {
        self.last_switch
    }

    pub(crate) fn skip_padding(&mut self) {
        self.at = self.at.max(self.whole.end);
    }

    /// Checks the next bytes.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        self.feed_observed(bytes, &mut ())
    }

    pub(crate) fn feed_observed(
        &mut self,
        mut bytes: &[u8],
        observer: &mut impl Observer,
    ) -> Result<(), Flaw> {
        while !bytes.is_empty() {
            let in_page = self.at.offset_in(self.layout.page_bytes) as usize;
            let header_bytes = self.layout.header_bytes(self.at);
            let front = |most: u64| &bytes[..most.min(bytes.len() as u64) as usize];
            let used = if self.at < self.whole.end {
                front(self.whole.end - self.at).len()
            } else if in_page < header_bytes {
                let piece = front((header_bytes - in_page) as u64);
                self.page_header[in_page..][..piece.len()].copy_from_slice(piece);
                if in_page + piece.len() == header_bytes {
                    let at = self.at.round_down(self.layout.page_bytes);
                    self.begin_page(at).map_err(|cause| Flaw { at, cause })?;
                }
                piece.len()
            } else {
                let taken =
                    self.take_record(front(self.layout.page_bytes - in_page as u64), observer);
                taken.map_err(|cause| Flaw { at: self.record.start.unwrap_or(self.at), cause })?
            };
            self.at = self.at + used as u64;
            bytes = &bytes[used..];
        }
        Ok(())
    }

    fn begin_page(&mut self, page: Lsn) -> Result<(), String> {
        let header = PageHeader::decode(&self.page_header);
        header.check(self.layout, page)?;
        if let Some((system_id, lowest, highest)) = &mut self.origin {
            if self.layout.segment_of(page) == page && header.system_id != *system_id {
                return Err(format!(
                    "the page is of the cluster {}, not {system_id}",
                    header.system_id
                ));
            }
            if !(*lowest..=*highest).contains(&header.timeline) {
                return Err(format!("the page cannot be of timeline {}", header.timeline));
            }
            *lowest = header.timeline;
        }
        // A primary that crashed inside a record gives it up, and goes on from the next page.
        if header.flags & self.layout.abandons_record_flag() != 0 {
            self.record = Record::NONE;
        }
        let continued = if header.flags & CONTINUES == 0 { 0 } else { header.continued };
        let lacking = self.record.total - self.record.seen;
        if self.whole == Boundary::first(page) && (1..MAX_RECORD_BYTES).contains(&continued) {
            self.record =
                Record { seen: HEADER_BYTES, total: HEADER_BYTES + continued, ..Record::NONE };
            self.may_follow_switch =
                continued < HEADER_BYTES && self.layout.segment_of(page) == page;
        } else if continued != lacking {
            return Err(format!("the page continues a record by {continued} bytes, not {lacking}"));
        }
        Ok(())
    }

    /// Takes what belongs to one record from the front of `bytes`, which lie within one page.
    #[inline]
    fn take_record(&mut self, bytes: &[u8], observer: &mut impl Observer) -> Result<usize, String> {
        let (record, mut used) = (&mut self.record, 0);
        if record.seen < HEADER_BYTES {
            let seen = record.seen as usize;
            used = bytes.len().min(RECORD_HEADER_BYTES - seen);
            record.start.get_or_insert(self.at);
            record.header[seen..][..used].copy_from_slice(&bytes[..used]);
            record.seen += used as u32;
            if record.seen < 4 {
                return Ok(used);
            }
            record.total = u32::from_le_bytes(field(&record.header, 0));
            if std::mem::take(&mut self.may_follow_switch) && record.total == 0 {
                self.record = Record::NONE;
                self.switch_at(self.whole.end);
                return Ok(used);
            }
            if !(HEADER_BYTES..=MAX_RECORD_BYTES).contains(&record.total) {
                return Err(format!("a record's length cannot be {}", record.total));
            }
        }
        let body = &bytes[used..bytes.len().min(used + (record.total - record.seen) as usize)];
        if !body.is_empty() {
            observer.body(record.kind(), record.seen == HEADER_BYTES, body);
        }
        record.crc = record.crc.with(body);
        record.seen += body.len() as u32;
        used += body.len();
        if record.seen == record.total {
            self.end_record(self.at + used as u64, observer)?;
        }
        Ok(used)
    }

    fn end_record(&mut self, end: Lsn, observer: &mut impl Observer) -> Result<(), String> {
        let Record { start, ref header, crc, .. } = self.record;
        if let Some(start) = start {
            if crc.of_record(header) != header[20..] {
                return Err("a record fails its checksum".into());
            }
            // This is what tells a record from an old one in a reused file.
            let previous = Lsn::new(u64::from_le_bytes(field(header, 8)));
            if self.whole.last.map_or(previous >= start, |last| last != previous) {
                return Err(format!(
                    "a record says that it follows one at {previous}, and does not"
                ));
            }
            self.records += 1;
            observer.record(self.record.kind(), start..end.round_up(RECORD_ALIGNMENT));
        }
        self.whole = Boundary { end: end.round_up(RECORD_ALIGNMENT), last: start };
        match self.record.kind() {
            SWITCH => self.switch_at(self.whole.end),
            // Commit and prepare, and the end of a prepared transaction.
            (TRANSACTION_MANAGER, operation)
                if matches!(operation & 0x70, 0x00 | 0x10 | 0x30 | 0x40) =>
            {
                self.last_commit = self.whole.end;
            }
            _ => {}
        }
        self.record = Record::NONE;
        Ok(())
    }

    fn switch_at(&mut self, end: Lsn) {
        self.last_switch = Some(end);
        self.whole.end = end.round_up(self.layout.segment_bytes);
    }
}
