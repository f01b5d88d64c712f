//! The simulated system calls.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::locks::Held;
use super::{Content, Fault, Node, SimDisk, State};
use crate::sync::MutexGuard;
use crate::{Access, DirId, DirLock, Disk, DiskFile, DiskRangeLocks, OpenMode, SyncSite};

/// How soon a sync that has begun notices a new delay.
const SYNC_DELAY_STEP: Duration = Duration::from_millis(20);

impl State {
    /// Counts a call, and fails it if that was planned.
    fn call(&mut self) -> io::Result<()> {
        if self.halted {
            return Err(io::Error::other("the simulated machine has stopped"));
        }
        let is_own = |(name, _): &mut (&str, Fault)| std::thread::current().name() == Some(name);
        let fault = self.planned.take_if(|(at, _)| *at == self.calls).map(|(_, fault)| fault);
        let fault = fault.or_else(|| Some(self.planned_for_thread.take_if(is_own)?.1));
        self.calls += 1;
        self.halted = fault == Some(Fault::Halt);
        self.is_short = fault == Some(Fault::Short);
        self.lacks_descriptors |= fault == Some(Fault::NoDescriptors);
        match fault {
            None | Some(Fault::Short | Fault::NoDescriptors) => Ok(()),
            Some(Fault::NoMemory) => Err(io::Error::from_raw_os_error(libc::ENOMEM)),
            Some(Fault::Panic) => panic!("simulated panic"),
            Some(Fault::Full) => Err(ErrorKind::StorageFull.into()),
            Some(Fault::Io | Fault::Halt) => Err(io::Error::other("simulated I/O error")),
        }
    }

    fn check_descriptors(&self) -> io::Result<()> {
        if self.lacks_descriptors {
            Err(io::Error::from_raw_os_error(libc::EMFILE))
        } else {
            Ok(())
        }
    }

    fn keep_moment(&mut self) {
        if self.moments.is_some() && !self.halted {
            let moment = self.copy();
            self.moments.get_or_insert_default().push(moment);
        }
    }

    fn changing_call(&mut self) -> io::Result<()> {
        self.keep_moment();
        self.call()?;
        if self.read_only { Err(ErrorKind::ReadOnlyFilesystem.into()) } else { Ok(()) }
    }

    /// Records a sync, and says whether to carry it out.
    fn note_sync(&mut self, site: SyncSite) -> bool {
        self.syncs.push(site);
        self.omitted != Some(site.0)
    }

    fn available(&self) -> usize {
        let size_of = |(_, node)| match node {
            Node::File(id) => self.files[&id].visible.len(),
            Node::Dir => 0,
        };
        self.capacity.saturating_sub(self.names.entries().map(size_of).sum())
    }

