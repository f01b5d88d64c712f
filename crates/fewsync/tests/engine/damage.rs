//! After a clean close, damage gives the right answer or an error that names the file.

use std::path::Path;

use fewsync::{ErrorKind, Result};
use fewsync_disk::{SimDisk, Volume, checksum};

use crate::model::{Model, Stop};
use crate::{open, options, put};

/// A closed database with deltas, large values, tombstones and indexes.
fn closed() -> (SimDisk, Model) {
    let (disk, mut model, mut rng) =
        (SimDisk::new(1), Model::default(), fastrand::Rng::with_seed(5));
    let db = open(&disk);
    for changes in [1200, 30, 30] {
        let mut txn = db.write().unwrap();
        model.begin(&mut txn).unwrap();
        (0..changes).for_each(|_| model.change(&mut txn, &mut rng).unwrap());
        txn.tree("large").unwrap().put("value", [9; 40_000]).unwrap();
        txn.commit().unwrap();
        db.checkpoint().unwrap();
    }
    db.close().unwrap();
    (disk, model)
}

/// Whether the damage was seen. If it was not, every answer was right.
fn is_seen(disk: &SimDisk, model: &Model, path: &Path) -> bool {
    let typed = |error: fewsync::Error| {
        assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, Some(path)), "{error}")
    };
    let Ok(db) = options(disk).open("/db").map_err(typed) else { return true };
    let read_all = || -> Result<()> {
        match model.compare(&db.snapshot()) {
            Err(Stop::Wrong(what)) => panic!("{path:?}: {what}"),
            Err(Stop::Failed(error)) => return Err(error),
            Ok(()) => {}
        }
        assert_eq!(db.snapshot().tree("large")?.get("value")?.unwrap(), [9; 40_000]);
        Ok(())
    };
    let (read, checked) = (read_all().map_err(typed), db.check().map_err(typed));
    assert!(read.is_ok() || checked.is_err(), "a read saw damage that the check missed");
    checked.is_err()
}

#[test]
fn a_changed_byte_anywhere() {
    let (disk, model) = closed();
    let mut seen = 0;
    for (path, bytes) in disk.files() {
        // The checksums and counts of blocks lie at the ends of pages.
        let page_ends =
            (4096..=bytes.len()).step_by(4096).flat_map(|end| [end - 1, end - 6, end - 8]);
        for at in (0..bytes.len()).step_by(331).chain(page_ends) {
            let copy = disk.fork(1);
            copy.damage(&path, |bytes| bytes[at] ^= 1 << (at % 8)).unwrap();
            seen += usize::from(is_seen(&copy, &model, &path));
        }
    }
    assert!(seen > 500, "{seen}");
}

#[test]
fn zeroed_and_swapped_pages() {
    let (disk, model) = closed();
    let path = Path::new("/db/fewsync.data");
    let mut seen = 0;
    for page in 0..disk.files()[path].len() / 4096 - 1 {
        let harms: [fn(&mut [u8]); 2] =
            [|pair| pair[..4096].fill(0), |pair| pair.rotate_left(4096)];
        for harm in harms {
            let copy = disk.fork(1);
            copy.damage(path, |bytes| harm(&mut bytes[page * 4096..][..8192])).unwrap();
            seen += usize::from(is_seen(&copy, &model, path));
        }
    }
    assert!(seen > 50, "{seen}");
}

#[test]
fn a_missing_or_shortened_file() {
    let (disk, model) = closed();
    for (path, bytes) in disk.files() {
        let copy = disk.fork(1);
        Volume::new(copy.clone()).remove(&path).unwrap();
        assert!(is_seen(&copy, &model, &path), "{path:?}");
        for len in [0, bytes.len() / 2, bytes.len() - 1] {
            let copy = disk.fork(1);
            copy.damage(&path, |bytes| bytes.truncate(len)).unwrap();
            assert!(is_seen(&copy, &model, &path), "{path:?} at {len}");
        }
    }
}

#[test]
fn damage_amid_the_log_of_a_crashed_database_is_no_torn_tail() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    (0..1000).for_each(|n| put(&db, "key", format!("commit {n}.")).unwrap());
    let crashed = disk.fork(1);
    let find = |bytes: &[u8]| bytes.windows(11).position(|window| window == b"commit 500.");
    let (path, at) =
        crashed.files().into_iter().find_map(|(path, bytes)| Some((path, find(&bytes)?))).unwrap();
    crashed.damage(&path, |bytes| bytes[at] ^= 1).unwrap();
    let error = options(&crashed).open("/db").unwrap_err();
    assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, Some(&*path)));
}

#[test]
fn an_older_copy_of_any_file_or_another_databases_is_an_error_that_names_it() {
    let (disk, mut model) = closed();
    let stale = disk.files();
    let other = SimDisk::new(2);
    put(&open(&other), "key", "value").unwrap();
    for _ in 0..2 {
        model.commit(&open(&disk), 300);
    }
    for (path, bytes) in stale.into_iter().chain(other.files()) {
        let copy = disk.fork(1);
        if copy.damage(&path, |own| *own = bytes).is_ok() {
            let read = |db: fewsync::Database| db.check().map(|_| model.assert_is(&db));
            if let Err(error) = options(&copy).open("/db").and_then(read) {
                assert_eq!(error.kind(), ErrorKind::Damaged);
                // A stale segment looks like a spare, so nothing says which one it is.
                let (name, said) = (path.file_name().unwrap().to_str().unwrap(), error.to_string());
                let is_segment = name.contains("log.0") && said.contains("numbered log files");
                assert!(said.contains(name) || is_segment, "{path:?}: {error}");
            }
        }
    }
}

/// The fuzzer found such blocks. Only a fault of the writer's could give them a right checksum.
#[test]
fn keys_out_of_order_never_make_a_scan_endless() {
    let (start, path) = (SimDisk::new(1), Path::new("/db/fewsync.data"));
    let db = open(&start);
    (0..200u8).for_each(|n| put(&db, [b"key", &[n][..]].concat(), "").unwrap());
    db.close().unwrap();
    let file = &start.files()[path];
    let block = file.windows(4).position(|bytes| bytes == b"key\0").unwrap() / 4096 * 4096;
    let mut seen = 0;
    for at in 0..700 {
        let disk = start.fork(1);
        let forge = |bytes: &mut Vec<u8>| {
            let (body, sum) = bytes[block..][..4096].split_last_chunk_mut().unwrap();
            let mask = u32::from_le_bytes(*sum) ^ checksum(0, body);
            body[at] ^= 0x80;
            *sum = (mask ^ checksum(0, body)).to_le_bytes();
        };
        disk.damage(path, forge).unwrap();
        let Ok(db) = options(&disk).open("/db") else { continue };
        let tree = db.snapshot().tree("t").unwrap();
        let cursors: [Box<dyn Iterator<Item = _>>; 2] =
            [Box::new(tree.iter()), Box::new(tree.iter().rev())];
        for cursor in cursors {
            match cursor.take(5000).collect::<Result<Vec<_>>>() {
                Ok(entries) => assert!(entries.len() < 5000, "byte {at}"),
                Err(error) => seen += usize::from(error.to_string().contains("out of order")),
            }
        }
    }
    assert!(seen > 0);
}
