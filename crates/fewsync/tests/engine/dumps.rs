//! Dumps.

use fewsync::{Database, ErrorKind, Result};
use fewsync_disk::{SimDisk, checksum};

use crate::model::Model;
use crate::{assert_fails, open, options};

pub fn dump(db: &Database) -> Vec<u8> {
    let mut bytes = Vec::new();
    db.snapshot().dump(&mut bytes).unwrap();
    bytes
}

/// A failure must leave no file.
fn restore(bytes: &[u8]) -> Result<Database> {
    let disk = SimDisk::new(2);
    options(&disk).restore_dump(bytes, "/db").inspect_err(|_| assert!(disk.files().is_empty()))
}

fn small_dump() -> Vec<u8> {
    let db = open(&SimDisk::new(1));
    Model::default().commit(&db, 25);
    dump(&db)
}

/// Where each frame lies.
fn frames(bytes: &[u8]) -> Vec<std::ops::Range<usize>> {
    let frame_at = |at: usize| {
        let len = u32::from_le_bytes(bytes.get(at + 1..at + 5)?.try_into().ok()?);
        Some(at..at + 13 + len as usize)
    };
    std::iter::successors(frame_at(12), |last| frame_at(last.end)).collect()
}

#[test]
fn a_dump_restores_to_the_same_database_which_goes_on_as_the_first_would() {
    let (db, mut model) = (open(&SimDisk::new(1)), Model::default());
    assert_eq!(dump(&restore(&dump(&db)).unwrap()), dump(&db));
    (0..8).for_each(|_| model.commit(&db, 700));
    let copy = restore(&dump(&db)).unwrap();
    model.assert_is(&copy);
    assert!(dump(&copy) == dump(&db));
    model.commit(&copy, 700);
    model.assert_is(&copy);
}

#[test]
fn a_truncated_or_changed_dump_is_an_error() {
    let bytes = small_dump();
    let frames = frames(&bytes);
    let boundaries = frames.iter().flat_map(|frame| [frame.start, frame.start + 1, frame.end - 1]);
    for at in boundaries.chain(0..12).chain((0..bytes.len()).step_by(bytes.len() / 40)) {
        assert_fails(restore(&bytes[..at]), ErrorKind::Damaged, "truncated");
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        assert!(restore(&changed).is_err(), "{at}");
    }
    for lost in &frames {
        let rest = [&bytes[..lost.start], &bytes[lost.end..]].concat();
        assert_fails(restore(&rest), ErrorKind::Damaged, "the dump is");
    }
    assert_fails(restore(&bytes.repeat(2)), ErrorKind::Damaged, "more follows");
    assert_fails(restore(b"id,name\n"), ErrorKind::Invalid, "not a fewsync dump");
    assert_fails(restore(b"fewsdump\x07\0\0\0"), ErrorKind::Unsupported, "version 7");
}

#[test]
fn nonsense_with_good_checksums_is_refused_or_makes_a_sound_database() {
    let (whole, mut refused) = (small_dump(), 0);
    for seed in crate::seeds(400) {
        let (mut rng, mut bytes, frames) =
            (fastrand::Rng::with_seed(seed), whole.clone(), frames(&whole));
        let victim = &frames[rng.usize(..frames.len() - 1)];
        bytes[rng.usize(victim.start + 13..victim.end.min(victim.start + 120))] = rng.u8(..);
        let mut chain = 0;
        for frame in frames {
            let (header, body) = bytes[frame].split_at_mut(13);
            header[5..9].copy_from_slice(&checksum(0, body).to_le_bytes());
            chain = checksum(chain.into(), &header[..9]);
            header[9..].copy_from_slice(&chain.to_le_bytes());
        }
        match restore(&bytes) {
            Ok(db) => _ = db.check().unwrap(),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 100, "{refused}");
}
