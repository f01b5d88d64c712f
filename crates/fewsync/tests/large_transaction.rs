//! At full size, on the real disk. It has a process to itself, since it looks at that one's memory.

use fewsync::{Database, Options};

const BUDGET: u64 = 16 << 20;
const VALUE_BYTES: usize = 1000;

fn peak_resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

#[test]
fn forty_times_the_budget_commits_within_half_as_much_again_and_16_mib() {
    let count = 40 * BUDGET / VALUE_BYTES as u64;
    for begin in [Database::begin, Database::write] {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let db = Options::new().memory_bytes(BUDGET as usize).open(dir.path()).unwrap();
        let mut txn = begin(&db).unwrap();
        let mut tree = txn.tree("t").unwrap();
        for n in 0..count {
            tree.put(n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes(), [n as u8; VALUE_BYTES])
                .unwrap();
        }
        txn.commit().and(db.checkpoint()).unwrap();
        assert_eq!(
            db.snapshot().tree("t").unwrap().iter().map(Result::unwrap).count() as u64,
            count
        );
        assert!(peak_resident_bytes() < BUDGET * 3 / 2 + (16 << 20), "{}", peak_resident_bytes());
    }
}
