//! PostgreSQL's WAL and its history files.

use std::sync::LazyLock;

use fewsync_acceptor::Lsn;
use fewsync_acceptor::rig::{Boundary, Layout, Lineage, Parser, Records, Tli};

use crate::edits::Sample;

pub(crate) const VERSION: u32 = 170_005;
pub(crate) const SYSTEM_ID: u64 = 7;
pub(crate) const SEGMENT_BYTES: u32 = 1 << 20;
pub(crate) const ORIGIN: Lsn = Lsn::new(SEGMENT_BYTES as u64);

pub(crate) fn layout() -> Layout {
    Layout::of_version(VERSION, SEGMENT_BYTES.into()).expect("the layout is valid")
}

/// Records of all sizes, of which some cross pages.
pub(crate) fn valid() -> Vec<u8> {
    let mut records = Records::new(layout(), SYSTEM_ID, Boundary::first(ORIGIN));
    let mut wal = Vec::new();
    for len in [0, 5, 300, 7700, 20, 17_000] {
        records.message(&mut wal, &vec![0; len]);
        records.commit(&mut wal);
    }
    wal
}

static WAL: LazyLock<Sample> = LazyLock::new(|| Sample::new(valid()));

/// The verdict must not depend on how the bytes are split up.
pub fn records(input: &[u8]) {
    let _ = Lineage::parse(Tli(9), input);
    let (piece, edits) = input.split_first().unwrap_or((&0, &[]));
    let wal = WAL.edited(edits);
    let [whole, in_pieces] = [usize::MAX, 1 + usize::from(*piece)].map(|len| {
        let mut parser = Parser::new(layout(), Boundary::first(ORIGIN));
        (wal.chunks(len).all(|piece| parser.feed(piece).is_ok()), parser.whole())
    });
    assert_eq!(whole, in_pieces);
}
