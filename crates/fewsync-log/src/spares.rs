//! Makes, opens, reuses and removes segment files, off the commit path.

use fewsync_disk::sync::MutexGuard;
use fewsync_disk::{Access, AlignedBuf, Buffering, Error, ErrorKind, Result, SyncSite};

use crate::Position;
use crate::control::{ControlFile, MAX_FILES};
use crate::segment::{FileNumber, MIN_SEGMENT_BYTES, Segment, SegmentFile};
use crate::state::{OpenSpare, Shared, State};

/// Groups larger than this hardly notice a metadata flush, and would notice writing twice.
const SMALL_GROUP_BYTES: u64 = 256 << 10;
const ZEROS_PER_WRITE: u64 = 256 << 10;
/// Zeroed files stay small, so that making one never takes long. Each of a stream's costs three
/// syncs and no time, so those grow fast and far.
const MAX_ZEROED_BYTES: u64 = 16 << 20;
const ZEROED_GROWTH: u64 = 4;
const STREAM_GROWTH: u64 = 16;

impl Shared {
    pub(crate) fn wants_spare(&self, state: &State) -> bool {
        let is_near = |tail: &Segment| {
            tail.limit() - state.filed < tail.file.size / 2 || tail.file.size > MAX_ZEROED_BYTES
        };
        state.ready.is_empty() && state.live.back().is_some_and(is_near)
    }

    pub(crate) fn has_surplus(&self, state: &State) -> bool {
        let bytes: u64 = state.all_spares().map(|spare| spare.size).sum();
        let needed = (state.reserved - state.filed) + self.options.segment_bytes;
        !state.spares.is_empty()
            && state.all_spares().count() > 1
            && bytes > self.options.spare_bytes.max(needed)
    }

