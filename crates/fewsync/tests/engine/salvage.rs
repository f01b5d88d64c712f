//! A salvage brings back all that is readable, never a wrong row, and says what it lost.

use std::collections::BTreeMap;
use std::path::Path;

use fewsync::{Column, ColumnType, Compression, Database, Index, Salvage, Scan, Schema};
use fewsync_disk::{Fault, SimDisk, Volume};

use crate::model::Model;
use crate::{open, options, put};

const ROWS: i64 = 3000;

fn salvage(disk: &SimDisk) -> Salvage {
    let before = disk.files();
    let salvage = options(disk).salvage("/db", "/new").unwrap();
    assert!(disk.files().into_iter().filter(|(path, _)| path.starts_with("/db")).eq(before));
    salvage.database.check().unwrap();
    salvage
}

fn rows(db: &Database, table: &str) -> BTreeMap<i64, String> {
    let rows = db.snapshot().table(table).into_iter().flat_map(|t| t.scan(Scan::all()).unwrap());
    rows.map(Result::unwrap).map(|row| (row.get("id").unwrap(), row.get("text").unwrap())).collect()
}

/// A table whose leaves have deltas, and a log to replay.
fn crashed(compression: Compression) -> (SimDisk, BTreeMap<i64, String>) {
    let disk = SimDisk::new(1);
    let db = options(&disk).memory_bytes(2 << 20).open("/db").unwrap();
    let schema = Schema::new().column("id", ColumnType::Integer).column("text", ColumnType::Text);
    let schema = match compression {
        Compression::None => schema,
        _ => schema.nullable("until", ColumnType::Timestamp).expiry("until"),
    };
    let schema = schema.auto_key("id").index(Index::new("by_id", ["id"])).compression(compression);
    let mut txn = db.write().unwrap();
    txn.create_table("rows", schema).unwrap();
    txn.commit().unwrap();
    for (round, step) in [(0, 1), (1, 100), (2, 700)] {
        db.checkpoint().unwrap();
        let mut txn = db.write().unwrap();
        for id in (1..=ROWS).step_by(step) {
            txn.table("rows").unwrap().delete(id + round).unwrap();
            txn.table("rows")
                .unwrap()
                .upsert((id, format!("row {id}, {round}. ").repeat(if id == 7 { 5000 } else { 9 })))
                .unwrap();
        }
        txn.commit().unwrap();
    }
    (disk.fork(1), rows(&db, "rows"))
}

#[test]
fn a_sound_database_is_copied_whole_with_no_loss() {
    let (disk, mut model) = (SimDisk::new(1), Model::default());
    let db = open(&disk);
    for _ in 0..12 {
        model.commit(&db, 300);
        let Salvage { database, losses, .. } = salvage(&disk.fork(1));
        assert!(losses.is_empty(), "{losses:?}");
        model.assert_is(&database);
        model.clone().commit(&database, 100);
    }
}

#[test]
fn a_bad_page_anywhere_in_the_data_file_costs_only_its_own_rows() {
    for compression in [Compression::None, Compression::Lz4] {
        let (start, whole) = crashed(compression);
        let (path, mut seen) = (Path::new("/db/fewsync.data"), [0; 3]);
        for page in 0..start.files()[path].len() / 4096 {
            let disk = start.fork(2);
            disk.damage(path, |bytes| bytes[page * 4096 + 9] ^= 1).unwrap();
            let Salvage { database, losses, .. } = salvage(&disk);
            let (sure, doubtful) = (rows(&database, "rows"), rows(&database, "rows (doubtful)"));
            assert!(sure.iter().all(|(id, text)| whole.get(id) == Some(text)), "page {page}");
            let side = database.snapshot().table("rows (doubtful)");
            assert!(side.is_err() || side.is_ok_and(|side| side.schema().expiry.is_none()));
            let lost =
                whole.keys().filter(|id| !sure.contains_key(id) && !doubtful.contains_key(id));
            assert!(lost.count() < 350, "page {page}: {losses:?}");
            let is_listed = losses.iter().any(|loss| loss.name() == Some("rows"));
            assert!(sure == whole || is_listed, "page {page}");
            seen[usize::from(sure != whole) + usize::from(!doubtful.is_empty())] += 1;
            let mut txn = database.write().unwrap();
            let key = txn.table("rows").unwrap().insert(((), "")).unwrap();
            assert!(key > sure.keys().last().copied());
        }
        assert!(seen.iter().all(|count| *count > 0), "{seen:?}");
    }
}

