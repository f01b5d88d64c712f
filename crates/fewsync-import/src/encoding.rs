//! Turns an input's bytes into UTF-8, with `encoding_rs_io`.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, GB18030, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::charset::{Basis, Charset, Choice};
use crate::head::{HEAD_BYTES, Head, Input};
use crate::{Error, ReadOptions, Result};

/// The ASCII that the detector sees before the first other byte, so that it has the whole word.
const CONTEXT_BYTES: usize = 32;

/// The start of a file that is no text, and the remedy.
const NOT_TEXT: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"\x1f\x8b", "compressed with gzip; pipe it through gunzip"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through unzstd"),
    (b"PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"),
    (b"SQLite format 3\0", "an SQLite database; export a table as CSV"),
    (b"\xff\xfe\0\0", "in UTF-32; save it as UTF-8"),
    (b"\0\0\xfe\xff", "in UTF-32; save it as UTF-8"),
];

/// The input as UTF-8 without a byte-order mark. What was malformed is left for [`Charset::check`].
pub(crate) fn decode(
    mut head: Head,
    options: &ReadOptions,
    notices: &mut Vec<String>,
) -> Result<(Head, Charset)> {
    if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| head.bytes.starts_with(magic)) {
        return Err(Error::Invalid(format!("it is {what}")));
    }
    let given = options.encoding.map(|given| given.0);
    let choice = if let Some((encoding, mark_len)) = Encoding::for_bom(&head.bytes) {
        head.bytes.drain(..mark_len);
        if given.is_some_and(|given| given != encoding) {
            let name = encoding.name();
            notices.push(format!("its byte-order mark says {name}, which overrides --encoding"));
        }
        Some(Choice { encoding, basis: Basis::ByteOrderMark })
    } else if let Some(encoding) = given {
        Some(Choice { encoding, basis: Basis::Given })
    } else if let Some(encoding) = unmarked_utf16(&head.bytes) {
        Some(Choice { encoding, basis: Basis::Evident })
    } else {
        (!head.bytes.is_ascii()).then(|| Choice::detect(&head.bytes, head.rest.is_some()))
    };
    let charset = Charset::default();
    match choice {
        Some(choice) => head = decode_head(head, charset.settle(choice).encoding)?,
        None => head.rest = head.rest.map(|rest| AsciiSoFar::wrap(rest, &charset, options.live)),
    }
    // In little-endian UTF-16, the zero of the line's end comes after it.
    let first_line = head.bytes.iter().take_while(|byte| !b"\r\n".contains(byte)).count();
    if head.bytes.iter().take(first_line + 2).any(|byte| *byte == 0) {
        return Err(Error::Invalid(
            "it is not text: its first line has a zero byte; if it is UTF-16, use --encoding utf-16le or utf-16be".into(),
        ));
    }
    Ok((head, charset))
}

/// Latin letters in UTF-16 have a zero in every other byte. The detector does not know UTF-16.
fn unmarked_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let pairs = bytes.as_chunks::<2>().0.iter().take(256);
    let count = |at: usize| pairs.clone().filter(|pair| pair[at] == 0 && pair[1 - at] != 0).count();
    [(UTF_16LE, count(1)), (UTF_16BE, count(0))]
        .into_iter()
        .find(|(_, count)| 2 * count > pairs.len())
        .map(|(encoding, _)| encoding)
}

/// Decodes the head without reading on, since a live input may have nothing more yet.
fn decode_head(head: Head, encoding: &'static Encoding) -> io::Result<Head> {
    if encoding == UTF_8 {
        return Ok(head);
    }
    let rest = head.rest.map(|rest| -> Input { Box::new(EndOfHead { passed: false }.chain(rest)) });
    let mut decoded = decoder(Head { rest, ..head }.into_input(), encoding);
    let mut bytes = Vec::new();
    match decoded.read_to_end(&mut bytes) {
        Ok(_) => Ok(Head { bytes, rest: None }),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            Ok(Head { bytes, rest: Some(decoded) })
        }
        Err(error) => Err(error),
    }
}

/// Stops a reader once, without ending its input.
struct EndOfHead {
    passed: bool,
}