    fn check_room(&self, id: usize, size: usize) -> io::Result<()> {
        let growth = size.saturating_sub(self.files[&id].visible.len());
        if growth > 0 && growth > self.available() {
            Err(ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    /// How much of a read or write to do.
    fn shorten(&mut self, len: usize, alignment: usize) -> io::Result<usize> {
        if self.is_short && len > alignment {
            self.planned = self.rng.bool().then_some((self.calls, Fault::Full));
            return Ok(self.rng.usize(1..len.div_ceil(alignment)) * alignment);
        }
        if !self.short_calls || len <= alignment {
            return Ok(len);
        }
        match self.rng.u8(..8) {
            0 => Err(ErrorKind::Interrupted.into()),
            1 | 2 => Ok(self.rng.usize(1..=len / alignment) * alignment),
            _ => Ok(len),
        }
    }
}

impl SimDisk {
    /// Begins a call of this handle's process.
    pub(super) fn enter(&self) -> io::Result<MutexGuard<'_, State>> {
        if let Some(hook) = &self.before_each_call {
            (hook.0)();
        }
        let state = self.state.lock();
        // The threads of an ended process still run, and must not touch what the next one makes.
        if state.ended.contains(&self.process)
            || self.opened_after.is_some_and(|restarts| restarts != state.restarts)
        {
            return Err(io::Error::other("the simulated process has ended"));
        }
        Ok(state)
    }

    /// A handle that works until the next restart.
    fn opened(&self, state: &State) -> Self {
        Self { opened_after: Some(state.restarts), ..self.clone() }
    }

    /// The absolute form of `path`, without `.` and `..`.
    fn resolve(&self, path: &Path) -> PathBuf {
        let mut whole = self.dir.clone();
        for part in path.components() {
            match part {
                Component::CurDir => {}
                Component::ParentDir => _ = whole.pop(),
                _ => whole.push(part),
            }
        }
        whole
    }
}

impl Disk for SimDisk {
    fn open_dir(&self, dir: &Path) -> io::Result<Arc<dyn Disk>> {
        let (dir, mut state) = (self.resolve(dir), self.enter()?);
        state.call()?;
        state.check_descriptors()?;
        match state.names.get(&dir)? {
            Node::Dir => Ok(Arc::new(Self { dir, ..self.opened(&state) })),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    /// Directories never move here, so a path identifies one.
    fn identify(&self, dir: &Path) -> io::Result<DirId> {
        let mut hasher = DefaultHasher::new();
        self.resolve(dir).hash(&mut hasher);
        Ok(DirId { device: 0, inode: hasher.finish() })
    }

    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let (path, state) = (&*self.resolve(path), &mut *self.enter()?);
        if mode.access == Access::Read { state.call() } else { state.changing_call() }?;
        state.check_descriptors()?;
        let id = match state.file_id(path) {
            Err(cause)
                if cause.kind() == ErrorKind::NotFound
                    && matches!(mode.access, Access::Create | Access::CreateNew) =>
            {
                let id = state.next_file;
                state.names.change(vec![(path.into(), Some(Node::File(id)))])?;
                state.next_file += 1;
                id
            }
            _ if mode.access == Access::CreateNew => return Err(ErrorKind::AlreadyExists.into()),
            found => found?,
        };
        let content = state.files.entry(id).or_default();
        if mode.access == Access::Create {
            Arc::make_mut(content).resize(0);
        }
        let alignment = if mode.direct { state.direct_alignment } else { 1 };
        Ok(Box::new(SimFile { disk: self.opened(state), id, mode, alignment }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let (path, mut state) = (&*self.resolve(path), self.enter()?);
        if state.names.get(path).is_ok() {
            return state.call().and(Err(ErrorKind::AlreadyExists.into()));
        }
        state.changing_call()?;
        state.names.change(vec![(path.into(), Some(Node::Dir))])
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let (dir, mut state) = (&*self.resolve(dir), self.enter()?);
        state.call()?;
        state.check_descriptors()?;
        state.names.get(dir)?;
        let inside = state.names.entries().filter(|(path, _)| path.parent() == Some(dir));
        Ok(inside.filter_map(|(path, _)| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (&*self.resolve(from), &*self.resolve(to));
        let mut state = self.enter()?;
        state.changing_call()?;
        let node = Node::File(state.file_id(from)?);
        state.names.change(vec![(from.into(), None), (to.into(), Some(node))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (path, mut state) = (&*self.resolve(path), self.enter()?);
        state.changing_call()?;
        state.file_id(path)?;
        state.names.change(vec![(path.into(), None)])
    }

    fn sync_dir(&self, site: SyncSite) -> io::Result<()> {
        let (dir, mut state) = (&*self.dir, self.enter()?);
        state.changing_call().inspect_err(|_| state.has_failed_sync |= !state.halted)?;
        state.names.get(dir)?;
        if state.note_sync(site) {
            state.names.sync(dir);
        }
        Ok(())
    }

    fn lock(&self, dir: &Path, exclusive: bool) -> io::Result<DirLock> {
        let (dir, mut state) = (&*self.resolve(dir), self.enter()?);
        state.call()?;
        state.check_descriptors()?;
        state.names.get(dir)?;
        let held = if exclusive { Held::Exclusive } else { Held::Shared };
        Ok(Box::new(state.locks.take(self, dir.into(), held)?))
    }

    fn range_locks(&self, path: &Path) -> io::Result<Box<dyn DiskRangeLocks>> {
        let (path, mut state) = (self.resolve(path), self.enter()?);
        state.check_descriptors()?;
        state.names.get(&path)?;
        match state.range_lock_failure {
            Some(kind) => Err(kind.into()),
            None => Ok(Box::new(state.locks.take(self, path, Held::Ranges(Vec::new()))?)),
        }
    }

    fn available_bytes(&self, _: &Path) -> Option<u64> {
        Some(self.state.lock().available() as u64)
    }

    fn nonce(&self) -> u64 {
        // A fork may be given a seed that its parent once had.
        let mut state = self.state.lock();
        state.rng.u64(..) ^ state.calls.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

struct SimFile {
    disk: SimDisk,
    id: usize,
    mode: OpenMode,
    alignment: usize,
}

impl std::fmt::Debug for SimFile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "SimFile({})", self.id)
    }
}

impl SimFile {
    fn writable_state(&self) -> io::Result<MutexGuard<'_, State>> {
        if self.mode.access == Access::Read {
            return Err(ErrorKind::PermissionDenied.into());
        }
        self.disk.enter()
    }

    fn content<'a>(
        &self,
        files: &'a mut std::collections::BTreeMap<usize, Arc<Content>>,
    ) -> &'a mut Content {
        Arc::make_mut(files.entry(self.id).or_default())
    }

    fn fail_sync(&self, state: &mut State) {
        if !state.halted {
            state.has_failed_sync = true;
            self.content(&mut state.files).fail_sync(&mut state.rng);
        }
    }

    fn check_aligned(&self, buf: &[u8], offset: u64) -> io::Result<()> {
        if !(buf.as_ptr().addr() | buf.len() | offset as usize).is_multiple_of(self.alignment) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "unaligned direct I/O"));
        }
        Ok(())
    }
}

impl DiskFile for SimFile {
    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        self.check_aligned(buf, offset)?;
        let state = &mut *self.disk.enter()?;
        state.call()?;
        let len = state.shorten(buf.len(), self.alignment)?;
        let rest = state.files[&self.id].visible.get(offset as usize..).unwrap_or_default();
        let len = len.min(rest.len());
        buf[..len].copy_from_slice(&rest[..len]);
        Ok(len)
    }

    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        self.check_aligned(buf, offset)?;
        let state = &mut *self.writable_state()?;
        let offset = offset as usize;
        let was_halted = state.halted;
        if let Err(cause) = state.changing_call() {
            // The failed write may still land, in whole or in part.
            if !was_halted && cause.kind() == ErrorKind::Other {
                let len = state.rng.usize(..=buf.len().div_ceil(crate::SECTOR_BYTES))
                    * crate::SECTOR_BYTES;
                if len > 0 {
                    self.content(&mut state.files).write(&buf[..len.min(buf.len())], offset);
                }
            }
            if self.mode.write_through {
                self.fail_sync(state);
            }
            return Err(cause);
        }
        // A short write ends on a sector, as the kernel's end on a page.
        let unit = self.alignment.max(crate::SECTOR_BYTES);
        let len =
            if offset.is_multiple_of(unit) { state.shorten(buf.len(), unit)? } else { buf.len() };
        state.check_room(self.id, offset + len)?;
        self.content(&mut state.files).write(&buf[..len], offset);
        if self.mode.write_through {
            // Until the call returns, it may be torn like any other write.
            state.keep_moment();
            self.content(&mut state.files).sync_range(offset..offset + len);
        }
        Ok(len)
    }

