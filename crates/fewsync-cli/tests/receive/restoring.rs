//! What `wal restore` gives, and what makes it stop a recovery.

use std::time::SystemTime;

use crate::*;

/// A stopped receiver with some finished segments, and their names.
fn filled(site: &Site) -> Vec<String> {
    let receiver = site.receive("");
    site.primary.sql("insert into t select generate_series(1, 70000)");
    receiver.stop();
    segments(&site.path("wal"))
}

#[test]
fn only_a_file_that_never_was_is_absent() {
    let site = Site::new();
    let names = filled(&site);
    let restore = |flags: &str, name: &str| site.bare(&format!("wal restore {flags} {name} out"));
    let (last, older) =
        (names.last().unwrap().strip_suffix(".partial").unwrap(), "000000010000000000000001");
    for name in [&names[1], last] {
        assert_exit(&mut restore("-D wal", name), 0, "");
        let [ours, theirs] = [site.path("out"), site.primary.data().join("pg_wal").join(name)]
            .map(|path| fs::read(path).unwrap());
        let len = ours.iter().rposition(|byte| *byte != 0).unwrap();
        assert!(ours.len() == 1 << 20 && ours[..len] == theirs[..len]);
        fs::remove_file(site.path("out")).unwrap();
    }
    for absent in [
        "0000000100000000000000FF",
        "000000020000000000000001",
        "00000002.history",
        "00000001.history",
        &format!("{older}.00000028.backup"),
    ] {
        assert_eq!(outcome(&mut restore("-D wal", absent)), (1, String::new()), "{absent}");
    }
    assert_exit(&mut restore("-D wal --finished-only", last), 1, "");
    assert_exit(&mut restore("-D wal", older), STOP_RECOVERY, "removed or never received");
    assert_exit(&mut restore("-D wal --older-elsewhere", older), 1, "");
    assert_exit(
        &mut restore("-D wal --from file:///nowhere --older-elsewhere", older),
        STOP_RECOVERY,
        "nowhere",
    );
    assert_exit(
        &mut restore("--from postgres:///?host=/nowhere,/neither", last),
        STOP_RECOVERY,
        "several hosts",
    );
    assert_exit(&mut restore("-D elsewhere", last), STOP_RECOVERY, "elsewhere");
    assert_exit(&mut restore("-D .", last), STOP_RECOVERY, "no received WAL");
    assert_exit(&mut restore("-D wal --no-such-flag", last), STOP_RECOVERY, "--no-such-flag");
    assert_exit(&mut restore("-h host", last), STOP_RECOVERY, "Usage");
    assert_exit(
        &mut site.bare(&format!("wal restor -D wal {last} pg_wal/RECOVERYXLOG")),
        STOP_RECOVERY,
        "restor",
    );
    assert_exit(&mut site.bare("wal restore --help"), 0, "Usage");
    assert_exit(&mut restore("-D wal", "../wal"), STOP_RECOVERY, "not the name");
    assert_exit(
        &mut restore(&format!("--from postgres://u:{PASSWORD}@/?host=/nowhere"), last),
        STOP_RECOVERY,
        "cannot connect",
    );
    assert_exit(
        &mut site.bare(&format!("wal restore -D wal {last} nowhere/out")),
        STOP_RECOVERY,
        "nowhere",
    );
    assert!(!site.path("out").exists());
    what_pg_wal_has_counts_only_if_it_serves(&site, &names, last);
}

fn what_pg_wal_has_counts_only_if_it_serves(site: &Site, names: &[String], last: &str) {
    let restore = |flags: &str, name: &str| site.bare(&format!("wal restore {flags} {name} out"));
    // A longer copy in pg_wal is not replaced.
    site.primary.sql("set synchronous_commit = local; insert into t values (0)");
    let longer = fs::read(site.primary.data().join("pg_wal").join(last)).unwrap();
    // PostgreSQL would not read it under this name.
    site.home.write(&format!("{last}.partial"), &longer);
    assert_exit(&mut restore("-D wal", last), 0, "");
    site.home.write(last, longer);
    assert_exit(&mut restore("-D wal", last), 1, "");

    // An older segment may be in pg_wal, beside the target, but it must be whole.
    let mut first = fs::read(site.primary.data().join("pg_wal").join(&names[0])).unwrap();
    let receiver = site.receive("--keep-size 1MiB");
    wait_until("old WAL is removed", || !site.path("wal").join(&names[0]).exists());
    receiver.stop();
    site.home.write(&names[0], &first);
    assert_exit(&mut restore("-D wal", &names[0]), 1, "");
    first[1 << 19..].fill(0);
    site.home.write(&names[0], &first);
    assert_exit(&mut restore("-D wal", &names[0]), STOP_RECOVERY, "removed");
}

