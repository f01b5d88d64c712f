//! The WAL on the way to one timeline, from whichever sources hold it.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};

use jiff::Timestamp;

use super::{Catalog, Stretch, WalFiles};
use crate::wal::{Boundary, Decoded, Layout, Lineage, Meaning, Parser, RecordDecoder};
use crate::{Error, Lsn, Result};

/// How far back it looks for the last commit.
const MOST_SEARCHED_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Commit {
    pub(crate) end: Lsn,
    pub(crate) time: Timestamp,
}

impl Commit {
    pub(crate) fn of(record: &Decoded) -> Option<Self> {
        match record.meaning {
            Meaning::Commit(time) => Some(Self { end: record.wal.end, time }),
            _ => None,
        }
    }
}

/// Is shown each record in order, and says whether to go on.
type Visit<'a> = &'a mut dyn FnMut(Decoded) -> ControlFlow<()>;

pub(crate) struct WalPath<'a> {
    /// Never empty. Each catalog has the path's timeline for its current one.
    sources: Vec<(&'a WalFiles, Catalog)>,
}

/// How far a scan has come.
#[derive(Clone)]
struct Progress {
    parser: Parser,
    decoder: RecordDecoder,
}

impl<'a> WalPath<'a> {
    /// Of equal copies, that of the earlier source is read.
    pub(crate) fn new(sources: &'a [WalFiles], lineage: &Lineage) -> Self {
        Self {
            sources: sources.iter().map(|files| (files, files.catalog.along(lineage))).collect(),
        }
    }

    pub(crate) fn of(files: &'a WalFiles, lineage: &Lineage) -> Self {
        Self::new(std::slice::from_ref(files), lineage)
    }

    fn catalog(&self) -> &Catalog {
        &self.sources[0].1
    }

    pub(crate) fn lineage(&self) -> &Lineage {
        &self.catalog().lineage
    }

    pub(crate) fn system_id(&self) -> u64 {
        self.catalog().cluster.system_id
    }

    fn layout(&self) -> Layout {
        self.catalog().layout()
    }

    pub(crate) fn end(&self) -> Lsn {
        self.sources.iter().map(|(_, catalog)| catalog.end()).max().unwrap_or_default()
    }

    fn next_held(&self, from: Lsn) -> Option<Lsn> {
        self.sources.iter().filter_map(|(_, catalog)| catalog.next_held(from)).min()
    }

    /// Those that hold `at`, the one that goes furthest first.
    fn holders(&self, at: Lsn) -> Vec<(&'a WalFiles, Stretch)> {
        let holding = |(files, catalog): &(&'a WalFiles, Catalog)| {
            Some((*files, catalog.holding(catalog.lineage.timeline, at)?))
        };
        let mut holders: Vec<_> = self.sources.iter().filter_map(holding).collect();
        holders.sort_by_key(|(_, held)| Reverse(held.wal.end.min(self.layout().segment_end(at))));
        holders
    }

    /// How far the catalogs go on from `from` without a gap.
    pub(crate) fn whole_up_to(&self, mut from: Lsn) -> Lsn {
        while let Some((_, held)) = self.holders(from).first() {
            from = held.wal.end;
        }
        from
    }

    /// Checks and visits the records that end within `wal`, and perhaps a few more. A gap is an
    /// error, and so is damage of which no source has a sound copy.
    pub(crate) fn scan(&self, wal: Range<Lsn>, visit: Visit<'_>) -> Result<()> {
        let Catalog { cluster, lineage, .. } = self.catalog();
        let parser =
            Parser::new(self.layout(), Boundary::first(self.layout().segment_of(wal.start)));
        let mut progress = Progress {
            parser: parser.of_cluster(cluster.system_id, lineage.timeline),
            decoder: RecordDecoder::default(),
        };
        // A second source repeats what the first showed before it failed.
        let mut visited = wal.start;
        let mut visit_once = |record: Decoded| {
            if record.wal.end <= visited {
                return ControlFlow::Continue(());
            }
            visited = record.wal.end;
            visit(record)
        };
        while progress.parser.at() < wal.end.min(self.end()) {
            if self.scan_segment(&mut progress, wal.end, &mut visit_once)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn scan_segment(
        &self,
        progress: &mut Progress,
        end: Lsn,
        visit: Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        let (at, mut first_failure) = (progress.parser.at(), None);
        for (files, held) in self.holders(at) {
            let limit = end.min(held.wal.end).min(self.layout().segment_end(at));
            let mut attempt = progress.clone();
            match attempt.follow(files, &held, limit, visit) {
                Ok(flow) => {
                    *progress = attempt;
                    return Ok(flow);
                }
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.unwrap_or_else(|| {
            let next = self.next_held(at).unwrap_or(self.end());
            Error::Refused(format!("there is a gap in the WAL from {at} to {next}"))
        }))
    }

    /// The first commit that is held beyond `from`, on either side of any gap.
    pub(crate) fn first_commit(&self, mut from: Lsn) -> Result<Option<Commit>> {
        let mut found = None;
        while found.is_none()
            && let Some(start) = self.next_held(from)
        {
            from = self.whole_up_to(start);
            self.scan(start..from, &mut |record| {
                found = Commit::of(&record);
                if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
        }
        Ok(found)
    }

    /// The last commit beyond `from`, unless it lies very far from the end.
    pub(crate) fn last_commit(&self, from: Lsn) -> Result<Option<Commit>> {
        let (end, mut back, mut found) = (self.end(), 1, None);
        loop {
            let start = self.layout().segment_of(end.back(back)).max(from);
            self.scan(start..end, &mut |record| {
                found = Commit::of(&record).or(found);
                ControlFlow::Continue(())
            })?;
            if found.is_some() || start == from || back >= MOST_SEARCHED_BYTES {
                return Ok(found);
            }
            back = 4 * back + self.layout().segment_bytes;
        }
    }
}

impl Progress {
    fn follow(
        &mut self,
        files: &WalFiles,
        held: &Stretch,
        limit: Lsn,
        visit: Visit<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut scanner = files.scanner(held.tli());
        while self.parser.at() < limit {
            let bytes = scanner.read_known(self.parser.at(), limit)?;
            let fed = self.parser.feed_observed(bytes, &mut self.decoder);
            self.parser.skip_padding();
            // Damage that lies beyond the last wanted record is no failure.
            if self.decoder.records.drain(..).try_for_each(&mut *visit).is_break() {
                return Ok(ControlFlow::Break(()));
            }
            fed.map_err(|flaw| scanner.folder.damage(&flaw))?;
        }
        Ok(ControlFlow::Continue(()))
    }
}
