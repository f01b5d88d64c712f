//! Compressed tables and trees. The crash and damage tests have them too.

use fewsync::{ColumnType, Compression, Database, Scan, Schema};
use fewsync_disk::SimDisk;

use crate::{codecs, open};

const ROWS: u64 = 3000;

/// A few are large values, and a few do not compress at all.
fn text(id: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(id);
    let words = ["the disk ", "has flushed ", "its cache, ", "and not one ", "commit is lost. "];
    match id % 500 {
        0 => (0..9000).flat_map(|_| words[rng.usize(..5)].bytes()).collect(),
        1 => (0..[100, 20_000, 32_768, 40_000][rng.usize(..4)]).map(|_| rng.u8(..)).collect(),
        _ => (0..rng.usize(..60)).flat_map(|_| words[rng.usize(..5)].bytes()).collect(),
    }
}

/// Reads it in every way, and gives its size.
fn verified_bytes(db: &Database) -> u64 {
    let table = db.snapshot().table("texts").unwrap();
    let pair =
        |row: fewsync::Result<fewsync::Row>| row.unwrap().decode::<(u64, Vec<u8>)>().unwrap();
    let wanted = (0..ROWS).map(|id| (id, text(id)));
    let some = table.get_many((0..ROWS).step_by(97)).unwrap();
    assert!(some.into_iter().flatten().map(Ok).map(pair).eq(wanted.clone().step_by(97)));
    assert!(table.scan(Scan::all()).unwrap().map(pair).eq(wanted.clone()));
    assert!(table.scan(Scan::all().reverse()).unwrap().map(pair).eq(wanted.rev()));
    db.check().unwrap();
    table.disk_bytes()
}

#[test]
fn each_codec_halves_text_and_compacting_applies_a_new_one() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    let schema = Schema::new().column("id", ColumnType::Integer).column("text", ColumnType::Bytes);
    let mut txn = db.write().unwrap();
    let mut table =
        txn.create_table("texts", schema.key(["id"]).compression(Compression::Lz4)).unwrap();
    (0..ROWS).for_each(|id| _ = table.insert((id, text(id))).unwrap());
    txn.commit().unwrap();
    db.close().unwrap();

    let mut sizes = vec![verified_bytes(&open(&disk))];
    for codec in codecs() {
        let db = open(&disk);
        let mut txn = db.write().unwrap();
        txn.set_compression("texts", *codec).unwrap();
        txn.commit().unwrap();
        db.compact().unwrap();
        drop(db);
        sizes.push(verified_bytes(&open(&disk)));
    }
    let plain = sizes.remove(1);
    assert!(sizes.iter().all(|size| *size < plain / 2), "{sizes:?} against {plain}");
    assert!(sizes.iter().skip(2).all(|zstd| *zstd < sizes[1]), "{sizes:?}");
}

#[test]
fn zstd_works_or_is_refused_by_name() {
    let db = open(&SimDisk::new(1));
    let mut txn = db.write().unwrap();
    txn.tree("t").unwrap();
    let refusal = txn.set_compression("t", Compression::Zstd).err();
    let is_named = |error: fewsync::Error| error.to_string().contains("\"zstd\" feature");
    assert_eq!(refusal.map(is_named), (!cfg!(feature = "zstd")).then_some(true));
}