    fn sync(&self, site: SyncSite) -> io::Result<()> {
        let mut delay = {
            let state = &mut *self.disk.enter()?;
            if let Err(cause) = state.changing_call() {
                self.fail_sync(state);
                return Err(cause);
            }
            if state.note_sync(site) {
                self.content(&mut state.files).sync();
            }
            state.sync_delay
        };
        let mut slept = Duration::ZERO;
        while slept < delay {
            let step = (delay - slept).min(SYNC_DELAY_STEP);
            std::thread::sleep(step);
            (slept, delay) = (slept + step, self.disk.state.lock().sync_delay);
        }
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        let mut state = self.disk.enter()?;
        state.call()?;
        Ok(state.files[&self.id].visible.len() as u64)
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let state = &mut *self.writable_state()?;
        state.changing_call()?;
        state.check_room(self.id, size as usize)?;
        self.content(&mut state.files).resize(size as usize);
        Ok(())
    }

    fn reserve(&self, offset: u64, len: u64) -> io::Result<()> {
        let size = self.disk.enter()?.files[&self.id].visible.len() as u64;
        self.resize(size.max(offset + len))
    }

    fn punch(&self, offset: u64, len: u64) -> io::Result<()> {
        let state = &mut *self.writable_state()?;
        if !state.has_holes {
            return Err(ErrorKind::Unsupported.into());
        }
        state.changing_call()?;
        self.content(&mut state.files).zero(offset as usize..(offset + len) as usize);
        Ok(())
    }

    fn alignment(&self) -> usize {
        self.alignment
    }

    fn writes_through(&self) -> bool {
        self.mode.write_through
    }
}
