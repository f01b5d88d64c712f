//! What the device does with nothing of ours in the way.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fewsync_disk::{Access, AlignedBuf, File, FilePolicy, PAGE_BYTES, SyncSite, Volume};

use crate::meter::Meter;
use crate::{Result, scratch_dir};

const SITE: SyncSite = SyncSite("bench.bare");
const WRITTEN_BYTES: usize = 16 << 20;

/// Bytes that no layer below can compress or skip.
pub(crate) fn noise(len: usize) -> AlignedBuf {
    let mut buf = AlignedBuf::zeroed(len);
    fastrand::Rng::with_seed(1).fill(&mut buf);
    buf
}

/// A file that is written and synced already, so that overwriting it changes no metadata.
pub(crate) struct WrittenFile {
    file: File,
    _dir: tempfile::TempDir,
}

impl WrittenFile {
    pub(crate) fn create(dir: &Path) -> Result<Self> {
        let dir = scratch_dir(dir)?;
        let file =
            Volume::default().open(&dir.path().join("bare"), Access::Create, FilePolicy::DIRECT)?;
        let piece = noise(1 << 20);
        (0..WRITTEN_BYTES).step_by(piece.len()).try_for_each(|at| file.write(&piece, at as u64))?;
        file.sync(SITE)?;
        Ok(Self { file, _dir: dir })
    }

    /// Overwrites one page after another directly, each followed by `fdatasync`.
    pub(crate) fn commit_pages(&self, time: Duration, meter: &Meter) -> Result<()> {
        let (page, mut watch, began) = (noise(PAGE_BYTES), meter.stopwatch(), Instant::now());
        for at in (0..WRITTEN_BYTES as u64).step_by(PAGE_BYTES).cycle() {
            watch.time(|| self.file.write(&page, at).and_then(|()| self.file.sync(SITE)))?;
            meter.count(1, PAGE_BYTES as u64);
            meter.check()?;
            if began.elapsed() >= time {
                break;
            }
        }
        Ok(())
    }
}

/// A file whose space is set aside and not yet written.
pub(crate) struct ReservedFile {
    file: File,
    next: AtomicU64,
    piece: AlignedBuf,
    _dir: tempfile::TempDir,
}

impl ReservedFile {
    const WRITES_IN_FLIGHT: usize = 8;
    const PIECE_BYTES: u64 = 1 << 20;

    pub(crate) fn create(dir: &Path, bytes: u64) -> Result<Self> {
        let dir = scratch_dir(dir)?;
        let file =
            Volume::default().open(&dir.path().join("bare"), Access::Create, FilePolicy::DIRECT)?;
        file.reserve(bytes.next_multiple_of(Self::PIECE_BYTES))?;
        file.sync(SITE)?;
        Ok(Self { file, next: 0.into(), piece: noise(Self::PIECE_BYTES as usize), _dir: dir })
    }

    /// Fills it with direct writes, several at a time, and then syncs it once.
    pub(crate) fn stream(&self, meter: &Meter) -> Result<()> {
        let write = || {
            let mut watch = meter.stopwatch();
            let offsets =
                std::iter::repeat_with(|| self.next.fetch_add(Self::PIECE_BYTES, Relaxed));
            offsets.take_while(|at| *at < self.file.size()).try_for_each(|at| {
                watch.time(|| self.file.write(&self.piece, at))?;
                meter.count(1, Self::PIECE_BYTES);
                meter.check()
            })
        };
        std::thread::scope(|scope| {
            let writers = [(); Self::WRITES_IN_FLIGHT].map(|()| scope.spawn(write));
            writers.into_iter().try_for_each(|writer| {
                writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        Ok(self.file.sync(SITE)?)
    }
}