impl Read for EndOfHead {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        if std::mem::replace(&mut self.passed, true) {
            Ok(0)
        } else {
            Err(ErrorKind::WouldBlock.into())
        }
    }
}

fn decoder(input: Input, encoding: &'static Encoding) -> Input {
    if encoding == UTF_8 {
        return input;
    }
    let genuine = Arc::new(AtomicU64::new(0));
    let input =
        CountReplacements { input, encoding, last_bytes: 0, len: 0, count: genuine.clone() };
    let decoded = DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(input);
    // With a large buffer, each read gives whole characters.
    Box::new(BufReader::new(MarkMalformed { decoded, genuine, seen: 0 }))
}

/// Counts each U+FFFD that the input itself spells, which is text like any other.
struct CountReplacements {
    input: Input,
    encoding: &'static Encoding,
    last_bytes: u32,
    len: u64,
    count: Arc<AtomicU64>,
}

impl Read for CountReplacements {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let len = self.input.read(buf)?;
        let (spelling, mask, alignment) = match self.encoding {
            encoding if encoding == UTF_16LE => (0xfdff, 0xffff, 2),
            encoding if encoding == UTF_16BE => (0xfffd, 0xffff, 2),
            encoding if encoding == GB18030 => (0x8431_a437, u32::MAX, 1),
            _ => return Ok(len),
        };
        for byte in &buf[..len] {
            self.last_bytes = self.last_bytes << 8 | u32::from(*byte);
            self.len += 1;
            if self.last_bytes & mask == spelling && self.len.is_multiple_of(alignment) {
                self.count.fetch_add(1, Ordering::Relaxed);
            }
        }
        Ok(len)
    }
}

/// The decoder reports no errors, and writes U+FFFD for what is malformed. This makes those
/// invalid UTF-8, so that the reader of records refuses them and can name the line.
struct MarkMalformed<R> {
    decoded: R,
    genuine: Arc<AtomicU64>,
    seen: u64,
}

impl<R: Read> Read for MarkMalformed<R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let len = self.decoded.read(buf)?;
        for at in 0..len {
            if buf[at] == 0xef && buf[at..len].starts_with("\u{fffd}".as_bytes()) {
                self.seen += 1;
                if self.seen > self.genuine.load(Ordering::Relaxed) {
                    buf[at] = 0xff;
                }
            }
        }
        Ok(len)
    }
}

/// The rest of an input whose head is ASCII. The text from its first other byte on decides.
struct AsciiSoFar {
    input: BufReader<Input>,
    is_settled: bool,
    is_live: bool,
    context: Vec<u8>,
    charset: Charset,
}

impl AsciiSoFar {
    fn wrap(input: Input, charset: &Charset, is_live: bool) -> Input {
        let (input, charset) = (BufReader::with_capacity(64 << 10, input), charset.clone());
        Box::new(Self { input, is_settled: false, is_live, context: Vec::new(), charset })
    }

    fn settle(&mut self) -> io::Result<()> {
        let mut sample = std::mem::take(&mut self.context);
        let start = sample.len();
        let mut ahead = self.input.by_ref().take(HEAD_BYTES as u64);
        if self.is_live {
            ahead.read_until(b'\n', &mut sample)?;
        } else {
            ahead.read_to_end(&mut sample)?;
        }
        let choice = Choice::detect(&sample, ahead.limit() == 0);
        let rest = std::mem::replace(&mut self.input, BufReader::new(Box::new(io::empty())));
        let input = Box::new(Cursor::new(sample.split_off(start)).chain(rest));
        self.input = BufReader::new(decoder(input, self.charset.settle(choice).encoding));
        self.is_settled = true;
        Ok(())
    }
}

impl Read for AsciiSoFar {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if !self.is_settled {
            let ahead = self.input.fill_buf()?;
            let ahead = &ahead[..ahead.len().min(buf.len())];
            let len = Encoding::ascii_valid_up_to(ahead);
            if len > 0 || ahead.is_empty() {
                ahead[len.saturating_sub(CONTEXT_BYTES)..len].clone_into(&mut self.context);
                return self.input.read(&mut buf[..len]);
            }
            self.settle()?;
        }
        self.input.read(buf)
    }
}
