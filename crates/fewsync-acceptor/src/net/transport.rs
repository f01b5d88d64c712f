use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Stopper;

/// A stream of bytes in both directions.
pub trait Transport: Send {
    /// Reads some bytes, or none at the end. Gives `None` if nothing comes within `wait`.
    fn receive(&mut self, buf: &mut [u8], wait: Duration) -> io::Result<Option<usize>>;

    /// Writes all of `bytes`, unless the peer takes none for as long as `patience`.
    fn send(&mut self, bytes: &[u8], patience: Duration) -> io::Result<()>;

    /// Tells the peer that nothing more will be sent.
    fn finish(&mut self) {}
}

/// A connected socket. Another thread may hold it too, to shut it down.
#[derive(Debug)]
pub(crate) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Stream {
    pub(crate) fn shut_down(&self, how: Shutdown) {
        let _ = match self {
            Self::Tcp(stream) => stream.shutdown(how),
            Self::Unix(stream) => stream.shutdown(how),
        };
    }
}

/// How soon a wait notices its [`Stopper`].
const STOP_PERIOD: Duration = Duration::from_millis(100);

pub(crate) struct Socket {
    stream: Arc<Stream>,
    /// Once it is stopped, a call that would wait fails.
    stopper: Option<Stopper>,
}

impl Socket {
    pub(crate) fn new(stream: Arc<Stream>, stopper: Option<Stopper>) -> io::Result<Self> {
        match &*stream {
            Stream::Tcp(stream) => {
                stream.set_nodelay(true).and_then(|()| stream.set_nonblocking(true))
            }
            Stream::Unix(stream) => stream.set_nonblocking(true),
        }?;
        Ok(Self { stream, stopper })
    }

    /// Repeats `call` while it would block, for up to `wait`.
    fn attempt(
        &self,
        ready: PollFlags,
        wait: Duration,
        mut call: impl FnMut(&Stream) -> io::Result<usize>,
    ) -> io::Result<Option<usize>> {
        let mut began = None;
        loop {
            match call(&self.stream) {
                Err(cause)
                    if matches!(
                        cause.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                outcome => return outcome.map(Some),
            }
            let left = match (
                wait.saturating_sub(began.get_or_insert_with(Instant::now).elapsed()),
                &self.stopper,
            ) {
                (Duration::ZERO, _) => return Ok(None),
                (_, Some(stopper)) if stopper.is_stopped() => {
                    return Err(io::Error::other("stopped"));
                }
                (left, Some(_)) => left.min(STOP_PERIOD),
                (left, None) => left,
            };
            let watched = match &*self.stream {
                Stream::Tcp(stream) => PollFd::new(stream, ready),
                Stream::Unix(stream) => PollFd::new(stream, ready),
            };
            match poll(&mut [watched], Timespec::try_from(left).ok().as_ref()) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
    }
}

impl Transport for Socket {
    fn receive(&mut self, buf: &mut [u8], wait: Duration) -> io::Result<Option<usize>> {
        self.attempt(PollFlags::IN, wait, |stream| match stream {
            Stream::Tcp(stream) => (&*stream).read(buf),
            Stream::Unix(stream) => (&*stream).read(buf),
        })
    }

    fn send(&mut self, mut bytes: &[u8], patience: Duration) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self.attempt(PollFlags::OUT, patience, |stream| match stream {
                Stream::Tcp(stream) => (&*stream).write(bytes),
                Stream::Unix(stream) => (&*stream).write(bytes),
            })?;
            bytes = &bytes[sent.ok_or(io::ErrorKind::TimedOut)?..];
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.stream.shut_down(Shutdown::Write);
    }
}

/// Stands in while a transport is being replaced.
pub(super) struct Closed;

impl Transport for Closed {
    fn receive(&mut self, _: &mut [u8], _: Duration) -> io::Result<Option<usize>> {
        Ok(Some(0))
    }

    fn send(&mut self, _: &[u8], _: Duration) -> io::Result<()> {
        Err(io::ErrorKind::BrokenPipe.into())
    }
}
