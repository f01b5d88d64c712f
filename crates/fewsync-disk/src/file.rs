use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use crate::counters::Counters;
use crate::error::is_shortage;
use crate::sync::{Mutex, MutexGuard};
use crate::{DiskFile, Error, PAGE_BYTES, Process, ReadRequest, Result, SyncPolicy, SyncSite};

/// A write for which the kernel has no memory is tried again for ten seconds. Its caller may have
/// promised the bytes a place already, and could only give up for good.
const SHORTAGE_RETRIES: u32 = 1000;
const SHORTAGE_PAUSE: Duration = Duration::from_millis(10);

/// An open file whose reads and writes are whole or fail, and whose failed sync is final.
///
/// Offsets and lengths must be multiples of [`alignment`](Self::alignment). If that is not 1,
/// buffers must lie at such a multiple within an [`AlignedBuf`](crate::AlignedBuf).
#[derive(Debug)]
pub struct File {
    raw: Box<dyn DiskFile>,
    path: PathBuf,
    process: Process,
    policy: SyncPolicy,
    counters: Arc<Counters>,
    size: AtomicU64,
    grew: AtomicBool,
    /// Held across a sync, because the kernel reports a failure to only one of two at once. A
    /// write-through write counts as one: if two direct ones overlap in time, btrfs may store one
    /// without its checksums, and it cannot be read after a power cut.
    sync_turn: Mutex<()>,
    failure: std::sync::OnceLock<Error>,
}

impl File {
    pub(crate) fn new(
        raw: Box<dyn DiskFile>,
        path: &Path,
        policy: SyncPolicy,
        counters: Arc<Counters>,
    ) -> Result<Self> {
        let size = raw.size().map_err(|cause| Error::io("read the size", path, cause))?;
        Ok(Self {
            raw,
            path: path.into(),
            process: Process::current(),
            policy,
            counters,
            size: size.into(),
            grew: false.into(),
            sync_turn: Mutex::new(()),
            failure: std::sync::OnceLock::new(),
        })
    }

    /// Where the file was opened.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The same file, after it was renamed to `path`.
    pub(crate) fn renamed(self, path: &Path) -> Self {
        Self { path: path.into(), ..self }
    }

    /// The size at opening, as changed through this handle since.
    pub fn size(&self) -> u64 {
        self.size.load(SeqCst)
    }

    /// Reads the size again, for a file that another process writes.
    pub fn refresh_size(&self) -> Result<()> {
        let size =
            self.raw.size().map_err(|cause| Error::io("read the size", &self.path, cause))?;
        self.size.store(size, SeqCst);
        Ok(())
    }

    /// What offsets and lengths must be multiples of: 1, or a divisor of a page.
    pub fn alignment(&self) -> usize {
        self.raw.alignment()
    }

    /// Whether I/O bypasses the page cache.
    pub fn is_direct(&self) -> bool {
        self.alignment() > 1
    }

    /// Fills `buf` from `offset`. A file that ends too soon is damaged.
    pub fn read(&self, buf: &mut [u8], offset: u64) -> Result<()> {
        self.finish_read(&mut ReadRequest::new(offset, buf))
    }

