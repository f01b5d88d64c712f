//! Reads the start of an input, which decides how all of it is read.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::MAX_RECORD_BYTES;

pub(crate) const HEAD_BYTES: usize = 4 << 20;
const PIECE_BYTES: usize = 64 << 10;

/// A live input that is silent for this long has shown all that it will for now.
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) type Input = Box<dyn Read + Send>;

pub(crate) struct Head {
    pub(crate) bytes: Vec<u8>,
    /// `None` if the head is the whole input.
    pub(crate) rest: Option<Input>,
}

impl Head {
    pub(crate) fn read(mut input: Input) -> io::Result<Self> {
        let mut bytes = Vec::new();
        input.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut bytes)?;
        Ok(Self { rest: (bytes.len() == HEAD_BYTES).then_some(input), bytes })
    }

    /// Stops at a pause too, once `is_enough` says that there is a row to commit.
    pub(crate) fn read_live(
        mut input: Input,
        is_enough: impl Fn(&[u8]) -> bool,
    ) -> io::Result<Self> {
        let (sender, pieces) = mpsc::sync_channel(4);
        std::thread::Builder::new().spawn(move || {
            let mut buf = vec![0; PIECE_BYTES];
            loop {
                let piece = match input.read(&mut buf) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|len| buf[..len].to_vec()),
                };
                if sender.send(piece).is_err() {
                    return;
                }
            }
        })?;
        let mut bytes = Vec::new();
        while bytes.len() < HEAD_BYTES {
            match pieces.recv_timeout(PAUSE) {
                Ok(piece) => bytes.extend(piece?),
                Err(RecvTimeoutError::Timeout) if is_enough(&bytes) => break,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(Self { bytes, rest: None }),
            }
        }
        Ok(Self { bytes, rest: Some(Box::new(Piped { pieces, piece: Cursor::default() })) })
    }

    /// Reads on until a whole line that is not blank follows those `skipped`, or more than a record may.
    pub(crate) fn finish_first_line(&mut self, skipped: u64) -> io::Result<()> {
        let lines = self.bytes.split_inclusive(|byte| *byte == b'\n');
        let mut lines = lines.skip(usize::try_from(skipped).unwrap_or(usize::MAX));
        if !lines.any(|line| line.ends_with(b"\n") && !line.trim_ascii().is_empty())
            && let Some(rest) = self.rest.take()
        {
            let mut rest = BufReader::new(rest);
            let mut line = rest.by_ref().take(MAX_RECORD_BYTES as u64);
            let len = line.read_until(b'\n', &mut self.bytes)?;
            if len == MAX_RECORD_BYTES || self.bytes.ends_with(b"\n") {
                self.rest = Some(Box::new(rest));
            }
        }
        Ok(())
    }

    pub(crate) fn into_input(self) -> Input {
        Box::new(Cursor::new(self.bytes).chain(self.rest.unwrap_or_else(|| Box::new(io::empty()))))
    }
}

struct Piped {
    pieces: Receiver<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
}

impl Read for Piped {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = Cursor::new(self.pieces.recv().unwrap_or(Ok(Vec::new()))?);
        }
        self.piece.read(buf)
    }
}
