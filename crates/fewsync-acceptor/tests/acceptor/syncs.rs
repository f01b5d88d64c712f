//! What each thing costs.

use crate::*;

fn names(disk: &SimDisk) -> Vec<String> {
    let inside = disk.files().into_keys().filter(|path| path.starts_with(timeline_dir()));
    inside.map(|path| path.file_name().unwrap().to_string_lossy().into()).collect()
}

#[test]
fn a_commit_costs_one_sync_and_a_heartbeat_none() {
    let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
    let mut caller = Caller::lead(&open(&disk));
    disk.take_syncs();
    for _ in 0..5 {
        wal.message(1, 1000);
        caller.commit(&wal);
        caller.flush().unwrap();
        assert_eq!(disk.take_syncs(), ["wal.flush"]);
    }
    assert_eq!(names(&disk), ["000000010000000000000005.partial", "fewsync.state"]);
}

#[test]
fn a_stream_costs_one_sync_for_each_segment_and_one_for_each_batch_of_spares() {
    let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
    let acceptor = open(&disk);
    let mut caller = Caller::lead(&acceptor);
    while wal.message(1, 100_000) < ORIGIN + 40 * SEGMENT + SEGMENT / 2 {}
    disk.take_syncs();
    caller.commit(&wal);
    let syncs = disk.take_syncs();
    let count = |site| syncs.iter().filter(|sync| **sync == site).count();
    assert_eq!(
        (count("wal.segment"), count("wal.spares"), count("wal.flush"), syncs.len()),
        (41, 2, 1, 44)
    );
    assert!(names(&disk).iter().any(|name| name.contains("spare")));
    let killed = disk.fork(0);
    open(&killed).sweep().unwrap().for_each(Result::unwrap);
    acceptor.close().unwrap();
    assert_eq!((names(&disk).len(), names(&killed).len()), (42 + 1, 42 + 1));
}

#[test]
fn an_election_that_cuts_nothing_costs_the_vote_and_the_history() {
    let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
    let acceptor = open(&disk);
    wal.message(1, 50);
    Caller::lead(&acceptor).commit(&wal);
    disk.take_syncs();
    Caller::lead(&acceptor);
    assert_eq!(disk.take_syncs(), ["wal.state", "wal.state"]);
}

#[test]
fn old_wal_goes_only_once_every_acceptor_has_it_and_its_files_are_reused() {
    let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
    let acceptor =
        open_with(&disk, AcceptorOptions { keep_bytes: Some(SEGMENT), ..Default::default() })
            .unwrap();
    let mut caller = Caller::lead(&acceptor);
    while wal.message(1, 1000) < Lsn::new(10 * SEGMENT + 5000) {}
    caller.send(&wal, wal.end(), Lsn::default()).unwrap();
    caller.flush().unwrap();
    let committed = Append {
        ballot: ballot(1),
        begin: wal.end(),
        commit: wal.end(),
        horizon: ORIGIN,
        wal: &[],
    };
    let start = || {
        assert!(acceptor.maintain(false).is_empty());
        status_on(&Volume::new(disk.clone()), &timeline_dir()).unwrap().start_lsn
    };
    caller.ask(&Request::Append(committed)).unwrap();
    assert_eq!(start(), ORIGIN);
    caller.commit(&wal);
    assert_eq!(start(), Lsn::new(9 * SEGMENT));
    assert_fails(
        acceptor.read(id(), ORIGIN, None),
        "000000010000000000000005 has already been removed",
    );

    let stored = || disk.files().values().map(Vec::len).sum::<usize>();
    let before = stored();
    while wal.message(2, 1000) < Lsn::new(13 * SEGMENT + 5000) {}
    caller.commit(&wal);
    assert_eq!(stored(), before);
    assert!(
        acceptor.read(id(), Lsn::new(9 * SEGMENT), None).unwrap()
            == wal.between(Lsn::new(9 * SEGMENT), wal.end())
    );
}

#[test]
fn a_cut_may_follow_a_record_whose_beginning_is_removed() {
    let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
    let acceptor =
        open_with(&disk, AcceptorOptions { keep_bytes: Some(0), ..Default::default() }).unwrap();
    let (mut caller, committed) = (Caller::lead(&acceptor), wal.message(1, 50_000));
    caller.commit(&wal);
    let end = wal.message(2, 100);
    caller.send(&wal, end, committed).unwrap();
    assert!(acceptor.maintain(false).is_empty());
    let inherited = caller.vote(2).unwrap().history;
    caller.elect(&inherited, committed).unwrap();
    disk.cut_power();
    assert_eq!(Caller::lead(&open(&disk)).sent, committed);
}
