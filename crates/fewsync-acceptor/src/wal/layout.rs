//! The sizes of pages and segments, and what follows from them.

use std::ops::Range;

use super::{Lsn, RECORD_ALIGNMENT, Tli};
use crate::Result;
use crate::error::require;

pub(super) const SHORT_HEADER_BYTES: usize = 24;
pub(super) const LONG_HEADER_BYTES: usize = 40;

/// The flags of a page.
pub(super) const CONTINUES: u16 = 1;
pub(super) const IS_LONG: u16 = 2;
pub(super) const ALL_FLAGS: u16 = 15;

const MAGIC_BY_MAJOR: [(u32, u16); 6] =
    [(13, 0xD106), (14, 0xD10D), (15, 0xD110), (16, 0xD113), (17, 0xD116), (18, 0xD118)];

/// Those of PostgreSQL 10 to 12, which a receiver takes and an acceptor does not.
const OLDER_MAGICS: [u16; 3] = [0xD097, 0xD098, 0xD101];

/// How one cluster lays out its WAL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) magic: u16,
    pub(crate) page_bytes: u64,
    pub(crate) segment_bytes: u64,
}

impl Layout {
    pub(crate) fn new(magic: u16, page_bytes: u64, segment_bytes: u64) -> Result<Self> {
        require!(
            segment_bytes.is_power_of_two() && (1 << 20..=1 << 30).contains(&segment_bytes),
            "a segment of {segment_bytes} bytes is not a power of two from 1 MiB to 1 GiB"
        );
        require!(
            page_bytes.is_power_of_two() && (1 << 10..=64 << 10).contains(&page_bytes),
            "a WAL page of {page_bytes} bytes is not a power of two from 1 KiB to 64 KiB"
        );
        Ok(Self { magic, page_bytes, segment_bytes })
    }

    /// The layout of a version such as 170005, with pages of the usual 8 KiB.
    pub fn of_version(pg_version: u32, segment_bytes: u64) -> Result<Self> {
        let known = MAGIC_BY_MAJOR.iter().find(|(major, _)| *major == pg_version / 10_000);
        let [(oldest, _), .., (newest, _)] = MAGIC_BY_MAJOR;
        require!(
            known.is_some(),
            "PostgreSQL version {pg_version} is not one of {oldest} to {newest}, written as {newest}0000"
        );
        Self::new(known.map_or(0, |known| known.1), 8192, segment_bytes)
    }

    /// The layout and the cluster's id, as the first bytes of a segment give them.
    pub(crate) fn of_first_page(bytes: &[u8]) -> Option<(Self, u64)> {
        let header = super::parser::PageHeader::decode(bytes.first_chunk()?);
        let layout =
            Self::new(header.magic, header.sizes[1].into(), header.sizes[0].into()).ok()?;
        layout.segment_by_header(bytes).map(|_| (layout, header.system_id))
    }

    pub(crate) fn major_version(self) -> Option<u32> {
        MAGIC_BY_MAJOR.iter().find(|(_, magic)| *magic == self.magic).map(|(major, _)| *major)
    }

    pub(crate) const NEWEST_MAJOR: u32 = MAGIC_BY_MAJOR[MAGIC_BY_MAJOR.len() - 1].0;

    /// Fails unless it is the page format of a release that this code has been checked against.
    pub(crate) fn check_known(self) -> Result<()> {
        if self.major_version().is_some() || OLDER_MAGICS.contains(&self.magic) {
            return Ok(());
        }
        Err(crate::Error::Refused(format!(
            "the server's WAL has the page format 0x{:04X}, which is not that of PostgreSQL 10 to {}; use a newer fewsync",
            self.magic,
            Self::NEWEST_MAJOR
        )))
    }

    /// The flag of a page that gives up the record in progress. PostgreSQL 19 moves it.
    pub(super) fn abandons_record_flag(self) -> u16 {
        if self.magic >= 0xD120 { 4 } else { 8 }
    }

    /// Where the segment that holds `at` begins.
    pub(crate) fn segment_of(self, at: Lsn) -> Lsn {
        at.round_down(self.segment_bytes)
    }

    pub(crate) fn segment_end(self, at: Lsn) -> Lsn {
        self.segment_of(at) + self.segment_bytes
    }

    /// The segments that hold any of the bytes from `from` to `to`.
    pub(crate) fn segments(self, from: Lsn, to: Lsn) -> impl Iterator<Item = Lsn> {
        let next = move |segment: &Lsn| Some(*segment + self.segment_bytes);
        std::iter::successors(Some(self.segment_of(from)), next)
            .take_while(move |segment| from < to && *segment < to)
    }

    /// The runs of the segments of `wal` that are not in `present`, which is sorted. The time
    /// depends on `present` alone, since a malformed file may claim any amount of WAL.
    pub(crate) fn absent_runs(
        self,
        wal: &Range<Lsn>,
        present: impl IntoIterator<Item = Lsn>,
    ) -> Vec<Range<Lsn>> {
        if wal.is_empty() {
            return Vec::new();
        }
        let whole = self.segment_of(wal.start)..self.segment_end(wal.end.back(1));
        let (mut runs, mut next) = (Vec::new(), whole.start);
        for segment in present.into_iter().filter(|segment| whole.contains(segment)) {
            runs.push(next..segment);
            next = self.segment_end(segment);
        }
        runs.push(next..whole.end);
        runs.retain(|run| !run.is_empty());
        runs
    }

