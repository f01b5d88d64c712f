use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A stream of bytes in both directions.
pub trait Transport: Send {
    /// Reads some bytes, or none at the end. Gives `None` if nothing comes within `wait`.
    fn receive(&mut self, buf: &mut [u8], wait: Duration) -> io::Result<Option<usize>>;

    /// Writes all of `bytes`, unless the peer takes none for as long as `patience`.
    fn send(&mut self, bytes: &[u8], patience: Duration) -> io::Result<()>;

    /// Tells the peer that nothing more will be sent.
    fn finish(&mut self) {}
}

/// Another thread may hold the stream too, to shut it down.
pub(crate) struct Socket(Arc<TcpStream>);

impl Socket {
    pub(crate) fn new(stream: Arc<TcpStream>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Self(stream))
    }

    /// Repeats `call` while it would block, for up to `wait`.
    fn attempt(
        &self,
        ready: PollFlags,
        wait: Duration,
        mut call: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<Option<usize>> {
        let mut began = None;
        loop {
            match call(&self.0) {
                Err(cause)
                    if matches!(
                        cause.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                outcome => return outcome.map(Some),
            }
            let left = wait.saturating_sub(began.get_or_insert_with(Instant::now).elapsed());
            if left.is_zero() {
                return Ok(None);
            }
            match poll(&mut [PollFd::new(&*self.0, ready)], Timespec::try_from(left).ok().as_ref())
            {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
    }
}

impl Transport for Socket {
    fn receive(&mut self, buf: &mut [u8], wait: Duration) -> io::Result<Option<usize>> {
        self.attempt(PollFlags::IN, wait, |mut stream| stream.read(buf))
    }

    fn send(&mut self, mut bytes: &[u8], patience: Duration) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self.attempt(PollFlags::OUT, patience, |mut stream| stream.write(bytes))?;
            bytes = &bytes[sent.ok_or(io::ErrorKind::TimedOut)?..];
        }
        Ok(())
    }

    fn finish(&mut self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}
