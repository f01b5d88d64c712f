//! Makes WAL that PostgreSQL's tools can read, for tests and benchmarks.

use super::{
    Boundary, Crc, Kind, Layout, Lsn, RECORD_ALIGNMENT, RECORD_HEADER_BYTES, SWITCH,
    TRANSACTION_MANAGER,
};

const LOGICAL_MESSAGE: Kind = (21, 0);
const PREFIX: &[u8] = b"p\0";

/// Writes one record after another, with the page headers that fall among them.
#[derive(Clone, Copy, Debug)]
pub struct Records {
    layout: Layout,
    system_id: u64,
    whole: Boundary,
}

impl Records {
    /// Goes on from `from`.
    pub fn new(layout: Layout, system_id: u64, from: Boundary) -> Self {
        Self { layout, system_id, whole: from }
    }

    /// The end of what it has written.
    pub fn whole(&self) -> Boundary {
        self.whole
    }

    /// Adds a logical message.
    pub fn message(&mut self, out: &mut Vec<u8>, payload: &[u8]) {
        let mut fields = [0; 24];
        fields[8..16].copy_from_slice(&(PREFIX.len() as u64).to_le_bytes());
        fields[16..].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        self.put_data(out, LOGICAL_MESSAGE, [&fields, PREFIX, payload]);
    }

    /// Adds the commit of a transaction.
    pub fn commit(&mut self, out: &mut Vec<u8>) {
        self.put_data(out, (TRANSACTION_MANAGER, 0), [&[0; 8], &[], &[]]);
    }

    /// Adds a switch, and the zeros that fill its segment.
    pub fn switch(&mut self, out: &mut Vec<u8>) {
        self.put(out, SWITCH, &[]);
        self.pad(out, self.layout.segment_bytes);
    }

    fn put_data(&mut self, out: &mut Vec<u8>, kind: Kind, [first, second, third]: [&[u8]; 3]) {
        let len = (first.len() + second.len() + third.len()) as u32;
        let [a, b, c, d] = len.to_le_bytes();
        let announcement: &[u8] = if len < 256 { &[255, a] } else { &[254, a, b, c, d] };
        self.put(out, kind, &[announcement, first, second, third]);
    }

    fn put(&mut self, out: &mut Vec<u8>, (manager, operation): Kind, body: &[&[u8]]) {
        let total = RECORD_HEADER_BYTES + body.iter().map(|part| part.len()).sum::<usize>();
        let mut header = [0; RECORD_HEADER_BYTES];
        header[..4].copy_from_slice(&(total as u32).to_le_bytes());
        header[8..16].copy_from_slice(&self.whole.last.unwrap_or_default().get().to_le_bytes());
        (header[16], header[17]) = (operation, manager);
        let crc = body.iter().fold(Crc::EMPTY, |crc, part| crc.with(part)).of_record(&header);
        header[20..].copy_from_slice(&crc);

        let (page_bytes, mut left) = (self.layout.page_bytes, total);
        let Boundary { end: at, last } = &mut self.whole;
        for mut part in std::iter::once(&header[..]).chain(body.iter().copied()) {
            while !part.is_empty() {
                if at.offset_in(page_bytes) == 0 {
                    let continued = if left == total { 0 } else { left as u32 };
                    self.layout.put_header(out, *at, continued, self.system_id);
                    *at = *at + self.layout.header_bytes(*at) as u64;
                }
                if left == total {
                    *last = Some(*at);
                }
                let room = (page_bytes - at.offset_in(page_bytes)) as usize;
                let (now, later) = part.split_at(part.len().min(room));
                out.extend_from_slice(now);
                (*at, left, part) = (*at + now.len() as u64, left - now.len(), later);
            }
        }
        self.pad(out, RECORD_ALIGNMENT);
    }

    fn pad(&mut self, out: &mut Vec<u8>, unit: u64) {
        let end: Lsn = self.whole.end.round_up(unit);
        out.resize(out.len() + (end - self.whole.end) as usize, 0);
        self.whole.end = end;
    }
}
