//! Recoveries and receivers that also draw on another tool's archive, and standbys.

use crate::*;

/// Says whether a recovery under this `restore_command` comes to its end. `@` stands for `wal restore -D wal`.
fn try_under(site: &Site, backup: &Postgres, command: &str) -> bool {
    let ours = site.restore_command("-D ~/wal").replace(" %f %p", "");
    backup.configure(&[
        &format!("restore_command='{}'", command.replace('@', &ours)),
        "archive_mode=off",
    ]);
    backup.home.write("data/recovery.signal", "");
    run_recovery(backup)
}

fn safe_form(archive: &str) -> String {
    format!("@ --other-archive \"cp {archive}/{{file}} {{path}}\" %f %p")
}

#[test]
fn a_shorter_copy_in_the_other_archive_never_wins() {
    let site = Site::new();
    let archive = site.archive_elsewhere();
    let (_receiver, backups) = (site.receive(""), [(); 2].map(|()| site.back_up()));
    insert(&site.primary, 1, 1);
    await_archiver(&site.primary);
    // As Barman serves the unfinished segment of a stream that was behind.
    let name = site.primary.sql("select pg_walfile_name(pg_current_wal_flush_lsn())");
    let mut partial = fs::read(site.primary.data().join("pg_wal").join(&name)).unwrap();
    partial[position(&site.primary).get() as usize % (1 << 20)..].fill(0);
    site.home.write(&format!("other/{name}"), partial);
    insert(&site.primary, 2, 1);
    site.destroy_primary();
    assert!(!try_under(&site, &backups[0], &format!("cp {archive}/%f %p || @ %f %p")));
    assert!(backups[0].log().contains("gave a short copy"));
    // The remedy works on the server that was stopped, too.
    for backup in &backups {
        assert!(try_under(&site, backup, &safe_form(&archive)));
        assert!(rows(backup) == "1 2" && backup.log().contains("fewsync: the recovery ends at"));
    }
}

#[test]
fn the_other_archive_has_the_oldest_wal_and_the_newest() {
    let site = Site::new();
    let archive = site.archive_elsewhere();
    let backups = [(); 5].map(|()| site.back_up());
    insert(&site.primary, 1, 3500);
    site.primary.sql("checkpoint");
    let receiver = site.receive("");
    insert(&site.primary, 2, 1);
    receiver.stop();
    wait_for_standbys(&site.primary, "");
    insert(&site.primary, 3, 1500);
    site.primary.sql("select pg_switch_wal()");
    await_archiver(&site.primary);
    site.destroy_primary();
    let in_front =
        format!("@ --older-elsewhere %f %p; s=$?; [ $s = 1 ] || exit $s; cp {archive}/%f %p");
    for (backup, command) in backups.iter().zip([&in_front, &safe_form(&archive)]) {
        assert!(try_under(&site, backup, command));
        assert_eq!(rows(backup), "1 2 3");
    }
    // It fails for one segment from before the receiver's.
    let names = segments(&site.path("other"));
    let lost = &names[names
        .iter()
        .position(|name| segments(&site.path("wal"))[0].starts_with(name))
        .unwrap()
        - 1];
    fs::rename(site.path("other").join(lost), site.path("lost")).unwrap();
    assert!(
        !try_under(&site, &backups[2], &in_front) && backups[2].log().contains("has commits from")
    );
    assert!(
        !try_under(&site, &backups[3], &safe_form(&archive))
            && backups[3].log().contains("never received")
    );
    let mut damaged = fs::read(site.path("lost")).unwrap();
    damaged[8192 + 8] ^= 1;
    site.home.write(&format!("other/{lost}"), damaged);
    assert!(
        !try_under(&site, &backups[4], &safe_form(&archive))
            && backups[4].log().contains("damaged")
    );
}

#[test]
fn a_drills_timeline_in_the_other_archive_is_not_followed_in_silence_nor_in_the_way() {
    let site = Site::new();
    let archive = site.archive_elsewhere();
    site.primary.configure(&[&format!("restore_command='cp {archive}/%f %p'")]);
    let (receiver, [drill, first, second]) = (site.receive(""), [(); 3].map(|()| site.back_up()));
    insert(&site.primary, 1, 1500);
    await_archiver(&site.primary);
    drill.home.write("data/recovery.signal", "");
    assert!(run_recovery(&drill));
    drill.sql("select pg_switch_wal()");
    await_archiver(&drill);
    insert(&site.primary, 2, 1500);
    assert!(!try_under(&site, &first, &format!("cp {archive}/%f %p || @ %f %p")));
    assert!(first.log().contains("recovery_target_timeline = 1"));

    // So a standby is promoted to timeline 3, and the receiver never sees a history of timeline 2.
    let standby = site.primary.back_up(&["-R"]);
    standby.configure(&["recovery_target_timeline=current"]);
    standby.control(&["start"]);
    site.primary.control(&["stop"]);
    standby.control(&["promote"]);
    receiver.stop();
    let _receiver = site.receive_from(&standby, "wal", "");
    insert(&standby, 3, 1);
    assert!(site.status("wal")["timeline"] == 3 && !site.path("wal/00000002.history").exists());
    assert!(try_under(&site, &second, "@ %f %p"));
    assert_eq!(rows(&second), "1 2 3");
}

#[test]
fn a_gap_is_filled_from_the_other_archive() {
    let site = Site::new();
    let archive = site.archive_elsewhere();
    let receiver = site.receive("");
    site.take_backup("");
    let standby = standby_of(&site.primary);
    insert(&site.primary, 1, 1);
    await_rows(&standby, "1");
    site.primary.control(&["stop"]);
    receiver.stop();
    standby.control(&["promote"]);
    for n in [2, 3] {
        insert(&standby, n, 2500);
        await_archiver(&standby);
        standby.sql("checkpoint");
    }
    let receive = || {
        let mut command = site.bare("wal receive -D wal -S wal");
        standby.point_at(&mut command);
        command
    };
    assert_exit(&mut receive(), 1, "--other-archive");
    let receiver =
        site.spawn(receive().arg("--other-archive").arg(format!("cp {archive}/{{file}} {{path}}")));
    receiver.await_line("from the other archive");
    wait_for_standbys(&standby, "fewsync");
    await_sync(&standby, 1);
    insert(&standby, 4, 1);
    assert_eq!(rows(&site.recovered("-D wal")), "1 2 3 4");
}

#[test]
fn a_standby_outlives_the_receiver_and_is_promoted_with_every_commit() {
    let site = Site::new();
    let listen = format!("--listen 127.0.0.1:{}", free_port());
    let receiver = site.receive(&listen);
    let source = format!("--from postgres://127.0.0.1:{}", receiver.port());
    // Neither has a stream from the primary.
    let standbys = ["", "--finished-only"].map(|flag| {
        let standby = site.back_up();
        start_standby(
            &standby,
            &[&format!("restore_command='{}'", site.restore_command(&format!("{source} {flag}")))],
        );
        standby
    });
    receiver.stop();
    for standby in &standbys {
        wait_until("the standby warns", || standby.log().contains("the standby goes on"));
        standby.configure(&["wal_retrieve_retry_interval=1h"]);
        standby.control(&["reload"]);
    }
    standbys[0].control(&["promote", "-W"]);
    wait_until("it stops", || !standbys[0].try_control(&["status"]));
    assert!(standbys[0].log().contains("still a standby"));
    let _receiver = site.receive(&listen);
    standbys[0].control(&["start"]);
    insert(&site.primary, 1, 1);
    site.destroy_primary();
    for standby in &standbys {
        standby.control(&["promote"]);
        assert_eq!(rows(standby), "1");
    }
}