    /// Prepares or removes one file, and says whether there was such work.
    pub(crate) fn maintain(&self) -> Result<bool> {
        // Whoever holds the lock is preparing files already.
        let mut control = self.control.try_lock();
        let Some(Some(control)) = control.as_deref_mut() else { return Ok(false) };
        let mut state = self.state.lock();
        state.check()?;
        if self.wants_spare(&state) {
            drop(state);
            self.open_spare(control, 0)?;
        } else if self.has_surplus(&state) && state.filed == state.reserved {
            let (smallest, durable) = (state.spares.remove(0), state.durable);
            drop(state);
            self.remove_files(control, &[smallest], durable)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Makes sure that the files can hold `bytes` more than is pending.
    pub(crate) fn make_room(&self, bytes: u64) -> Result<()> {
        match self.open_spares(bytes) {
            // Segments that await their sync hold descriptors too.
            Err(error) if error.is_shortage() && self.state.lock().dirty.len() > 1 => {
                self.sync(Position::new(u64::MAX))?;
                self.open_spares(bytes)
            }
            opened => opened,
        }
    }

    fn open_spares(&self, bytes: u64) -> Result<()> {
        let mut control = self.control.lock();
        self.state.lock().check()?;
        let control = control.as_mut().ok_or_else(|| self.closed_error())?;
        loop {
            let mut state = self.state.lock();
            state.check()?;
            let shortfall = state.shortfall(state.reserved + bytes);
            if shortfall == 0 {
                return Ok(());
            }
            let opened = MutexGuard::unlocked(&mut state, || self.open_spare(control, shortfall));
            // A large batch that is refused must not keep the descriptors that it got.
            opened.inspect_err(|_| state.close_unneeded_spares())?;
        }
    }

    /// Opens the largest spare, or else a new one.
    fn open_spare(&self, control: &mut ControlFile, shortfall: u64) -> Result<()> {
        if self.state.lock().spares.is_empty() {
            self.prepare(control, shortfall)?;
        }
        // Only the holder of `control` takes spares away, but a release may add one meanwhile.
        let largest = *self.state.lock().spares.last().expect("there was one, or one was made");
        let opened = OpenSpare::open(&self.dir, &self.options, largest)?;
        let mut state = self.state.lock();
        state.spares.retain(|spare| *spare != largest);
        state.ready.push_back(opened);
        Ok(())
    }

    /// Turns the segments before `start` into spares.
    pub(crate) fn release(&self, start: Position) {
        let mut state = self.state.lock();
        state.start = state.start.max(start.min(state.durable));
        // The next one's header is durable once any of its bytes are.
        while state.live.get(1).is_some_and(|next| next.start < state.start)
            && let Some(oldest) = state.live.pop_front()
        {
            state.add_spare(oldest.file);
        }
        if self.has_surplus(&state) {
            self.spare_due.notify_one();
        }
    }

    /// Removes the spares, and the other segments too if no record is wanted.
    pub(crate) fn shrink(&self) -> Result<()> {
        let mut control = self.control.lock();
        let _held = self.hold_durable_end()?;
        let control = control.as_mut().ok_or_else(|| self.closed_error())?;
        let (unwanted, durable) = {
            let (mut writer, mut state) = (self.writer.lock(), self.state.lock());
            let mut unwanted = state.take_all_spares();
            if state.start == state.durable {
                *writer = Default::default();
                unwanted.extend(state.live.drain(..).map(|segment| segment.file));
            }
            (unwanted, state.durable)
        };
        self.remove_files(control, &unwanted, durable)
    }

    fn remove_files(
        &self,
        control: &mut ControlFile,
        files: &[SegmentFile],
        durable: Position,
    ) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let forget = control.update(SyncSite("log.files"), |control| {
            files.iter().for_each(|file| _ = control.files.remove(&file.number));
            control.confirmed = durable;
        });
        forget.map_err(|error| self.fail(error))?;
        files.iter().try_for_each(|file| self.options.volume.remove(&file.number.path(&self.dir)))
    }

    fn prepare(&self, control: &mut ControlFile, shortfall: u64) -> Result<()> {
        let (largest, group_bytes, durable) = {
            let state = self.state.lock();
            let files = state.files();
            let unsynced = state.reserved - state.durable;
            let group_bytes = state.group.last_bytes.max(unsynced).max(shortfall);
            (files.map(|file| file.size).max().unwrap_or(0), group_bytes, state.durable)
        };
        let zeroed = group_bytes < SMALL_GROUP_BYTES;
        let size = if zeroed {
            (largest * ZEROED_GROWTH).min(MAX_ZEROED_BYTES)
        } else {
            largest * STREAM_GROWTH
        };
        let size = size
            .max(shortfall.next_power_of_two())
            .clamp(MIN_SEGMENT_BYTES, self.options.segment_bytes);
        let number = (0..MAX_FILES).map(FileNumber).find(|n| !control.current.files.contains(n));
        let number = number.ok_or_else(|| {
            let message =
                format!("the log has its limit of {MAX_FILES} segments; drop some records");
            Error::new(ErrorKind::Limit, &self.dir, message)
        })?;

        let mut file = SegmentFile { number, size };
        let mut made = self.create_file(file, zeroed);
        while made.as_ref().is_err_and(|error| error.kind() == ErrorKind::Full)
            && file.size > MIN_SEGMENT_BYTES
        {
            file.size = (file.size / STREAM_GROWTH).next_power_of_two().max(MIN_SEGMENT_BYTES);
            made = self.create_file(file, zeroed);
        }
        if let Err(error) = made {
            // If this fails, the next opening removes the file, since the control file does not list it.
            self.options.volume.discard(&number.path(&self.dir));
            let is_final = error.kind() == ErrorKind::SyncFailed;
            return Err(if is_final { self.fail(error) } else { error });
        }
        let listed = control.update(SyncSite("log.files"), |control| {
            control.files.insert(number);
            control.confirmed = durable;
        });
        listed.map_err(|error| self.fail(error))?;
        self.state.lock().add_spare(file);
        Ok(())
    }

    /// A commit to blocks that were only reserved must also flush the file system's metadata, so
    /// the file is `zeroed` for small commits.
    fn create_file(&self, spare: SegmentFile, zeroed: bool) -> Result<()> {
        let mut policy = self.options.policy;
        policy.write_through = false;
        if policy.buffering == Buffering::Auto {
            policy.buffering = Buffering::Off;
        }
        let volume = &self.options.volume;
        let file = volume.open(&spare.number.path(&self.dir), Access::Create, policy)?;
        file.reserve(spare.size)?;
        if zeroed {
            let zeros = AlignedBuf::zeroed(ZEROS_PER_WRITE as usize);
            for offset in (0..spare.size).step_by(zeros.len()) {
                file.write(&zeros[..ZEROS_PER_WRITE.min(spare.size - offset) as usize], offset)?;
            }
        }
        Segment::unused(spare).write_header(&file, self.log_id)?;
        file.sync(SyncSite("log.prepare"))?;
        volume.sync_dir(&self.dir, SyncSite("log.prepare.name"))
    }
}
