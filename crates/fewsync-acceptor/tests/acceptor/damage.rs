//! Damage is an error, and never a shorter WAL.

use crate::*;

/// Three full segments and part of a fourth, all acknowledged.
fn filled(closed: bool) -> (SimDisk, Wal) {
    let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
    let acceptor = open(&disk);
    while wal.message(1, 5000) < Lsn::new(8 * SEGMENT + 50_000) {}
    Caller::lead(&acceptor).commit(&wal);
    if closed {
        acceptor.close().unwrap();
    }
    disk.kill_process();
    (disk, wal)
}

fn file(name: &str) -> PathBuf {
    timeline_dir().join(name.replace('*', "00000001000000000000000"))
}

/// Both `verify` and a reader must name the file.
#[track_caller]
fn assert_found(disk: &SimDisk, name: &str) {
    let name = file(name.trim_end_matches(".partial")).display().to_string();
    assert_fails(verify_on(&Volume::new(disk.clone()), &timeline_dir()), &name);
    assert_fails(open(disk).read(id(), ORIGIN, Some(Term(1))), &name);
}

#[test]
fn damage_to_a_full_segment_is_found_even_after_a_crash() {
    let changes: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes[SEGMENT as usize - 10_000] ^= 1,
        |bytes| bytes[SEGMENT as usize - 8192..].fill(0),
        |bytes| bytes.truncate(SEGMENT as usize / 2),
        |bytes| bytes.rotate_left(8192),
    ];
    for (disk, _) in [false, true].map(filled) {
        for name in ["*5", "*6", "*7"] {
            for change in changes {
                let copy = disk.fork(0);
                copy.damage(&file(name), change).unwrap();
                assert_found(&copy, name);
            }
        }
    }
}

#[test]
fn after_a_clean_stop_so_is_damage_to_the_last_record() {
    let (disk, wal) = filled(true);
    let end = (wal.end().get() % SEGMENT) as usize;
    for change in [
        &|bytes: &mut Vec<u8>| bytes[end - 100] ^= 1,
        &|bytes: &mut Vec<u8>| bytes.fill(0),
        &Vec::clear,
    ] as [&dyn Fn(&mut Vec<u8>); 3]
    {
        let copy = disk.fork(0);
        copy.damage(&file("*8.partial"), change).unwrap();
        assert_found(&copy, "*8.partial");
        assert_fails(Caller::greet(&open(&copy)), "damaged");
    }
}

#[test]
fn a_missing_file_is_named() {
    let (disk, wal) = filled(true);
    for name in ["*5", "*6", "*8.partial", "fewsync.state"] {
        let copy = disk.fork(0);
        Volume::new(copy.clone()).remove(&file(name)).unwrap();
        assert_found(&copy, name);
    }
    let volume = Volume::new(disk.clone());
    volume.remove(&file("*6")).unwrap();
    let status = status_on(&volume, &timeline_dir()).unwrap();
    assert_eq!((status.flush_lsn, status.gaps.len()), (wal.end(), 1));
    assert_eq!(status.gaps[0], Lsn::new(6 * SEGMENT)..Lsn::new(7 * SEGMENT));
    volume.remove(&Path::new(ROOT).join("fewsync.acceptor")).unwrap();
    assert_fails(open_with(&disk, AcceptorOptions::default()), "fewsync.acceptor: damaged");
}

#[test]
fn a_full_disk_stops_the_acknowledgements_until_there_is_room() {
    let (disk, mut wal) = filled(true);
    let (acceptor, before) = (open(&disk), wal.end());
    disk.set_capacity(disk.files().values().map(Vec::len).sum());
    let mut caller = Caller::lead(&acceptor);
    wal.message(2, 2 * SEGMENT as usize);
    assert_fails(caller.send(&wal, wal.end(), before).and_then(|()| caller.flush()), "storage");
    assert_fails(caller.flush(), "storage");
    assert_eq!(Caller::lead(&acceptor).sent, before);
    disk.set_capacity(usize::MAX);
    Caller::lead(&acceptor).commit(&wal);
}

#[test]
fn removing_old_wal_frees_a_full_disk() {
    let (disk, mut wal) = filled(false);
    let acceptor =
        open_with(&disk, AcceptorOptions { keep_bytes: Some(0), ..Default::default() }).unwrap();
    let (mut caller, before) = (Caller::lead(&acceptor), wal.end());
    disk.set_capacity(disk.files().values().map(Vec::len).sum());
    wal.message(2, 2 * SEGMENT as usize);
    assert_fails(caller.send(&wal, wal.end(), before).and_then(|()| caller.flush()), "storage");
    Caller::lead(&acceptor).commit(&wal);
}

#[test]
fn a_crash_at_any_call_of_a_cut_is_no_damage() {
    let (disk, wal) = filled(false);
    let start = *wal.ends.range(Lsn::new(7 * SEGMENT)..).next().unwrap().0;
    for calls in 0.. {
        let copy = disk.fork(calls);
        let mut caller = Caller::greet(&open(&copy)).unwrap();
        let inherited = caller.vote(2).unwrap().history;
        copy.fail_after(calls, fewsync_disk::Fault::Halt);
        let was_cut = caller.elect(&inherited, start).is_ok();
        for after in (0..8).map(|seed| copy.fork(seed)) {
            after.cut_power();
            let end = verify_on(&Volume::new(after.clone()), &timeline_dir()).unwrap().wal.end;
            let vote = Caller::greet(&open(&after)).unwrap().vote(3).unwrap();
            let expected = if was_cut || vote.history.0.len() == 2 { start } else { wal.end() };
            assert_eq!((end, vote.flush), (expected, expected), "call {calls}");
        }
        if was_cut {
            return;
        }
    }
}

#[test]
fn a_directory_keeps_its_node_and_admits_one_process() {
    let disk = SimDisk::new(1);
    let as_node = |node| open_with(&disk, AcceptorOptions { node, ..Default::default() });
    let first = as_node(Some(NodeId(3))).unwrap();
    assert_fails(as_node(None), "in use");
    drop(first);
    assert_fails(as_node(Some(NodeId(4))), "node 3, not 4");
    assert_eq!(as_node(None).unwrap().node(), NodeId(3));
}
