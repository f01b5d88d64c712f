//! `wal recover`: its targets, and what it refuses before the replay.

use crate::*;

#[test]
fn each_target_is_met_from_the_backup_before_it() {
    let site = Site::new();
    let (_receiver, now) =
        (site.receive(""), || site.primary.sql("select now()").replace(' ', "T"));
    assert!(site.status("wal")["recovery_window"].is_null());
    let (too_early, first) = (now(), site.take_backup(""));
    insert(&site.primary, 1, 1500);
    let time = now();
    insert(&site.primary, 2, 1);
    site.primary.sql("select pg_create_restore_point('two')");
    insert(&site.primary, 3, 1);
    let (at, second) = (position(&site.primary), site.take_backup(""));
    insert(&site.primary, 4, 1);

    let plan = |target: &str| -> Value {
        serde_json::from_str(&output_of(
            &mut site.bare(&format!("wal recover -D wal --dry-run --json {target}")),
        ))
        .unwrap()
    };
    let targets = [
        (format!("--target-time {time}"), "1"),
        ("--target-name two".into(), "1 2"),
        (format!("--target-lsn {at}"), "1 2 3"),
    ];
    for (target, expected) in targets {
        assert_eq!(plan(&target)["backup"]["name"], first);
        assert_eq!(rows(&site.recovered(&format!("-D wal {target}"))), expected, "{target}");
    }
    let (all, window) =
        (plan(&format!("--target-time {}", now())), &site.status("wal")["recovery_window"]);
    assert!(
        all["backup"]["name"] == second
            && all["last_commit"] == window["end"]
            && all["warnings"][0].is_string()
    );
    assert_eq!(
        plan(&format!("--target-time {}", window["start"].as_str().unwrap()))["backup"]["name"],
        first
    );

    let refused = [
        (&*format!("--target-time {too_early}"), 1, "the earliest time"),
        ("--target-time 2026-01-01T10:00", 2, "needs its zone"),
        ("--target-name three", 1, "no restore point"),
        ("--target-lsn 9/0", 1, "ends at"),
        ("--timeline 7", 2, "no WAL of timeline 7"),
        ("--backup other", 2, "no backup"),
    ];
    for (target, code, words) in refused {
        assert_exit(&mut site.bare(&format!("wal recover -D wal --dry-run {target}")), code, words);
    }
    // Damage shows before anything is restored, and only to a recovery that needs that WAL.
    let names = segments(&site.path("wal"));
    let path = site.path("wal").join(&names[names.len() - 2]);
    let mut bytes = fs::read(&path).unwrap();
    bytes[70] ^= 1;
    fs::write(path, bytes).unwrap();
    let (_, refusal) = outcome(&mut site.bare("wal recover -D wal --dry-run"));
    assert!(refusal.contains("is not whole"), "{refusal}");
    assert_eq!(plan(&format!("--target-time {time}"))["backup"]["name"], first);
}

#[test]
fn the_receiver_follows_recoveries_back_and_forth() {
    let site = Site::new();
    let (receiver, now) = (site.receive(""), || site.primary.sql("select now()").replace(' ', "T"));
    site.take_backup("");
    let times = [1, 2, 3].map(|n| {
        insert(&site.primary, n, 1200);
        now()
    });
    let again = |target: &str, n: i32, expected: &str| {
        site.destroy_primary();
        output_of(&mut site.prepare(&site.primary, &format!("-D wal {target}")));
        assert!(run_recovery(&site.primary));
        insert(&site.primary, n, 1200);
        assert_eq!(rows(&site.primary), expected);
    };
    again(&format!("--target-time {}", times[1]), 4, "1 2 4");
    again(&format!("--target-time {} --timeline 1", times[0]), 5, "1 5");
    again("--timeline 2", 6, "1 2 4 6");
    assert_eq!(site.problems(""), "abandoned_commits abandoned_commits");
    assert_exit(&mut site.bare("wal recover -D wal --dry-run"), 1, "--timeline 3");
    for timeline in [1, 3] {
        output_of(&mut site.bare(&format!("wal abandon -D wal --timeline {timeline}")));
    }
    assert_eq!(site.problems(""), "");
    again("", 7, "1 2 4 6 7");
    output_of(&mut site.bare("wal verify -D wal"));
    fs::remove_file(site.path("wal/00000002.history")).unwrap();
    assert_eq!(site.problems("--quick"), "damage");
    assert_exit(&mut site.bare("wal recover -D wal --dry-run"), 1, "00000002.history");
    receiver.stop();
}

#[test]
fn a_server_that_is_recovering_gets_no_slot() {
    let site = Site::new();
    let receiver = site.receive("");
    site.take_backup("");
    insert(&site.primary, 1, 1);
    let at = position(&site.primary);
    insert(&site.primary, 2, 3000);
    site.destroy_primary();
    output_of(&mut site.prepare(&site.primary, &format!("-D wal --target-lsn {at}")));
    site.primary.configure(&["recovery_target_action=pause"]);
    site.primary.control(&["start"]);
    receiver.await_line("is recovering");
    assert_eq!(site.primary.sql("select count(*) from pg_replication_slots"), "0");
}

#[test]
fn a_restore_serves_only_its_own_cluster_and_one_history() {
    let (site, other) = (Site::new(), Site::new());
    let (older_copy, backup) = (site.primary.back_up(&[]), site.primary.back_up(&[]));
    let receiver = site.receive("");
    insert(&site.primary, 1, 1500);
    receiver.stop();
    let foreign = other.primary.back_up(&[]);
    assert!(
        !site.try_recover(&foreign, "-D ~/wal")
            && foreign.log().contains("this data directory is of")
    );

    // The same timeline goes on in another way.
    older_copy.control(&["start"]);
    let receiver = site.receive_from(&older_copy, "second", "");
    insert(&older_copy, 2, 2500);
    site.await_position("second", position(&older_copy));
    receiver.stop();
    assert!(
        !site.try_recover(&backup, "-D ~/wal -D ~/second")
            && backup.log().contains("hold different WAL")
    );
}

#[test]
fn what_comes_before_damage_is_recovered_as_the_refusal_says() {
    let site = Site::new();
    let receiver = site.receive("");
    site.take_backup("");
    // A server that took queries would pause here.
    site.primary.configure(&["max_connections=150"]);
    site.primary.control(&["restart"]);
    insert(&site.primary, 1, 1);
    let (name, offset) =
        (segments(&site.path("wal")).pop().unwrap(), position(&site.primary).get() % (1 << 20));
    insert(&site.primary, 2, 2500);
    receiver.stop();
    let segment = fs::File::options().write(true).open(site.path("wal").join(&name[..24])).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&segment, b"damage", offset + 2000).unwrap();
    let (_, refusal) = outcome(&mut site.bare("wal recover -D wal --dry-run"));
    let target = refusal.split_once("--target-lsn ").unwrap().1.split(' ').next().unwrap();
    assert_eq!(rows(&site.recovered(&format!("-D wal --target-lsn {target}"))), "1");
}