    /// Fills `buf` from the start of a buffered file, but for the pages that cannot be read.
    /// It fails only in a shortage, which is no fault of theirs.
    pub fn read_remains(&self, buf: &mut [u8]) -> Result<()> {
        for (page, offset) in buf.chunks_mut(PAGE_BYTES).zip((0..).step_by(PAGE_BYTES)) {
            match self.read(page, offset) {
                Err(error) if error.is_shortage() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Fills every request, in parallel where the system allows.
    pub fn read_batch(&self, requests: &mut [ReadRequest<'_>]) -> Result<()> {
        if requests.len() > 1 {
            self.raw.read_parallel(requests);
        }
        requests.iter_mut().try_for_each(|request| self.finish_read(request))
    }

    fn finish_read(&self, request: &mut ReadRequest<'_>) -> Result<()> {
        self.counters.count_read(request.buf.len());
        while request.filled < request.buf.len() {
            let offset = request.offset + request.filled as u64;
            // Only the end of the file leaves a direct read unaligned.
            let read = if request.filled.is_multiple_of(self.alignment()) {
                self.raw.read_at(&mut request.buf[request.filled..], offset)
            } else {
                Ok(0)
            };
            match read {
                Ok(0) => return Err(Error::damaged(&self.path, offset, "the file ends too soon")),
                Ok(count) => request.filled += count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => {
                    return Err(Error::io(&format!("read at byte {offset}"), &self.path, cause));
                }
            }
        }
        Ok(())
    }

    /// Writes all of `buf` at `offset`.
    pub fn write(&self, buf: &[u8], offset: u64) -> Result<()> {
        self.write_gathered(&mut [IoSlice::new(buf)], offset)
    }

    /// Writes all of `bufs`, end to end, at `offset`. A direct write has them all in flight at once.
    pub fn write_gathered(&self, mut bufs: &mut [IoSlice<'_>], mut offset: u64) -> Result<()> {
        let (through, mut retries) = (self.raw.writes_through(), 0);
        let _turn = match through {
            true => Some(self.take_turn()?),
            false => self.check_usable().map(|()| None)?,
        };
        self.counters.count_write(bufs.iter().map(|buf| buf.len()).sum());
        IoSlice::advance_slices(&mut bufs, 0);
        while !bufs.is_empty() {
            let _span = through.then(|| {
                self.counters.count_sync();
                SyncSite("write-through").enter(&self.path)
            });
            let written = match &*bufs {
                [only] => self.raw.write_at(only, offset),
                several => self.raw.write_gathered_at(several, offset),
            };
            let cause = match written {
                Ok(0) => io::ErrorKind::WriteZero.into(),
                Ok(count) => {
                    IoSlice::advance_slices(&mut bufs, count);
                    offset += count as u64;
                    self.note_size(offset);
                    continue;
                }
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) if !through && is_shortage(&cause) && retries < SHORTAGE_RETRIES => {
                    retries += 1;
                    std::thread::sleep(SHORTAGE_PAUSE);
                    continue;
                }
                Err(cause) => cause,
            };
            return Err(if through {
                self.fail(cause)
            } else {
                Error::io(&format!("write at byte {offset}"), &self.path, cause)
            });
        }
        Ok(())
    }

    /// Makes the file durable, as far as its policy allows. After one failure, every write and
    /// sync fails: the kernel has by then dropped the pages that it could not write.
    pub fn sync(&self, site: SyncSite) -> Result<()> {
        let _turn = self.take_turn()?;
        let grew = self.grew.swap(false, SeqCst);
        let needed = match self.policy {
            SyncPolicy::Never => false,
            SyncPolicy::AfterGrowth if self.is_direct() => grew,
            _ => grew || !self.raw.writes_through(),
        };
        if !needed {
            return Ok(());
        }
        self.counters.count_sync();
        let _span = site.enter(&self.path);
        self.raw.sync(site).map_err(|cause| self.fail(cause))
    }

    /// Makes the file and all its metadata durable, whatever its policy, as `fsync` does.
    pub fn sync_all(&self, site: SyncSite) -> Result<()> {
        let _turn = self.take_turn()?;
        self.counters.count_sync();
        let _span = site.enter(&self.path);
        self.raw.sync_all(site).map_err(|cause| self.fail(cause))
    }

    /// Makes durable what other handles or processes wrote, even if this one writes through.
    pub fn sync_inherited(&self, site: SyncSite) -> Result<()> {
        self.grew.store(true, SeqCst);
        self.sync(site)
    }

    /// Grows the file to `size` and sets the space aside, so that a full disk shows now.
    pub fn reserve(&self, size: u64) -> Result<()> {
        self.process.check(&self.path)?;
        let old = self.size();
        if size > old {
            let reserved = self.raw.reserve(old, size - old);
            reserved.map_err(|cause| Error::io("grow the file", &self.path, cause))?;
            self.note_size(size);
        }
        Ok(())
    }

    /// Turns all from `offset` on into a hole, and says whether the file system can.
    pub fn punch_from(&self, offset: u64) -> Result<bool> {
        self.process.check(&self.path)?;
        let Some(len @ 1..) = self.size().checked_sub(offset) else { return Ok(true) };
        match self.raw.punch(offset, len) {
            Ok(()) => Ok(true),
            Err(cause) if cause.kind() == io::ErrorKind::Unsupported => Ok(false),
            Err(cause) => Err(Error::io("punch a hole", &self.path, cause)),
        }
    }

    /// Cuts the file to `size`. Without a journal, a power cut may then take synced bytes before
    /// the new end, unless what follows is durably [a hole](Self::punch_from).
    pub fn truncate(&self, size: u64) -> Result<()> {
        self.process.check(&self.path)?;
        self.raw.resize(size).map_err(|cause| Error::io("truncate", &self.path, cause))?;
        self.size.store(size, SeqCst);
        Ok(())
    }

    fn note_size(&self, size: u64) {
        if size > self.size() {
            self.size.fetch_max(size, SeqCst);
            self.grew.store(true, SeqCst);
        }
    }

    /// Fails once a sync has, or a write that stood for one, and in a forked child.
    pub fn check_usable(&self) -> Result<()> {
        self.process.check(&self.path)?;
        self.check_unfailed()
    }

    /// Waits until no other sync runs, and fails if the file is not usable by then.
    fn take_turn(&self) -> Result<MutexGuard<'_, ()>> {
        // This comes first, because in a forked child the lock may be held for ever.
        self.process.check(&self.path)?;
        let turn = self.sync_turn.lock();
        self.check_unfailed().map(|()| turn)
    }

    fn check_unfailed(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    fn fail(&self, cause: io::Error) -> Error {
        self.failure.get_or_init(|| Error::sync_failed(&self.path, cause)).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A write-through file that fails a write or a sync which begins during another.
    #[derive(Debug, Default)]
    struct OneAtATime(AtomicBool);

    impl DiskFile for OneAtATime {
        fn write_at(&self, buf: &[u8], _: u64) -> io::Result<usize> {
            self.sync(SyncSite("write-through")).map(|()| buf.len())
        }

        fn sync(&self, _: SyncSite) -> io::Result<()> {
            if self.0.swap(true, SeqCst) {
                return Err(io::Error::other("two at once"));
            }
            std::thread::sleep(Duration::from_millis(10));
            self.0.store(false, SeqCst);
            Ok(())
        }

        fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<usize> {
            Ok(0)
        }

        fn size(&self) -> io::Result<u64> {
            Ok(0)
        }

        fn resize(&self, _: u64) -> io::Result<()> {
            Ok(())
        }

        fn reserve(&self, _: u64, _: u64) -> io::Result<()> {
            Ok(())
        }

        fn alignment(&self) -> usize {
            1
        }

        fn writes_through(&self) -> bool {
            true
        }
    }

    #[test]
    fn write_through_writes_take_turns_with_each_other_and_with_syncs() {
        let raw = Box::new(OneAtATime::default());
        let file = &File::new(raw, Path::new("f"), SyncPolicy::Always, Arc::default()).unwrap();
        std::thread::scope(|scope| {
            for offset in 0..4 {
                scope.spawn(move || file.write(b"x", offset).unwrap());
            }
            file.sync_all(SyncSite("write-through")).unwrap();
        });
    }
}
