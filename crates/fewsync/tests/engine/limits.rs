//! Stated limits, locks and read-only use.

use fewsync::limits::{MAX_KEY_BYTES, MAX_VALUE_BYTES};
use fewsync::{ColumnType, Database, ErrorKind, Index, Options, Schema};
use fewsync_disk::SimDisk;

use crate::{get, open, options, put};

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn the_longest_key_and_a_64_mib_value_survive_replay_and_a_checkpoint() {
    let (dir, copy) = (scratch(), scratch());
    let key = vec![3; MAX_KEY_BYTES];
    let value: Vec<u8> = (0..64 << 20).map(|n: u32| (n % 251) as u8).collect();
    let db = Options::new().background_threads(false).open(dir.path()).unwrap();
    put(&db, &key, &value).unwrap();
    for file in std::fs::read_dir(dir.path()).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    db.close().unwrap();
    for dir in [dir, copy] {
        assert!(get(&Database::open(dir.path()).unwrap(), &key).unwrap() == value);
    }
}

#[test]
fn past_a_limit_the_call_fails_and_the_transaction_goes_on() {
    let db = open(&SimDisk::new(1));
    let mut txn = db.write().unwrap();
    let mut tree = txn.tree("t").unwrap();
    assert_eq!(tree.put(vec![0; MAX_KEY_BYTES + 1], "").unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(tree.put("k", vec![0; MAX_VALUE_BYTES + 1]).unwrap_err().kind(), ErrorKind::Limit);
    let too_long = &[1; MAX_KEY_BYTES + 2][..];
    assert_eq!(tree.delete_range(..too_long).unwrap_err().kind(), ErrorKind::Limit);
    tree.delete_range(too_long..&[0]).expect("an empty range is no change, whatever its bounds");
    tree.put("k", "fits").unwrap();
    let schema =
        Schema::new().column("text", ColumnType::Text).index(Index::new("by_text", ["text"]));
    let mut table = txn.create_table("rows", schema).unwrap();
    let error = table.insert(("x".repeat(MAX_KEY_BYTES),)).unwrap_err();
    assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("by_text"), "{error}");
    table.insert(("\0".repeat(4096),)).unwrap();
    txn.commit().unwrap();
    assert_eq!((get(&db, "k").unwrap(), db.check().unwrap().rows), (b"fits".to_vec(), 1));
}

#[test]
fn the_transaction_cap_names_its_remedy() {
    let disk = SimDisk::new(1);
    let db = options(&disk).transaction_bytes(1000).open("/db").unwrap();
    let error = put(&db, "key", [0; 1000]).unwrap_err();
    assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("transaction_bytes"));
    put(&db, "key", [0; 900]).unwrap();
    assert_eq!(
        options(&disk).memory_bytes(1000).open("/other").unwrap_err().kind(),
        ErrorKind::Limit
    );
}

#[test]
fn a_second_writer_is_refused_until_the_last_snapshot_is_gone() {
    let dir = scratch();
    let db = Database::open(dir.path()).unwrap();
    put(&db, "key", "value").unwrap();
    let (snapshot, clone) = (db.snapshot(), db.clone());
    db.close().unwrap();
    assert_eq!(clone.write().unwrap_err().kind(), ErrorKind::Closed);
    drop(clone);
    let error = Database::open(dir.path()).unwrap_err();
    assert!(error.kind() == ErrorKind::InUse && error.to_string().contains("in use"));
    assert_eq!(snapshot.tree("t").unwrap().get("key").unwrap().unwrap(), b"value");
    drop(snapshot);
    Database::open(dir.path()).unwrap();
}

#[test]
fn a_crashed_database_opens_on_read_only_media_many_times_at_once() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    put(&db, "key", "value").unwrap();
    let media = disk.fork(1);
    media.set_read_only(true);
    for db in [(); 2].map(|()| options(&media).read_only(true).open("/db").unwrap()) {
        assert_eq!(get(&db, "key").unwrap(), b"value");
        assert_eq!(db.write().unwrap_err().kind(), ErrorKind::ReadOnly);
        assert_eq!(db.stats().data_io.writes + db.stats().log_io.writes, 0);
        db.close().unwrap();
    }
}

#[test]
fn without_leave_to_create_nothing_is_created() {
    let disk = SimDisk::new(1);
    for options in [options(&disk).create(false), options(&disk).read_only(true)] {
        for path in ["/", "/db"] {
            assert_eq!(options.clone().open(path).unwrap_err().kind(), ErrorKind::NotFound);
        }
    }
    assert!(disk.files().is_empty());
}

#[test]
fn a_full_disk_is_an_error_that_passes_once_there_is_room() {
    let disk = SimDisk::new(1);
    disk.set_capacity(2 << 20);
    let db = open(&disk);
    let (stored, error) =
        (0u32..).find_map(|n| Some((n, put(&db, n.to_be_bytes(), [1; 1000]).err()?))).unwrap();
    assert_eq!(error.kind(), ErrorKind::Full);
    db.sync().unwrap();
    db.close().unwrap();
    let db = open(&disk);
    assert_eq!(db.snapshot().tree("t").unwrap().iter().count(), stored as usize);
    disk.set_capacity(usize::MAX);
    put(&db, "more", "room").unwrap();
    db.checkpoint().unwrap();
}
