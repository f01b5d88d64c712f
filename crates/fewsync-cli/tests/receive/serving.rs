//! Others stream and restore from a receiver.

use crate::*;

const LISTEN: &str =
    "--listen 127.0.0.1:0 --password-file secret --tls-cert server.crt --tls-key server.key";

fn secured(release: Release) -> Site {
    let site = Site::of(release, 1);
    site.home.write("secret", "sesame\n");
    site.certificate("server", "localhost", None);
    site
}

fn url(site: &Site, receiver: &Running) -> String {
    let (port, root) = (receiver.port(), site.path("server.crt"));
    format!(
        "postgres://me:sesame@localhost:{port}/?sslmode=verify-full&channel_binding=require&sslrootcert={}",
        root.display()
    )
}

#[test]
fn a_recovery_fetches_over_the_network_after_the_primary_is_gone() {
    let site = secured(Release::Usual);
    let (receiver, backup) = (site.receive(""), site.back_up());
    insert(&site.primary, 1, 2500);
    site.destroy_primary();
    drop(receiver);
    let receiver = site.spawn(&mut site.fewsync(&format!("wal receive -D wal {LISTEN}")));
    let restore =
        |url: String| site.bare(&format!("wal restore --from {url} 00000002.history out"));
    assert_exit(&mut restore(url(&site, &receiver)), 1, "");
    assert_exit(
        &mut restore(url(&site, &receiver).replace("sesame", "wrong")),
        STOP_RECOVERY,
        "authentication failed",
    );
    assert_exit(
        &mut restore(url(&site, &receiver).replace("verify-full", "disable")),
        STOP_RECOVERY,
        "requires TLS",
    );
    site.recover(&backup, &format!("--from \"{}\"", url(&site, &receiver)));
    assert_eq!(rows(&backup), "1");
}

fn a_standby_and_pg_receivewal_follow_it_across_a_failover(release: Release) {
    let site = secured(release);
    let next = standby_of(&site.primary);
    let hosts = hosts(&[&site.primary, &next]);
    let (receiver, standby) = (site.receive(&format!("{LISTEN} {hosts} -Z lz4")), site.back_up());
    let url = url(&site, &receiver);
    // It has first been given the unfinished segments from the directory, as a standby with an archive is.
    let restore = format!("restore_command='{}'", site.restore_command("-D ~/wal --finished-only"));
    start_standby(
        &standby,
        &[&format!("primary_conninfo='{url}'"), "wal_receiver_create_temp_slot=on", &restore],
    );
    output_of(site.home.command("mkdir").arg("copy"));
    let pg_receivewal = || {
        let mut command = site.home.command(site.primary.bin().join("pg_receivewal"));
        command.args(["-d", &url, "-S", "copy", "-D", "copy", "-n", "--synchronous"]);
        command
    };
    output_of(pg_receivewal().arg("--create-slot"));
    assert_exit(pg_receivewal().arg("--create-slot"), 1, "already exists");
    let mut copy = site.spawn(&mut pg_receivewal());
    wait_until("the standby streams", || {
        standby.sql("select status from pg_stat_wal_receiver") == "streaming"
    });

    insert(&site.primary, 1, 2500);
    wait_until("pg_receivewal streams", || !segments(&site.path("copy")).is_empty());
    wait_until("the standbys have the row", || rows(&standby) == "1" && rows(&next) == "1");
    site.primary.control(&["stop"]);
    next.control(&["promote"]);
    insert(&next, 2, 2500);
    wait_until("the standby follows", || rows(&standby) == "1 2");
    // Its restore_command may have brought it that far, so only later WAL is sure to be streamed.
    wait_until("the standby streams again", || standby.log().contains("on timeline 2"));
    insert(&next, 3, 1);
    let streamed = format!("select flushed_lsn >= '{}' from pg_stat_wal_receiver", position(&next));
    wait_until("the standby is sent the next row", || standby.sql(&streamed) == "t");
    wait_until("pg_receivewal follows", || {
        // An idle server still writes a record now and then.
        let end = position(&next);
        outcome(&mut site.bare("wal status -D copy"))
            .1
            .contains(&format!("timeline 2, durable up to {end}"))
    });
    assert_eq!(copy.child.try_wait().unwrap(), None);
    output_of(&mut site.bare("wal verify -D copy"));
}

