//! At full size, on the real disk. It has a process to itself, since it looks at that one's memory.

use fewsync::{Database, Durability, Options};

const BUDGET: u64 = 64 << 20;

fn peak_resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

fn load(db: &Database, megabytes: u64) {
    for first in (0..megabytes * 1000).step_by(100) {
        let mut txn = db.write().unwrap();
        // A hundred queues, so that the keys do not simply ascend.
        let key = |n: u64| [n % 100, n].map(u64::to_be_bytes).concat();
        (first..first + 100)
            .for_each(|n| txn.tree("t").unwrap().put(key(n), [n as u8; 984]).unwrap());
        txn.commit().unwrap();
    }
}

/// What an opening reads of the files as they are, which is as a kill would leave them.
fn bytes_to_recover(db: &Database, dir: &std::path::Path) -> u64 {
    while db.maintain().unwrap() {}
    // The last commit may have brought about a checkpoint.
    if db.stats().replay_bytes == 0 {
        db.transact(|txn| txn.tree("t")?.put("last", "")).unwrap();
    }
    let killed = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for file in std::fs::read_dir(dir).unwrap().map(Result::unwrap) {
        match std::fs::hard_link(file.path(), killed.path().join(file.file_name())) {
            // The log's thread may be removing a spare, which its control file no longer lists.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            linked => linked.unwrap(),
        }
    }
    let stats = Options::new().read_only(true).open(killed.path()).unwrap().stats();
    assert!(stats.replay_bytes > 0);
    (stats.data_io + stats.log_io).bytes_read
}

#[test]
fn twenty_times_the_budget_loads_within_half_as_much_again_and_recovery_reads_a_bounded_log() {
    let dirs = [(); 2].map(|()| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let options = Options::new().memory_bytes(BUDGET as usize).durability(Durability::Written);
    for (dir, megabytes) in dirs.iter().zip([1350, 100]) {
        let db = options.clone().open(dir.path()).unwrap();
        load(&db, megabytes);
        if megabytes > 1000 {
            assert!(peak_resident_bytes() < BUDGET * 3 / 2, "{}", peak_resident_bytes());
        }
        let read = bytes_to_recover(&db, dir.path());
        assert!(read < 2 * BUDGET, "{read} bytes at {megabytes} MB");
    }
}