#[test]
fn a_bad_sector_in_the_root_or_the_logs_headers_costs_nothing() {
    let (start, whole) = crashed(Compression::None);
    for (path, _) in start.files() {
        let sectors =
            if path.ends_with("fewsync.root") || path.ends_with("log.control") { 16 } else { 1 };
        for sector in 0..sectors {
            let disk = start.fork(2);
            disk.damage(&path, |bytes| bytes[sector * 512..][..512].fill(0)).unwrap();
            assert!(rows(&salvage(&disk).database, "rows") == whole, "{path:?}, sector {sector}");
        }
    }
}

#[test]
fn a_missing_or_halved_file_is_listed_if_anything_is_lost() {
    let (start, whole) = crashed(Compression::None);
    for (path, bytes) in start.files() {
        for is_missing in [false, true] {
            let disk = start.fork(2);
            match is_missing {
                true => Volume::new(disk.clone()).remove(&path).unwrap(),
                false => disk.damage(&path, |own| own.truncate(bytes.len() / 2)).unwrap(),
            }
            let Salvage { database, losses, .. } = salvage(&disk);
            assert!(rows(&database, "rows") == whole || !losses.is_empty(), "{path:?}");
        }
    }
}

#[test]
fn a_data_file_that_ends_inside_a_run_gives_the_blocks_before() {
    let start = SimDisk::new(1);
    let db = options(&start).open("/db").unwrap();
    let schema = Schema::new().column("id", ColumnType::Integer).column("text", ColumnType::Text);
    // The first table leaves a hole, so that the directory comes to lie before the run.
    for (name, count) in [("first", 150), ("rows", 1000)] {
        let mut txn = db.write().unwrap();
        let mut table = txn.create_table(name, schema.clone().key(["id"])).unwrap();
        (0..count).for_each(|id| _ = table.insert((id, "text".repeat(50))).unwrap());
        txn.commit().unwrap();
        db.checkpoint().unwrap();
    }
    for round in 0..2 {
        let mut txn = db.write().unwrap();
        txn.drop_table("first").unwrap();
        if round == 0 {
            txn.create_table("first", schema.clone().key(["id"])).unwrap();
        }
        txn.commit().unwrap();
        db.checkpoint().unwrap();
    }
    let path = std::path::Path::new("/db/fewsync.data");
    let rows_in = |pages: usize| {
        let disk = start.fork(2);
        disk.damage(path, |own| own.truncate(pages * 4096)).unwrap();
        rows(&salvage(&disk).database, "rows").len()
    };
    let counts: Vec<_> = (1..start.files()[path].len() / 4096).map(rows_in).collect();
    assert!(counts.windows(2).filter(|pair| pair[0] < pair[1]).count() > 10, "{counts:?}");
}

#[test]
fn the_commits_after_a_bad_one_come_back_and_a_torn_tail_is_no_loss() {
    let disk = SimDisk::new(1);
    let db = open(&disk);
    (0..1000).for_each(|n| put(&db, format!("commit {n}."), "").unwrap());
    for (victim, listed) in [("commit 500.", 1), ("commit 999.", 0)] {
        let disk = disk.fork(1);
        let find = |bytes: &[u8]| bytes.windows(11).position(|window| window == victim.as_bytes());
        let (path, at) =
            disk.files().into_iter().find_map(|(path, bytes)| Some((path, find(&bytes)?))).unwrap();
        disk.damage(&path, |bytes| bytes[at] ^= 1).unwrap();
        let Salvage { database, losses, .. } = salvage(&disk);
        let tree = database.snapshot().tree("t").unwrap();
        assert_eq!(
            (tree.iter().count(), tree.get(victim).unwrap(), losses.len()),
            (999, None, listed)
        );
    }
}

