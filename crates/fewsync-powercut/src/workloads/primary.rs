//! The WAL of an imaginary PostgreSQL, which every round makes again from its beginning.

use fewsync_acceptor::Lsn;
use fewsync_acceptor::rig::{Boundary, Layout, Records};

use super::payload;
use crate::Result;

pub(super) const SEGMENT_BYTES: u32 = 1 << 20;
pub(super) const PG_VERSION: u32 = 170_005;
pub(super) const SYSTEM_ID: u64 = 7;
pub(super) const ORIGIN: Lsn = Lsn::new(16 << 20);

pub(super) struct Primary {
    pub(super) layout: Layout,
    records: Records,
    bytes: Vec<u8>,
}

impl Primary {
    pub(super) fn new() -> Result<Self> {
        let layout = Layout::of_version(PG_VERSION, SEGMENT_BYTES.into())?;
        let records = Records::new(layout, SYSTEM_ID, Boundary::first(ORIGIN));
        Ok(Self { layout, records, bytes: Vec::new() })
    }

    pub(super) fn end(&self) -> Lsn {
        self.records.whole().end
    }

    /// Adds the record that belongs at this position. Each `salt` has its own.
    pub(super) fn add(&mut self, salt: u64) {
        let body = payload(salt << 40 | self.bytes.len() as u64, 1_200_000);
        self.records.message(&mut self.bytes, &body);
    }

    pub(super) fn from(&self, start: Lsn) -> &[u8] {
        &self.bytes[(start - ORIGIN) as usize..]
    }
}
