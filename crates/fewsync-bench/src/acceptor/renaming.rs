//! The baseline: each segment is made inline, by a durable rename, and written through the page cache.

use std::path::Path;

use fewsync_acceptor::rig::{Boundary, Parser};
use fewsync_disk::{Access, File, FilePolicy, SyncSite, Volume};

use super::node::{ORIGIN, SEGMENT_BYTES, layout};
use crate::{Error, Result, scratch_dir};

const SITE: SyncSite = SyncSite("bench.rename");

pub(super) struct Renaming {
    volume: Volume,
    /// The third is of the file again, under its new name.
    syncs: usize,
    parser: Parser,
    open: Option<File>,
    dir: tempfile::TempDir,
}

impl Renaming {
    pub(super) fn create(volume: &Volume, dir: &Path, syncs: usize) -> Result<Self> {
        let parser = Parser::new(layout()?, Boundary::first(ORIGIN));
        Ok(Self { volume: volume.clone(), syncs, parser, open: None, dir: scratch_dir(dir)? })
    }

    pub(super) fn append(&mut self, mut wal: &[u8]) -> Result<()> {
        let mut at = self.parser.at().get();
        self.parser.feed(wal).map_err(|flaw| Error::Wrong(flaw.to_string()))?;
        while !wal.is_empty() {
            let (number, offset) = (at / SEGMENT_BYTES, at % SEGMENT_BYTES);
            let (now, later) = wal.split_at(wal.len().min((SEGMENT_BYTES - offset) as usize));
            let file = self.open.take().map_or_else(|| self.make_segment(number), Ok)?;
            file.write(now, offset)?;
            (at, wal) = (at + now.len() as u64, later);
            if at.is_multiple_of(SEGMENT_BYTES) {
                file.sync(SITE)?;
                self.volume.rename(file.path(), &file.path().with_extension(""))?;
            } else {
                self.open = Some(file);
            }
        }
        Ok(())
    }

    pub(super) fn flush(&self) -> Result<()> {
        Ok(self.open.iter().try_for_each(|file| file.sync(SITE))?)
    }

    fn make_segment(&self, number: u64) -> Result<File> {
        let (draft, path) =
            (self.dir.path().join("draft"), self.dir.path().join(format!("{number}.partial")));
        let file = self.volume.open(&draft, Access::Create, FilePolicy::BUFFERED)?;
        file.truncate(SEGMENT_BYTES)?;
        file.sync_all(SITE)?;
        self.volume.rename(&draft, &path)?;
        let file = self.volume.open(&path, Access::Write, FilePolicy::BUFFERED)?;
        if self.syncs == 3 {
            file.sync_all(SITE)?;
        }
        self.volume.sync_parent(&path, SITE)?;
        Ok(file)
    }
}