#[test]
fn damage_anywhere_in_a_segment_stops_the_recovery() {
    let site = Site::new();
    let receiver = site.receive("");
    let backup = site.back_up();
    (1..=8).for_each(|n| insert(&site.primary, n, 700));
    receiver.stop();
    let names = segments(&site.path("wal"));
    let [before, name] = [4, 3].map(|back| &names[names.len() - back]);
    let (path, restore) = (site.path("wal").join(name), |name: &str| {
        site.bare(&format!("wal restore -D wal {name} out"))
    });
    let sound = fs::read(&path).unwrap();
    output_of(site.home.command("cp").args(["-a", "wal", "second"]));
    // The page's timeline, the cluster's id, and the records that cross either end.
    for at in [4, 24, 100, 500_000, (1 << 20) - 100] {
        let mut bytes = sound.clone();
        bytes[at] ^= 2;
        fs::write(&path, bytes).unwrap();
        assert_exit(&mut restore(name), STOP_RECOVERY, "damaged");
        assert_exit(&mut site.bare("wal verify -D wal"), 1, "damaged");
        assert_exit(&mut site.bare(&format!("wal restore -D second -D wal {name} out")), 0, "");
        assert!(fs::read(site.path("out")).unwrap() == sound);
    }
    assert!(!site.try_recover(&backup, "-D ~/wal"));
    fs::remove_file(&path).unwrap();
    assert_exit(&mut restore(before), 0, "");
    assert_exit(&mut restore(name), STOP_RECOVERY, "is missing");
    assert_eq!(site.status("wal")["gaps"].as_array().unwrap().len(), 1);
}

#[test]
fn a_target_time_is_found_whatever_the_files_times_and_behind_another_archive() {
    let site = Site::new();
    let archive = site.archive_elsewhere();
    let backup = site.back_up();
    insert(&site.primary, 1, 2500);
    site.primary.sql("checkpoint");
    let receiver = site.receive("");
    insert(&site.primary, 2, 1);
    let time = site.primary.sql("select now()");
    insert(&site.primary, 3, 1);
    await_archiver(&site.primary);
    receiver.stop();
    site.destroy_primary();
    for name in segments(&site.path("wal")) {
        fs::File::open(site.path("wal").join(name))
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
    }
    backup.configure(&[&format!("recovery_target_time='{time}'"), "archive_mode=off"]);
    site.recover(
        &backup,
        &format!(
            "-D ~/wal --older-elsewhere %f %p; s=$?; [ $s = 1 ] || exit $s; cp {archive}/%f %p #"
        ),
    );
    assert_eq!(rows(&backup), "1 2");
}

#[test]
fn pg_rewind_reads_backwards_through_it() {
    let site = Site::new();
    let (receiver, standby) = (site.receive(""), site.back_up());
    insert(&site.primary, 1, 2500);
    site.recover(&standby, "-D ~/wal");
    insert(&standby, 2, 1);
    standby.sql("checkpoint");
    insert(&site.primary, 3, 2500);
    site.primary.configure(&[&format!("restore_command='{}'", site.restore_command("-D ~/wal"))]);
    site.primary.control(&["stop"]);
    receiver.stop();
    let pg_wal = site.primary.data().join("pg_wal");
    segments(&pg_wal).iter().for_each(|name| fs::remove_file(pg_wal.join(name)).unwrap());
    let rewind =
        ["-D", "data", "--restore-target-wal", "--no-sync", "--source-server", &standby.conninfo()];
    assert_exit(site.primary.tool("pg_rewind").args(rewind), 0, "Done!");
}