#[test]
fn with_the_usual_release() {
    a_standby_and_pg_receivewal_follow_it_across_a_failover(Release::Usual);
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn with_the_newest_release() {
    a_standby_and_pg_receivewal_follow_it_across_a_failover(Release::Newest);
}

#[test]
fn a_standby_goes_on_after_a_padded_segment() {
    let site = Site::new();
    let (receiver, standby) = (site.receive("--listen 127.0.0.1:0"), site.back_up());
    insert(&site.primary, 1, 1);
    let source = format!("primary_conninfo='host=127.0.0.1 port={}'", receiver.port());
    start_standby(
        &standby,
        &[&source, &format!("restore_command='{}'", site.restore_command("-D ~/wal"))],
    );
    wait_until("the standby streams", || {
        standby.sql("select status from pg_stat_wal_receiver") == "streaming"
    });
    insert(&site.primary, 2, 1500);
    wait_until("the standby has both rows", || rows(&standby) == "1 2");
    standby.control(&["restart"]);
    insert(&site.primary, 3, 1);
    wait_until("the standby has all rows", || rows(&standby) == "1 2 3");
}

#[test]
fn each_standby_gets_a_temporary_slot_of_its_own() {
    let site = Site::new();
    let receiver = site.receive("--listen 127.0.0.1:0");
    let source = format!("primary_conninfo='host=127.0.0.1 port={}'", receiver.port());
    let standbys = [(); 2].map(|()| {
        let standby = site.primary.back_up(&[]);
        start_standby(&standby, &[&source, "wal_receiver_create_temp_slot=on"]);
        standby
    });
    insert(&site.primary, 1, 1);
    standbys.iter().for_each(|standby| await_rows(standby, "1"));
}

#[test]
fn a_slot_holds_wal_back_across_a_restart_and_bad_starts_are_refused() {
    let site = Site::new();
    let flags = "--listen 127.0.0.1:0 --keep-size 0";
    let receiver = site.receive(flags);
    insert(&site.primary, 1, 1);
    assert_exit(
        &mut site.ask(&receiver, "CREATE_REPLICATION_SLOT s PHYSICAL (RESERVE_WAL)"),
        0,
        "s|",
    );
    let held = segments(&site.path("wal")).pop().unwrap()[..24].to_owned();
    drop(receiver);
    let receiver = site.receive(flags);
    insert(&site.primary, 2, 3000);
    std::thread::sleep(std::time::Duration::from_millis(2500));
    assert_eq!(segments(&site.path("wal"))[0], held);
    let slot = &site.status("wal")["slots"][0];
    assert!(slot["name"] == "s" && slot["restart_lsn"].is_string(), "{slot}");
    assert_exit(
        &mut site.ask(&receiver, "START_REPLICATION FF/0"),
        1,
        "ahead of the WAL flush position",
    );
    assert_exit(
        &mut site.ask(&receiver, "START_REPLICATION 0/0 TIMELINE 7"),
        1,
        "not in this server's history",
    );
    assert_exit(&mut site.ask(&receiver, "select 1"), 1, "does not know the command");
    assert_exit(
        &mut site
            .fewsync(&format!("wal receive -h 127.0.0.1 -p {} --drop-slot -S s", receiver.port())),
        0,
        "",
    );
    wait_until("old WAL is removed", || segments(&site.path("wal")).len() == 1);

    assert_exit(&mut site.ask(&receiver, "CREATE_REPLICATION_SLOT late PHYSICAL"), 0, "late|");
    assert_exit(&mut site.ask(&receiver, "START_REPLICATION SLOT late 0/100000"), 1, "");
    assert_exit(&mut site.ask(&receiver, "READ_REPLICATION_SLOT late"), 0, "physical||");
}
