//! Backups and restores: under load, under power cuts, and damaged.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fewsync::{
    Backups, ColumnType, Database, Durability, ErrorKind, FeedPosition, Index, Result, Scan, Schema,
};
use fewsync_disk::{Fault, SimDisk, Volume};

use crate::model::Model;
use crate::{assert_fails, open, options, put};

fn backups(disk: &SimDisk) -> Backups {
    Backups::directory_on(Volume::new(disk.clone()), "/mnt/backups")
}

/// It restores on a copy of the disk.
fn restored(disk: &SimDisk, number: u64) -> Result<Database> {
    let disk = disk.fork(number);
    options(&disk).restore_number(&backups(&disk), number, "/new")
}

/// A closed database with one backup, and the models of that and of the database.
fn backed_up() -> (SimDisk, [Model; 2]) {
    let (disk, mut model) = (SimDisk::new(1), Model::default());
    let db = open(&disk);
    model.commit(&db, 900);
    db.backup(&backups(&disk)).unwrap();
    let first = model.clone();
    model.commit(&db, 600);
    db.close().unwrap();
    (disk, [first, model])
}

fn stored_bytes(disk: &SimDisk) -> u64 {
    let files = disk.files().into_iter().filter(|(path, _)| path.starts_with("/mnt"));
    files.map(|(_, bytes)| bytes.len() as u64).sum()
}

#[test]
fn a_backup_under_load_is_a_whole_prefix_of_the_commits() {
    let disk = SimDisk::new(1);
    let options = options(&disk).memory_bytes(1 << 20).background_threads(true);
    let db = options.durability(Durability::Buffered).open("/db").unwrap();
    let schema = Schema::new().column("n", ColumnType::Integer).column("text", ColumnType::Text);
    let mut txn = db.write().unwrap();
    txn.create_table("rows", schema.index(Index::new("by_text", ["text"]))).unwrap();
    txn.commit().unwrap();
    let newest = |db: &Database| {
        let mut last = db.snapshot().table("rows").unwrap().scan(Scan::all().reverse()).unwrap();
        last.next().map_or(0, |row| row.unwrap().auto_key().unwrap())
    };
    let stop = AtomicBool::new(false);
    // Each commit adds three rows, and removes those from a thousand commits before.
    let write = || {
        while !stop.load(Relaxed) {
            let mut txn = db.write().unwrap();
            for n in 0..3 {
                let mut table = txn.table("rows").unwrap();
                let key =
                    table.insert((n, format!("{:0100}", fastrand::u64(..)))).unwrap().unwrap();
                table.delete(key - 3000).unwrap();
            }
            txn.commit().unwrap();
        }
    };
    let taken: Vec<_> = std::thread::scope(|scope| {
        (0..2).for_each(|_| _ = scope.spawn(write));
        let take = |round: i64| {
            while newest(&db) < round * 2000 {
                std::thread::yield_now();
            }
            (newest(&db), db.backup(&backups(&disk)))
        };
        let taken = (1..=8).map(take).collect();
        stop.store(true, Relaxed);
        taken
    });
    for (promised, backup) in taken {
        let copy = restored(&disk, backup.unwrap().number).unwrap();
        let (last, rows) =
            (newest(&copy), copy.snapshot().table("rows").unwrap().scan(Scan::all()));
        assert!(last >= promised && last % 3 == 0, "{last} after {promised}");
        assert!(
            rows.unwrap()
                .map(|row| row.unwrap().auto_key().unwrap())
                .eq((last - 2999).max(1)..=last)
        );
        copy.check().unwrap();
    }
}

#[test]
fn a_later_backup_copies_only_what_changed_even_after_a_restore() {
    let disk = SimDisk::new(1);
    let db = options(&disk).memory_bytes(1 << 20).feed_bytes(1 << 20).open("/db").unwrap();
    (0..5000u32).for_each(|key| put(&db, key.to_be_bytes(), [1; 1000]).unwrap());
    let first = db.backup(&backups(&disk)).unwrap();
    assert!(first.copied_bytes > 5_000_000);
    assert_eq!(db.backup(&backups(&disk)).unwrap().copied_bytes, 0);
    put(&db, 77u32.to_be_bytes(), "changed").unwrap();
    let third = db.backup(&backups(&disk)).unwrap();
    assert!((1..20_000).contains(&third.copied_bytes), "{third:?}");
    let position = db.changes_after(&db.snapshot()).unwrap().position();

    let copy = options(&disk).restore(&backups(&disk), "/new").unwrap();
    assert_eq!(crate::get(&copy, 77u32.to_be_bytes()).unwrap(), b"changed");
    assert_fails(copy.changes_from(position), ErrorKind::Invalid, "before a restore");
    assert_fails(copy.changes_from(FeedPosition::START), ErrorKind::FellBehind, "snapshot");
    assert!(copy.backup(&backups(&disk)).unwrap().copied_bytes < 20_000);
    assert_eq!(backups(&disk).list().unwrap()[2], third);

    let other = options(&disk).open("/other").unwrap();
    assert_fails(other.backup(&backups(&disk)), ErrorKind::AlreadyExists, "another database's");
}

