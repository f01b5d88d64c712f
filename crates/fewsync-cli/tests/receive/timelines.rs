//! Failovers, forks and gaps.

use crate::*;

#[test]
fn a_promotion() {
    a_promotion_is_followed_in_mid_stream(Release::Usual);
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn a_promotion_of_the_newest_release() {
    a_promotion_is_followed_in_mid_stream(Release::Newest);
}

fn a_promotion_is_followed_in_mid_stream(release: Release) {
    let site = Site::of(release, 1);
    let standby = standby_of(&site.primary);
    let (receiver, backup) = (site.receive_from(&standby, "wal", "-Z gzip"), site.back_up());
    insert(&site.primary, 1, 1500);
    await_rows(&standby, "1");
    standby.control(&["promote"]);
    wait_for_standbys(&standby, "fewsync");
    await_sync(&standby, 1);
    insert(&standby, 2, 1500);
    assert!(!receiver.log().contains("trying again"));
    drop(receiver);
    site.recover(&backup, "-D ~/wal");
    assert_eq!((rows(&backup), &site.status("wal")["timeline"]), ("1 2".into(), &2.into()));
}

#[test]
fn a_fork_below_our_end_is_followed_and_the_old_tail_kept() {
    let site = Site::new();
    let (receiver, backups, standby) =
        (site.receive(""), [(); 2].map(|()| site.back_up()), standby_of(&site.primary));
    insert(&site.primary, 1, 10);
    await_rows(&standby, "1");
    standby.control(&["promote"]);
    insert(&site.primary, 2, 2500);
    receiver.stop();

    insert(&standby, 3, 10);
    let receiver = site.receive_from(&standby, "wal", "");
    receiver.await_line("may hold acknowledged commits");
    wait_until("the new timeline has come", || {
        site.status("wal")["stretches"][1]["end_lsn"] == position(&standby).to_string()
    });
    receiver.stop();
    assert!(site.status("wal")["stretches"][0]["abandoned_bytes"].as_u64() > Some(2_500_000));
    output_of(&mut site.bare("wal verify -D wal"));
    backups[1].configure(&["recovery_target_timeline=current"]);
    backups.iter().for_each(|backup| site.recover(backup, "-D ~/wal"));
    assert_eq!(backups.each_ref().map(rows), ["1 3", "1 2"]);

    assert_exit(&mut site.fewsync("wal receive -D wal -n"), 1, "already on 2");
    let history = site.path("wal/00000002.history");
    fs::write(&history, "1\t0/1\tanother\n").unwrap();
    assert_exit(
        &mut site.bare("wal restore -D wal 00000002.history out"),
        STOP_RECOVERY,
        "damaged",
    );
    fs::remove_file(history).unwrap();
    assert_exit(
        &mut site.bare("wal restore -D wal --stop-at-gap --older-elsewhere 00000002.history out"),
        STOP_RECOVERY,
        "is missing",
    );
}

fn a_gap_is_named_and_recorded_only_when_accepted(release: Release) {
    let site = Site::of(release, 1);
    let (receiver, backups) = (site.receive(""), [(); 2].map(|()| site.primary.back_up(&[])));
    backups.iter().for_each(|backup| backup.configure(&["synchronous_standby_names=''"]));
    insert(&site.primary, 1, 10);
    receiver.stop();
    // The limit holds only now, since it could also cut off a receiver that is merely slow.
    site.primary.configure(&["max_slot_wal_keep_size=1MB"]);
    wait_for_standbys(&site.primary, "");
    insert(&site.primary, 2, 5000);
    site.primary.sql("checkpoint; checkpoint");
    site.primary.configure(&["max_slot_wal_keep_size=-1"]);

    let end = site.status("wal")["flush_lsn"].as_str().unwrap().to_owned();
    for flags in ["", "--accept-gap 0/1"] {
        assert_exit(
            &mut site.fewsync(&format!("wal receive -D wal -S wal {flags}")),
            1,
            &format!("no longer has the WAL from {end} to"),
        );
    }
    let receiver = site.receive(&format!("--accept-gap {end} --listen 127.0.0.1:0"));
    let later = site.back_up();
    insert(&site.primary, 3, 10);
    assert_exit(&mut site.ask(&receiver, "CREATE_REPLICATION_SLOT s PHYSICAL"), 0, "s|");
    assert_exit(&mut site.ask(&receiver, &format!("START_REPLICATION SLOT s {end}")), 1, "");
    assert_exit(&mut site.ask(&receiver, "READ_REPLICATION_SLOT s"), 0, "physical||");
    receiver.stop();
    assert_eq!(site.status("wal")["gaps"][0]["start_lsn"], end);
    assert!(
        !site.try_recover(&backups[0], "-D ~/wal") && backups[0].log().contains("there is a gap")
    );
    site.recover(&backups[1], "-D ~/wal --stop-at-gap");
    site.recover(&later, "-D ~/wal");
    assert_eq!([&backups[1], &later].map(rows), ["1", "1 2 3"]);
}

#[test]
fn a_gap() {
    a_gap_is_named_and_recorded_only_when_accepted(Release::Usual);
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn a_gap_that_spoils_the_slot() {
    a_gap_is_named_and_recorded_only_when_accepted(Release::Newest);
}

#[test]
fn a_primary_that_went_back_in_time_is_refused() {
    let site = Site::new();
    let snapshot = site.primary.back_up(&[]);
    let receiver = site.receive("");
    site.primary.sql("insert into t select generate_series(1, 1000)");
    receiver.stop();
    snapshot.control(&["start"]);
    let receive =
        |words| assert_exit(snapshot.point_at(&mut site.bare("wal receive -D wal")), 1, words);
    receive("the server has lost WAL");
    snapshot.sql("insert into t select generate_series(5001, 8000)");
    receive("it differs");
}

#[test]
fn another_cluster_is_refused() {
    let (site, other) = (Site::new(), Site::new());
    site.receive("").stop();
    let before = site.status("wal");
    assert_exit(site.fewsync("wal receive -D").arg(site.primary.data()), 2, "data directory");
    assert_exit(
        other.primary.point_at(&mut site.bare("wal receive -D wal -S wal")),
        1,
        "another cluster",
    );
    assert_eq!(
        (site.status("wal"), other.primary.sql("select count(*) from pg_replication_slots")),
        (before, "0".into())
    );
}
