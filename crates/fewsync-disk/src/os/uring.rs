//! Batched reads through io_uring.
#![expect(unsafe_code, reason = "the kernel fills buffers after the submitting call returns")]

use std::cell::RefCell;
use std::fs;
use std::io;
use std::os::fd::AsRawFd;

use io_uring::{IoUring, opcode, types};

use crate::{PerProcess, ReadRequest};

const DEPTH: usize = 64;

/// A thread's ring. Its queues are shared memory, so a forked child must not touch its parent's.
enum Ring {
    Unopened,
    Open(Box<PerProcess<IoUring>>),
    /// As it is in many containers.
    Forbidden,
}

thread_local! {
    static RING: RefCell<Ring> = const { RefCell::new(Ring::Unopened) };
}

impl Ring {
    fn get(&mut self) -> Option<&mut IoUring> {
        let is_stale = |ring| !PerProcess::owner(ring).is_current();
        if matches!(self, Self::Unopened) || matches!(self, Self::Open(ring) if is_stale(ring)) {
            *self = match IoUring::builder().dontfork().build(DEPTH as u32) {
                Ok(ring) => Self::Open(Box::new(PerProcess::new(ring))),
                // A shortage passes, so the next batch tries again.
                Err(cause) if crate::error::is_shortage(&cause) => Self::Unopened,
                Err(_) => Self::Forbidden,
            };
        }
        match self {
            Self::Open(ring) => Some(ring),
            _ => None,
        }
    }
}

/// Fills what it can. The caller reads the rest with `pread`, which also reports any error.
pub(super) fn read_parallel(file: &fs::File, requests: &mut [ReadRequest<'_>]) {
    let _ = RING.try_with(|own| {
        let mut own = own.borrow_mut();
        let Some(ring) = own.get() else { return };
        if !requests.chunks_mut(DEPTH).all(|group| read_group(ring, file, group)) {
            *own = Ring::Unopened;
        }
    });
}

/// Returns with no read in flight. After `false` the ring may hold unsent entries, and must be
/// dropped without another submit.
fn read_group(ring: &mut IoUring, file: &fs::File, requests: &mut [ReadRequest<'_>]) -> bool {
    for (number, request) in requests.iter_mut().enumerate() {
        let len = u32::try_from(request.buf.len()).unwrap_or(1 << 30);
        let read = opcode::Read::new(types::Fd(file.as_raw_fd()), request.buf.as_mut_ptr(), len);
        let entry = read.offset(request.offset).build().user_data(number as u64);
        // SAFETY: the buffer and the descriptor are borrowed for this whole call. It returns only
        // once the kernel has completed every entry that it took, and an entry that it did not
        // take is dropped with the ring.
        if unsafe { ring.submission().push(&entry) }.is_err() {
            return false;
        }
    }
    let mut healthy = true;
    let mut completed = 0;
    loop {
        if healthy {
            healthy = match ring.submit_and_wait(requests.len() - completed) {
                Ok(_) => true,
                Err(cause) => cause.kind() == io::ErrorKind::Interrupted,
            };
        } else {
            // Completions arrive without a call into the ring.
            std::thread::yield_now();
        }
        for completion in ring.completion() {
            let filled = usize::try_from(completion.result()).unwrap_or(0);
            requests[completion.user_data() as usize].filled = filled;
            completed += 1;
        }
        let unsent = if healthy { 0 } else { ring.submission().len() };
        if completed + unsent == requests.len() {
            return healthy;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fills_a_batch_exactly_when_the_system_allows_a_ring() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        fs::write(&path, (0..=255).collect::<Vec<u8>>()).unwrap();
        let mut bytes = [0; 200];
        let mut requests: Vec<_> =
            (0..).zip(bytes.chunks_mut(1)).map(|(at, buf)| ReadRequest::new(at, buf)).collect();

        read_parallel(&fs::File::open(&path).unwrap(), &mut requests);

        let allowed = IoUring::new(1).is_ok();
        for request in &requests {
            assert_eq!(request.filled, usize::from(allowed));
            assert_eq!(u64::from(request.buf[0]), if allowed { request.offset } else { 0 });
        }
    }
}