#[test]
fn a_read_only_opening_backs_up_what_is_only_in_the_log() {
    let (disk, [_, mut model]) = backed_up();
    let db = options(&disk).memory_bytes(64 << 20).open("/db").unwrap();
    (0..5).for_each(|_| model.commit(&db, 500));
    let disk = disk.fork(1);
    let db = options(&disk).read_only(true).open("/db").unwrap();
    assert!(db.stats().replay_bytes > 100_000);
    model.assert_is(&restored(&disk, db.backup(&backups(&disk)).unwrap().number).unwrap());
}

#[test]
fn removing_old_backups_frees_their_space() {
    let (disk, [_, mut model]) = backed_up();
    let db = open(&disk);
    for _ in 0..20 {
        model.commit(&db, 400);
        db.backup(&backups(&disk)).unwrap();
    }
    let before = stored_bytes(&disk);
    assert_eq!(backups(&disk).keep_newest(1).unwrap(), 20);
    let [ref kept] = backups(&disk).list().unwrap()[..] else { panic!("one should be left") };
    assert!(stored_bytes(&disk) < (3 * kept.bytes).min(before / 3));
    model.assert_is(&restored(&disk, kept.number).unwrap());
    assert_fails(restored(&disk, 3), ErrorKind::NotFound, "no backup 3; the oldest is 21");
    assert_fails(backups(&disk).keep_newest(0), ErrorKind::Invalid, "at least one");
}

/// Interrupts a second backup and a removal of the first at each call, and then tries once more.
fn interrupt_each_call(omitted: &'static str) -> std::result::Result<u64, String> {
    let (start, models) = backed_up();
    for calls in 0.. {
        let disk = start.fork(calls);
        disk.omit_sync(omitted);
        let back_up = || options(&disk).read_only(true).open("/db")?.backup(&backups(&disk));
        disk.fail_after(calls, [Fault::Halt, Fault::Io, Fault::Full][calls as usize % 3]);
        let mut promised = back_up().map_or(1, |backup| backup.number);
        let finished = promised == 2 && backups(&disk).keep_newest(1).is_ok();
        // Some faults are survived, such as one in the first copy of the directory.
        let finished = finished && disk.calls() - start.calls() <= calls;
        disk.kill_process();
        if calls % 2 == 0 && backups(&disk).keep_newest(1).is_err() {
            return Err(format!("{calls}: cannot remove"));
        }
        if calls % 4 == 1 {
            promised = back_up().map_err(|error| error.to_string())?.number;
        }
        disk.cut_power();
        let wrong = |error: fewsync::Error| format!("{calls}: {error}");
        let listed = backups(&disk).list().map_err(wrong)?;
        if listed.last().is_none_or(|last| last.number < promised) {
            return Err(format!("{calls}: backup {promised} is gone"));
        }
        for backup in listed {
            models[usize::from(backup.number > 1)]
                .assert_is(&restored(&disk, backup.number).map_err(wrong)?);
        }
        if finished {
            return Ok(calls);
        }
    }
    unreachable!("the calls run out")
}

#[test]
fn an_interrupted_backup_never_spoils_an_earlier_one() {
    assert!(interrupt_each_call("").unwrap() > 60);
    for site in ["batch.content", "batch.names"] {
        assert!(interrupt_each_call(site).is_err(), "{site}");
    }
}

#[test]
fn an_old_backup_is_not_removed_for_one_that_is_not_yet_durable() {
    let (start, _) = backed_up();
    let unconfirmed = (0..).find_map(|calls| {
        let disk = start.fork(1);
        disk.fail_after(calls, Fault::Halt);
        let _ =
            options(&disk).read_only(true).open("/db").and_then(|db| db.backup(&backups(&disk)));
        disk.kill_process();
        (backups(&disk).list().unwrap().len() == 2).then_some(disk)
    });
    let loses_both = |seed: u64, omitted| {
        let disk = unconfirmed.as_ref().unwrap().fork(seed);
        disk.omit_sync(omitted);
        disk.fail_after(seed % 50, Fault::Halt);
        let _ = backups(&disk).keep_newest(1);
        disk.cut_power();
        backups(&disk).list().unwrap().is_empty()
    };
    assert!(!(0..1000).any(|seed| loses_both(seed, "")));
    assert!((0..1000).any(|seed| loses_both(seed, "backup.inherit")));
}

