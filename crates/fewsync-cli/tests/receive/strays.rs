//! Several hosts, of which the wrong one may be up, or be promoted.

use crate::*;

#[test]
fn a_standby_is_only_a_stopgap_and_keeps_no_slot() {
    let site = Site::new();
    let standby = standby_of(&site.primary);
    let receiver = site.receive(&format!("{} {MONITOR}", hosts(&[&standby, &site.primary])));
    site.primary.control(&["stop"]);
    receiver.await_route("/protected", 503, "which is a standby");
    site.primary.control(&["start"]);
    insert(&site.primary, 1, 1);
    assert_eq!(standby.sql("select count(*) from pg_replication_slots"), "0");
}

#[test]
fn a_stray_promotion_is_reported_and_then_left_again() {
    let site = Site::new();
    let stray = standby_of(&site.primary);
    let url = format!("file://{}", site.path("archive").display());
    let flags = format!("{} {MONITOR} -Z lz4 --upload {url}", hosts(&[&stray, &site.primary]));
    let (receiver, backups) = (site.receive(&flags), [(); 3].map(|()| site.back_up()));
    site.take_backup("");
    insert(&site.primary, 1, 1);
    await_rows(&stray, "1");
    stray.control(&["promote"]);
    receiver.await_route("/health", 503, "is a primary on timeline 2");
    insert(&site.primary, 2, 2500);

    site.primary.control(&["stop"]);
    receiver.await_line("may hold acknowledged commits");
    receiver.await_route("/protected", 503, "wal abandon --timeline 1");
    assert!(
        !site.try_recover(&backups[0], "-D ~/wal")
            && backups[0].log().contains("recovery_target_timeline = 1")
    );
    assert_exit(&mut site.bare("wal recover -D wal --dry-run"), 1, "give --timeline 1");

    site.primary.control(&["start"]);
    insert(&site.primary, 3, 2500);
    receiver.await_line("going back from timeline 2 to timeline 1");
    stray.control(&["stop"]);
    receiver.await_route("/protected", 200, "ok");
    // The stray's history is still stored, so a recovery must be told which timeline to take.
    assert!(
        !site.try_recover(&backups[1], "-D ~/wal")
            && backups[1].log().contains("recovery_target_timeline = 1")
    );
    site.primary.sql("select pg_switch_wal()");
    let uploaded =
        || outcome(&mut site.bare(&format!("wal recover --from {url} --accept-loss --dry-run"))).1;
    let last_commit = site.status("wal")["recovery_window"]["end"].as_str().unwrap().to_owned();
    wait_until("the archive has gone back too", || {
        uploaded().contains(&format!("timeline 1, with the last commit at {last_commit}"))
    });
    drop(receiver);
    let _receiver = site.receive(&flags);
    insert(&site.primary, 4, 1);
    assert_eq!(rows(&site.recovered("-D wal")), "1 2 3 4");

    // A standby neither follows the stray's timeline, nor takes its number.
    let standby = &backups[2];
    start_standby(standby, &[&format!("restore_command='{}'", site.restore_command("-D ~/wal"))]);
    wait_until("it has looked for a new timeline", || standby.log().contains("is not a child"));
    standby.control(&["restart"]);
    standby.control(&["promote"]);
    assert_eq!(rows(standby), "1 2 3 4");
    assert!(standby.log().contains("selected new timeline ID: 3"));
}

#[test]
fn an_old_primary_is_refused_until_the_new_one_is_given_up() {
    let site = Site::new();
    let next = standby_of(&site.primary);
    let receiver = site.receive(&format!("{} {MONITOR}", hosts(&[&site.primary, &next])));
    site.primary.control(&["stop"]);
    next.control(&["promote"]);
    wait_for_standbys(&next, "fewsync");
    await_sync(&next, 1);
    insert(&next, 1, 1);
    next.control(&["stop"]);
    site.primary.control(&["start"]);
    receiver.await_route("/health", 503, "wal abandon --timeline 2");
    output_of(&mut site.bare("wal abandon -D wal --timeline 2"));
    insert(&site.primary, 2, 1);
    receiver.await_route("/health", 200, "ok");
}

#[test]
fn commits_on_another_receivers_timeline_count_and_keep_their_backup() {
    let site = Site::new();
    let receiver = site.receive("--keep-backups 1");
    site.take_backup("");
    let (backup, stray) = (site.back_up(), standby_of(&site.primary));
    insert(&site.primary, 1, 1);
    await_rows(&stray, "1");
    let _second = site.receive_from(&stray, "second", "");
    stray.control(&["promote"]);
    insert(&site.primary, 2, 2500);
    site.await_position("second", position(&stray));
    assert!(
        !site.try_recover(&backup, "-D ~/second -D ~/wal")
            && backup.log().contains("has none of its own")
    );

    receiver.stop();
    let receiver = site.receive_from(&stray, "wal", "--keep-backups 1");
    output_of(stray.point_at(&mut site.bare("wal backup -D wal")));
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_exit(&mut site.bare("wal recover -D wal --dry-run --timeline 1"), 0, "on timeline 1");
    output_of(&mut site.bare("wal abandon -D wal --timeline 1"));
    receiver.await_line("has expired");
}
