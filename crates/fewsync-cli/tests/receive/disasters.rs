//! The primary is lost, and no acknowledged commit with it.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use crate::*;

/// Commits until the server is gone. Some records are longer than a segment, and some switch to the next.
fn commit_until_lost(server: &Postgres, first: i32, acknowledged: &Mutex<BTreeSet<i32>>) {
    let mut config: postgres::Config = server.conninfo().parse().unwrap();
    // A server that is told to stop gives up the wait for its standby, with a warning.
    let was_warned = std::sync::Arc::new(AtomicUsize::new(0));
    let own = std::sync::Arc::clone(&was_warned);
    let mut client =
        config.notice_callback(move |_| own.store(1, Relaxed)).connect(postgres::NoTls).unwrap();
    let mut rng = fastrand::Rng::with_seed(first as u64);
    for n in first.. {
        let more = match rng.u16(..300) {
            0 => "select pg_switch_wal()".into(),
            1..4 => format!(
                "select pg_logical_emit_message(true, 'p', repeat('x', {}))",
                rng.u32(..2_500_000)
            ),
            _ => String::new(),
        };
        if client.batch_execute(&format!("insert into t values ({n}); {more}")).is_err()
            || was_warned.load(Relaxed) > 0
        {
            return;
        }
        acknowledged.lock().unwrap().insert(n);
    }
}

fn kill_the_receiver_and_destroy_the_primary(site: &Site, flags: &str) {
    let (mut receiver, backup) = (site.receive(flags), site.back_up());
    let (acknowledged, mut rng) = (Mutex::default(), fastrand::Rng::with_seed(1));
    std::thread::scope(|scope| {
        for first in [0, 1_000_000, 2_000_000] {
            let acknowledged = &acknowledged;
            scope.spawn(move || commit_until_lost(&site.primary, first, acknowledged));
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            for round in 0..8 {
                let (count, more) = (|| acknowledged.lock().unwrap().len(), rng.usize(1..200));
                let wanted = count() + more;
                wait_until("commits go on", || count() >= wanted);
                std::thread::sleep(Duration::from_micros(rng.u64(..3000)));
                receiver.signal(Signal::KILL);
                receiver.child.wait().unwrap();
                if round < 7 {
                    receiver = site.receive_from(&site.primary, "wal", flags);
                }
            }
        }));
        site.destroy_primary();
        outcome.unwrap();
    });
    output_of(&mut site.bare("wal verify -D wal"));
    site.recover(&backup, "-D ~/wal");
    let found: BTreeSet<i32> = rows(&backup).split(' ').map(|n| n.parse().unwrap()).collect();
    assert_eq!(acknowledged.into_inner().unwrap().difference(&found).next(), None);
}

#[test]
fn every_acknowledged_commit_is_restored() {
    kill_the_receiver_and_destroy_the_primary(&Site::new(), "-Z lz4");
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn and_so_with_the_newest_release_and_the_usual_segments() {
    kill_the_receiver_and_destroy_the_primary(&Site::of(Release::Newest, 16), "");
}

#[test]
fn of_several_receivers_the_longest_counts_and_enough_must_answer() {
    let site = Site::new();
    let [a, b, c] = ["a", "b", "c"]
        .map(|dir| site.receive_from(&site.primary, dir, &format!("-d application_name={dir}")));
    wait_for_standbys(&site.primary, "any 2 (a, b, c)");
    await_sync(&site.primary, 3);
    let backups = [(); 2].map(|()| site.back_up());
    output_of(&mut site.fewsync("wal backup -D a"));
    insert(&site.primary, 1, 10);
    site.await_position("a", position(&site.primary));
    drop(a);
    insert(&site.primary, 2, 1500);
    drop((b, c));
    site.destroy_primary();
    fs::remove_dir_all(site.path("c")).unwrap();

    assert!(!site.try_recover(&backups[0], "-D ~/a -D ~/b -D ~/c"));
    assert!(backups[0].log().contains("3 receivers must answer"));
    assert_exit(
        &mut site.bare("wal restore -D a --any 2 --of 3 00000002.history out"),
        STOP_RECOVERY,
        "2 receivers must",
    );
    assert_exit(
        &mut site.bare("wal restore -D a -D ./a --any 2 --of 3 00000002.history out"),
        STOP_RECOVERY,
        "twice",
    );
    site.recover(&backups[1], "-D ~/a -D ~/b -D ~/c --any 2");
    assert_eq!(rows(&backups[1]), "1 2");
    assert_exit(&mut site.bare("wal recover -D a --dry-run"), 1, "only 2 receivers together");
    assert_eq!(rows(&site.recovered("-D a -D b")), "1 2");
}

#[test]
fn a_primary_that_crashes_inside_a_record_is_followed() {
    let site = Site::new();
    let (receiver, backup) = (site.receive(""), site.back_up());
    insert(&site.primary, 1, 10);
    receiver.stop();
    // The record's last segment never reaches the disk.
    site.primary.sql("set synchronous_commit = local; select pg_logical_emit_message(true, 'p', repeat('x', 2500000))");
    let last = site.primary.sql("select pg_walfile_name(pg_current_wal_flush_lsn())");
    site.primary.control(&["stop", "-m", "immediate"]);
    fs::remove_file(site.primary.data().join("pg_wal").join(last)).unwrap();
    site.primary.control(&["start"]);
    let _receiver = site.receive("");
    insert(&site.primary, 2, 10);
    site.destroy_primary();
    site.recover(&backup, "-D ~/wal");
    assert!(rows(&backup) == "1 2" && backup.log().contains("skipped missing contrecord"));
}