#[test]
fn a_log_that_is_gone_altogether_is_listed() {
    let (disk, _) = crashed(Compression::None);
    for path in disk.files().into_keys().filter(|path| path.starts_with("/db")) {
        if path.file_stem().is_some_and(|stem| stem == "log") {
            Volume::new(disk.clone()).remove(&path).unwrap();
        }
    }
    assert!(salvage(&disk).losses[0].to_string().contains("log.control"));
}

#[test]
fn whichever_read_fails_what_it_costs_is_listed() {
    let start = SimDisk::new(1);
    let db = open(&start);
    (0..300).for_each(|n| put(&db, format!("commit {n}."), [1; 100]).unwrap());
    for calls in 0.. {
        let disk = start.fork(1);
        let due = disk.calls() + calls;
        disk.fail_after(calls, Fault::Io);
        if let Ok(Salvage { database, losses, .. }) = options(&disk).salvage("/db", "/new") {
            if disk.calls() <= due {
                return assert!(calls > 20 && losses.is_empty());
            }
            let snapshot = database.snapshot();
            assert!(!losses.is_empty() || snapshot.tree("t").unwrap().iter().count() == 300);
        }
    }
}

#[test]
fn a_restore_that_was_cut_short_is_listed_as_unfinished() {
    let (source, all) = crashed(Compression::None);
    let mut dump = Vec::new();
    open(&source).snapshot().dump(&mut dump).unwrap();
    let mut unfinished = 0;
    for call in 0.. {
        let disk = SimDisk::new(call);
        disk.fail_after(call, Fault::Halt);
        if options(&disk).restore_dump(&dump[..], "/db").is_ok() {
            break;
        }
        disk.kill_process();
        let Ok(Salvage { database, losses, .. }) = options(&disk).salvage("/db", "/new") else {
            continue;
        };
        assert!(!losses.is_empty() || rows(&database, "rows") == all, "call {call}");
        unfinished += losses.iter().filter(|loss| loss.to_string().contains("unfinished")).count();
    }
    assert!(unfinished > 0);
}

/// A root from the middle of a checkpoint has rows that are newer than its schemas.
#[test]
fn a_crash_in_the_checkpoint_of_a_new_column_is_no_loss() {
    const COUNT: i64 = 12_000;
    let (disk, small) = (SimDisk::new(1), |disk: &SimDisk| options(disk).memory_bytes(2 << 20));
    let db = small(&disk).open("/db").unwrap();
    let schema = Schema::new().column("id", ColumnType::Integer).column("text", ColumnType::Text);
    let mut txn = db.write().unwrap();
    txn.create_table("rows", schema.auto_key("id")).unwrap();
    txn.commit().unwrap();
    for round in 0..5 {
        let (mut txn, name) = (db.write().unwrap(), format!("new{round}"));
        txn.add_column("rows", Column::nullable(&name, ColumnType::Integer)).unwrap();
        txn.commit().unwrap();
        let ids = Vec::from_iter((0..COUNT).step_by(if round == 0 { 1 } else { 4 }));
        for ids in ids.chunks(500) {
            let mut txn = db.write().unwrap();
            for id in ids {
                let row = serde_json::json!({ "id": id, "text": "x".repeat(150), &name: 1 });
                txn.table("rows").unwrap().upsert(row).unwrap();
            }
            txn.commit().unwrap();
        }
        for call in (0..).step_by(9) {
            let disk = disk.fork(call);
            let db = small(&disk).open("/db").unwrap();
            disk.fail_after(call, Fault::Halt);
            if db.checkpoint().is_ok() {
                break;
            }
            drop(db);
            disk.kill_process();
            let Salvage { database, losses, .. } = salvage(&disk);
            assert!(losses.is_empty(), "round {round}, call {call}: {losses:?}");
            assert_eq!(database.snapshot().table("rows").unwrap().count().unwrap(), COUNT as u64);
        }
        db.checkpoint().unwrap();
    }
}