    /// The size of the header of the page that holds `at`.
    pub(super) fn header_bytes(self, at: Lsn) -> usize {
        if at.offset_in(self.segment_bytes) < self.page_bytes {
            LONG_HEADER_BYTES
        } else {
            SHORT_HEADER_BYTES
        }
    }

    /// Fails unless WAL can begin at `start`, and go on for as long as any cluster lives.
    pub(crate) fn check_start(self, start: Lsn) -> Result<()> {
        let in_header =
            (1..self.header_bytes(start) as u64).contains(&start.offset_in(self.page_bytes));
        require!(
            start.offset_in(RECORD_ALIGNMENT) == 0 && !in_header && start.get() < 1 << 63,
            "no record can begin at {start}"
        );
        Ok(())
    }

    pub(crate) fn name(self, Tli(timeline): Tli, at: Lsn) -> String {
        let (high, low) = (at.get() >> 32, at.offset_in(1 << 32) / self.segment_bytes);
        format!("{timeline:08X}{high:08X}{low:08X}")
    }

    /// The timeline and the start of the segment that has this name.
    pub(crate) fn parse_name(self, name: &str) -> Option<(Tli, Lsn)> {
        let field = |at: usize| u32::from_str_radix(name.get(at..at + 8)?, 16).ok();
        let (timeline, high, low) = (Tli(field(0)?), u64::from(field(8)?), u64::from(field(16)?));
        let start = Lsn::new(high << 32) + low * self.segment_bytes;
        (self.name(timeline, start) == name).then_some((timeline, start))
    }

    /// Adds the header of the page at `page`, which begins with `continued` bytes of a record.
    pub(super) fn put_header(self, out: &mut Vec<u8>, page: Lsn, continued: u32, system_id: u64) {
        let is_long = self.header_bytes(page) == LONG_HEADER_BYTES;
        let flags = if is_long { IS_LONG } else { 0 } | if continued > 0 { CONTINUES } else { 0 };
        out.extend(self.magic.to_le_bytes());
        out.extend(flags.to_le_bytes());
        out.extend(1u32.to_le_bytes());
        out.extend(page.get().to_le_bytes());
        out.extend(u64::from(continued).to_le_bytes());
        if is_long {
            out.extend(system_id.to_le_bytes());
            out.extend((self.segment_bytes as u32).to_le_bytes());
            out.extend((self.page_bytes as u32).to_le_bytes());
        }
    }

    /// The page headers that PostgreSQL's tools need in front of WAL that begins in mid-segment.
    /// They present what comes before `start` in its page as the end of an earlier record.
    pub(crate) fn made_up_headers(self, start: Lsn, system_id: u64) -> Vec<(Lsn, Vec<u8>)> {
        let mut pages = vec![self.segment_of(start), start.round_down(self.page_bytes)];
        pages.dedup();
        let header = |page: Lsn| {
            let before = if start - page < self.page_bytes { start - page } else { 0 };
            let (continued, mut bytes) =
                (before.saturating_sub(self.header_bytes(page) as u64), Vec::new());
            self.put_header(&mut bytes, page, continued as u32, system_id);
            (page, bytes)
        };
        pages.into_iter().filter(|page| *page < start).map(header).collect()
    }

    /// The segment whose first page begins with these bytes.
    pub(crate) fn segment_by_header(self, bytes: &[u8]) -> Option<Lsn> {
        let header = super::parser::PageHeader::decode(bytes.first_chunk()?);
        let page = self.segment_of(header.address);
        header.check(self, page).is_ok().then_some(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absent_segments_are_found_in_any_amount_of_wal() {
        let layout = Layout::of_version(170_005, 1 << 20).unwrap();
        let at = |segment: u64| Lsn::new(segment << 20);
        let absent = |wal: Range<Lsn>| layout.absent_runs(&wal, [1, 3, 4, 9].map(at));
        assert_eq!(absent(at(2) + 40..at(6) + 1), [at(2)..at(3), at(5)..at(7)]);
        assert_eq!(absent(at(3)..at(5)), []);
        assert_eq!(absent(at(2) + 40..at(2) + 40), []);
        assert_eq!(absent(at(4)..Lsn::MAX), [at(5)..at(9), at(10)..Lsn::MAX]);
    }

    #[test]
    fn names_follow_the_segment_size() {
        let at: Lsn = "16/B374D848".parse().unwrap();
        let names =
            ["000000020000001600000B37", "0000000200000016000000B3", "000000020000001600000002"];
        for (size, name) in [1 << 20, 16 << 20, 1 << 30].into_iter().zip(names) {
            let layout = Layout::of_version(170_005, size).unwrap();
            assert_eq!(layout.name(Tli(2), at), name);
            assert_eq!(layout.parse_name(name), Some((Tli(2), layout.segment_of(at))));
            for other in [
                "000000020000001600001000",
                "0000000200000016000000b3",
                "00000002",
                "é0000002000000160000000",
            ] {
                assert_eq!(layout.parse_name(other), None, "{other}");
            }
        }
    }
}
