//! A tar archive as compressed files of bounded size, written and read on several threads.

use std::io::{self, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use fewsync_disk::sync::Mutex;

use super::codec::BackupCompression;
use super::manifest::crc32c;
use super::record::Piece;
use crate::error::io_error;
use crate::store::Place;
use crate::{Error, Result};

/// What is read ahead at a time.
const CHUNK_BYTES: usize = 1 << 20;
const MOST_THREADS: usize = 4;

/// Each is synced and uploaded alone. A small one holds up the commits on the same disk less, and
/// a large backup should not take very many.
fn piece_bytes(number: usize) -> u64 {
    (16 + number as u64).min(128) << 20
}

type Chunk = io::Result<Vec<u8>>;

/// Runs `work` on a thread of `scope`.
pub(super) fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<thread::ScopedJoinHandle<'scope, T>> {
    let builder = thread::Builder::new().name("fewsync-backup".into());
    builder.spawn_scoped(scope, work).map_err(io_error("start a thread", "".as_ref()))
}

/// The server stalls whenever the thread that reads its socket waits for a core, and a receiver's
/// commits would too. On Linux a thread has a priority of its own.
fn yield_to_others() {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::process::nice(10) {
        tracing::debug!(%error, "compression keeps its priority");
    }
}

/// Passes on what is read from `input`, and has it compressed and stored meanwhile.
pub(super) struct Tee<'a> {
    input: &'a mut dyn Read,
    chunk: Vec<u8>,
    chunk_bytes: usize,
    pub(super) bytes: u64,
    work: mpsc::Sender<(Vec<u8>, SyncSender<Chunk>)>,
    /// Where each chunk will appear, in their order. Its bound is what limits the memory.
    order: SyncSender<Receiver<Chunk>>,
}

impl Tee<'_> {
    fn submit(&mut self) -> io::Result<()> {
        let chunk = std::mem::replace(&mut self.chunk, Vec::with_capacity(self.chunk_bytes));
        let (done, compressed) = mpsc::sync_channel(1);
        // Only the thread that stores can have ended, and its error is the one that is reported.
        let is_sent = self.order.send(compressed).is_ok() && self.work.send((chunk, done)).is_ok();
        if is_sent { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    }

    /// Takes in the rest of the input.
    pub(super) fn finish(&mut self) -> io::Result<()> {
        io::copy(self, &mut io::sink())?;
        if self.chunk.is_empty() { Ok(()) } else { self.submit() }
    }
}

impl Read for Tee<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let room = buf.len().min(self.chunk_bytes - self.chunk.len());
        let count = self.input.read(&mut buf[..room])?;
        self.chunk.extend_from_slice(&buf[..count]);
        self.bytes += count as u64;
        if self.chunk.len() == self.chunk_bytes {
            self.submit()?;
        }
        Ok(count)
    }
}

/// Stores `input` durably, while `inspect` reads it. `name` gives each piece's by its number.
pub(super) fn store<T>(
    place: &Place,
    name: impl Fn(usize) -> String + Send,
    compression: BackupCompression,
    input: &mut dyn Read,
    inspect: impl FnOnce(&mut Tee<'_>) -> Result<T>,
) -> Result<(T, Vec<Piece>)> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let (work, queue) = mpsc::channel::<(Vec<u8>, SyncSender<Chunk>)>();
    let (order, in_order) = mpsc::sync_channel(12);
    let queue = Mutex::new(queue);
    thread::scope(|scope| {
        let mut tee = Tee {
            input,
            chunk: Vec::new(),
            chunk_bytes: compression.frame_bytes(),
            bytes: 0,
            work,
            order,
        };
        let next = || queue.lock().recv();
        for _ in 0..threads {
            spawn(scope, move || {
                yield_to_others();
                while let Ok((chunk, done)) = next() {
                    // Nobody listens after a failure to store.
                    let _ = done.send(compression.compress(chunk));
                }
            })?;
        }
        let storing = spawn(scope, move || store_in_order(place, name, in_order))?;
        let inspected = inspect(&mut tee);
        drop(tee);
        let pieces = join(storing)?;
        Ok((inspected?, pieces))
    })
}

/// Each piece has a thread of its own, so that the next is written while it is synced.
fn store_in_order(
    place: &Place,
    name: impl Fn(usize) -> String,
    in_order: Receiver<Receiver<Chunk>>,
) -> Result<Vec<Piece>> {
    let (mut chunks, mut pieces) = (in_order.into_iter().peekable(), Vec::new());
    thread::scope(|scope| {
        let mut syncing = None;
        while chunks.peek().is_some() {
            let (name, (sender, own)) = (name(pieces.len()), mpsc::sync_channel::<Vec<u8>>(1));
            let writing = spawn(scope, move || {
                place.put_file(&name, |write| own.iter().try_for_each(|chunk| write(&chunk)))
            })?;
            let (mut bytes, mut crc) = (0, crc32c());
            while bytes < piece_bytes(pieces.len())
                && let Some(compressed) = chunks.next()
            {
                let chunk = compressed.recv().map_err(io::Error::other).flatten();
                let chunk = chunk.map_err(io_error("compress", &place.dir))?;
                crc.update(&chunk);
                bytes += chunk.len() as u64;
                if sender.send(chunk).is_err() {
                    join(writing)?;
                    unreachable!("a piece's thread takes every chunk unless it fails");
                }
            }
            drop(sender);
            pieces.push(Piece { bytes, crc32c: crc.finalize() as u32 });
            syncing.replace(writing).map(join).transpose()?;
        }
        Ok::<_, Error>(syncing.map_or(Ok(()), join)?)
    })?;
    Ok(pieces)
}

fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Reads what another thread has read ahead.
pub(crate) struct ReadAhead {
    chunks: Receiver<Chunk>,
    chunk: io::Cursor<Vec<u8>>,
}

impl ReadAhead {
    /// Runs `consume` on this thread, with what `open` gives on another.
    pub(super) fn run<'a, T>(
        open: impl FnOnce() -> io::Result<Box<dyn Read + 'a>> + Send,
        consume: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (sender, chunks) = mpsc::sync_channel(8);
        let read_all = |sender: &SyncSender<Chunk>| {
            let mut input = open()?;
            loop {
                let mut chunk = Vec::with_capacity(CHUNK_BYTES);
                let count = (&mut input).take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
                if count == 0 || sender.send(Ok(chunk)).is_err() {
                    return Ok(());
                }
            }
        };
        thread::scope(|scope| {
            // A consumer that has ended has an error of its own.
            spawn(scope, move || read_all(&sender).map_err(|cause| sender.send(Err(cause))))?;
            consume(&mut Self { chunks, chunk: io::Cursor::default() })
        })
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64
            && let Ok(next) = self.chunks.recv()
        {
            self.chunk = io::Cursor::new(next?);
        }
        self.chunk.read(buf)
    }
}
