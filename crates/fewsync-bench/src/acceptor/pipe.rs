//! A connection within one process.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use fewsync_acceptor::rig::Transport;

/// Together about what a socket holds.
const PIECE_BYTES: usize = 64 << 10;
const PIECES: usize = 64;

pub(super) struct Pipe {
    outgoing: Option<SyncSender<Vec<u8>>>,
    incoming: Receiver<Vec<u8>>,
    piece: io::Cursor<Vec<u8>>,
}

impl Pipe {
    pub(super) fn pair() -> (Self, Self) {
        let ((there, from_here), (here, from_there)) = (sync_channel(PIECES), sync_channel(PIECES));
        let end = |outgoing, incoming| Self {
            outgoing: Some(outgoing),
            incoming,
            piece: io::Cursor::default(),
        };
        (end(there, from_there), end(here, from_here))
    }
}

impl Transport for Pipe {
    fn receive(&mut self, buf: &mut [u8], wait: Duration) -> io::Result<Option<usize>> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = io::Cursor::default();
            match self.incoming.recv_timeout(wait) {
                Ok(piece) => self.piece = io::Cursor::new(piece),
                Err(RecvTimeoutError::Timeout) => return Ok(None),
                Err(RecvTimeoutError::Disconnected) => {}
            }
        }
        io::Read::read(&mut self.piece, buf).map(Some)
    }

    fn send(&mut self, bytes: &[u8], _patience: Duration) -> io::Result<()> {
        let send = |piece: &[u8]| self.outgoing.as_ref()?.send(piece.to_vec()).ok();
        bytes.chunks(PIECE_BYTES).try_for_each(send).ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }

    fn finish(&mut self) {
        self.outgoing = None;
    }
}