#[test]
fn an_interrupted_restore_never_opens_in_part_and_can_be_done_again() {
    let (start, [model, _]) = backed_up();
    let restore = |disk: &SimDisk| options(disk).restore(&backups(disk), "/new");
    let last = (0..).find(|&calls| {
        let disk = start.fork(calls);
        disk.fail_after(calls, [Fault::Halt, Fault::Io][calls as usize % 2]);
        let restored = restore(&disk);
        let finished = disk.calls() - start.calls() <= calls;
        disk.cut_power();
        match options(&disk).create(false).open("/new") {
            Ok(db) => model.assert_is(&db),
            Err(error) => {
                assert!(restored.is_err(), "{calls}: {error}");
                model.assert_is(&restore(&disk).unwrap_or_else(|error| panic!("{calls}: {error}")));
            }
        }
        finished
    });
    assert!(last.unwrap() > 100);
}

#[test]
fn a_restore_never_overwrites_a_database() {
    let (disk, _) = backed_up();
    for lost in ["", "fewsync.root", "fewsync.data"] {
        let disk = disk.fork(1);
        let _ = Volume::new(disk.clone()).remove(&Path::new("/db").join(lost));
        let before = disk.files();
        assert_fails(
            options(&disk).restore(&backups(&disk), "/db"),
            ErrorKind::AlreadyExists,
            "/db",
        );
        assert_eq!(disk.files(), before);
    }
    let empty = SimDisk::new(1);
    assert_fails(
        options(&empty).restore(&backups(&empty), "/db"),
        ErrorKind::NotFound,
        "no backup",
    );
}

#[test]
fn damage_to_a_backup_is_named_and_leaves_no_database() {
    let (start, [_, model]) = backed_up();
    for (path, bytes) in start.files().into_iter().filter(|(path, _)| path.starts_with("/mnt")) {
        let len = bytes.len();
        for harm in (0..len).step_by(len / 6).chain([len - 1, len, len + 1]) {
            let disk = start.fork(1);
            match harm.checked_sub(len) {
                None => disk.damage(&path, |bytes| bytes[harm] ^= 0x10).unwrap(),
                Some(0) => disk.damage(&path, |bytes| bytes.truncate(len - 1)).unwrap(),
                Some(_) if path.ends_with("backup-00000001") => continue,
                Some(_) => Volume::new(disk.clone()).remove(&path).unwrap(),
            }
            let error = options(&disk).restore(&backups(&disk), "/new").unwrap_err();
            assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, Some(&*path)), "{error}");
            assert!(!disk.files().keys().any(|path| path.starts_with("/new")));
            assert_eq!(backups(&disk).verify(1).unwrap_err().path(), Some(&*path));
            assert!(harm < len || backups(&disk).keep_newest(1).is_err());
            // The next backup sees what is missing, and does without a manifest that it cannot read.
            if harm >= len || path.ends_with("backup-00000001") {
                model.assert_is(
                    &restored(&disk, open(&disk).backup(&backups(&disk)).unwrap().number).unwrap(),
                );
            }
        }
    }
}

#[test]
fn damage_to_the_database_is_not_backed_up() {
    let (start, [_, model]) = backed_up();
    let (data, fresh) =
        (Path::new("/db/fewsync.data"), |disk| Backups::directory_on(Volume::new(disk), "/b"));
    for at in (100..start.files()[data].len()).step_by(9000) {
        let disk = start.fork(1);
        disk.damage(data, |bytes| bytes[at] ^= 1).unwrap();
        let Ok(db) = options(&disk).read_only(true).open("/db") else { continue };
        match db.backup(&fresh(disk.clone())) {
            Ok(_) => {
                model.assert_is(&options(&disk).restore(&fresh(disk.clone()), "/new").unwrap())
            }
            Err(error) => {
                assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, Some(data)))
            }
        }
    }
}

#[test]
fn a_failed_restore_leaves_nothing_in_the_way_of_the_next_even_after_a_cut() {
    let (start, _) = backed_up();
    let dump = crate::dumps::dump(&open(&start));
    let is_blocked = |seed, omitted| {
        let disk = SimDisk::new(seed);
        disk.omit_sync(omitted);
        options(&disk).restore_dump(&dump[..100], "/new").unwrap_err();
        disk.cut_power();
        options(&disk).restore_dump(&dump[..], "/new").is_err()
    };
    assert!(!(0..20).any(|seed| is_blocked(seed, "")));
    assert!((0..20).any(|seed| is_blocked(seed, "draft.discard")));
}
