//! UTF-8, UTF-16 and Windows-1252.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use crate::head::{Head, Input};
use crate::{Error, Result};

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

/// Removes a byte-order mark, and turns UTF-16 into UTF-8. Says whether the text is surely UTF-8.
pub(crate) fn normalize(mut head: Head) -> Result<(Head, Charset)> {
    if let Some((_, what)) = NOT_TEXT.iter().find(|(magic, _)| head.bytes.starts_with(magic)) {
        return Err(Error::Invalid(format!("it is {what}")));
    }
    let marked = Encoding::for_bom(&head.bytes);
    head.bytes.drain(..marked.map_or(0, |(_, len)| len));
    let encoding = marked.map(|(encoding, _)| encoding).or_else(|| unmarked_utf16(&head.bytes));
    if let Some(encoding) = encoding.filter(|encoding| *encoding != UTF_8) {
        let mut wide = Utf16 { decoder: encoding.new_decoder_without_bom_handling(), line: 1 };
        let bytes = wide.decode(&head.bytes, head.rest.is_none())?;
        let rest = head.rest.map(|rest| -> Input {
            Box::new(Utf16Reader {
                wide: Some(wide),
                input: BufReader::new(rest),
                decoded: Cursor::default(),
            })
        });
        head = Head { bytes, rest };
    }
    if head.bytes.iter().take_while(|byte| !b"\r\n".contains(byte)).any(|byte| *byte == 0) {
        return Err(Error::Invalid("it is not text: its first line has a zero byte".into()));
    }
    Ok((head, if encoding.is_some() { Charset::Utf8 } else { Charset::Unknown }))
}

/// Latin letters in UTF-16 have a zero in every other byte.
fn unmarked_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let pairs = bytes.as_chunks::<2>().0.iter().take(256);
    let count = |at: usize| pairs.clone().filter(|pair| pair[at] == 0 && pair[1 - at] != 0).count();
    [(UTF_16LE, count(1)), (UTF_16BE, count(0))]
        .into_iter()
        .find(|(_, count)| 2 * count > pairs.len())
        .map(|(encoding, _)| encoding)
}

struct Utf16 {
    decoder: Decoder,
    line: u64,
}

impl Utf16 {
    fn decode(&mut self, bytes: &[u8], last: bool) -> Result<Vec<u8>> {
        let mut out = vec![0; bytes.len() * 2 + 16];
        let (result, _, len) =
            self.decoder.decode_to_utf8_without_replacement(bytes, &mut out, last);
        out.truncate(len);
        self.line += out.iter().filter(|byte| **byte == b'\n').count() as u64;
        match result {
            DecoderResult::InputEmpty => Ok(out),
            _ => Err(Error::at(self.line, "the UTF-16 text is malformed or cut short")),
        }
    }
}

struct Utf16Reader {
    /// `None` after the end.
    wide: Option<Utf16>,
    input: BufReader<Input>,
    decoded: Cursor<Vec<u8>>,
}

impl Read for Utf16Reader {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty()
            && let Some(wide) = &mut self.wide
        {
            let bytes = self.input.fill_buf()?;
            let len = bytes.len();
            self.decoded = Cursor::new(wide.decode(bytes, len == 0).map_err(io::Error::other)?);
            self.input.consume(len);
            self.wide.take_if(|_| len == 0);
        }
        self.decoded.read(buf)
    }
}

/// The first text that is not ASCII decides, however late it comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Charset {
    Unknown,
    Utf8,
    Windows1252,
}

impl Charset {
    pub(crate) fn decode<'a>(&mut self, bytes: &'a [u8], line: u64) -> Result<Cow<'a, str>> {
        let as_utf8 = str::from_utf8(bytes);
        if *self == Self::Unknown && !bytes.is_ascii() {
            *self = if as_utf8.is_ok() { Self::Utf8 } else { Self::Windows1252 };
        }
        match (*self, as_utf8) {
            (Self::Windows1252, _) => Ok(WINDOWS_1252.decode_without_bom_handling(bytes).0),
            (_, Ok(text)) => Ok(text.into()),
            (_, Err(_)) => Err(Error::at(
                line,
                "this is not UTF-8, as the text before it is; save the file in one encoding",
            )),
        }
    }
}
