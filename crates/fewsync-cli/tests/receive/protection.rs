//! What `wal check` and the routes say while commits are unprotected, or hang.

use crate::*;

#[test]
fn each_way_to_be_unprotected_is_named() {
    let site = Site::new();
    let receiver = site.receive(MONITOR);
    receiver.await_route("/protected", 503, "no base backup");
    receiver.await_route("/health", 200, "ok");
    assert_eq!(site.problems(""), "no_backup");
    site.take_backup("");
    receiver.await_route("/protected", 200, "ok");
    assert_eq!(["protected", "synchronous", "backups"].map(|name| receiver.metric(name)), [1; 3]);

    let settings = [
        ("synchronous_standby_names=''", "not_synchronous", 200),
        ("synchronous_standby_names='other'", "not_synchronous commits_hang", 503),
        ("synchronous_standby_names='any 2 (other, FewSync)'", "commits_hang", 503),
        ("synchronous_standby_names='other, fewsync'", "", 200),
        (
            "synchronous_standby_names='any 1 (other, fewsync)'\nsynchronous_commit=remote_apply",
            "commits_hang",
            503,
        ),
        ("synchronous_commit=local", "not_synchronous", 200),
        ("synchronous_standby_names='other, fewsync'\nsynchronous_commit=on", "", 200),
    ];
    for (setting, problems, health) in settings {
        site.primary.configure(&[setting]);
        site.primary.control(&["reload"]);
        wait_until(setting, || site.problems("--quick") == problems);
        receiver.await_route("/protected", if problems.is_empty() { 200 } else { 503 }, "");
        receiver.await_route("/health", health, "");
    }
    site.primary.sql("alter database template1 set synchronous_commit = off");
    assert_eq!(site.problems("--quick"), "not_synchronous");
    site.primary.sql(&format!("alter database template1 reset all; alter role {USER} set synchronous_commit = remote_apply"));
    assert_eq!(site.problems("--quick"), "");
    site.primary.sql(&format!("set synchronous_commit = on; alter role {USER} reset all"));
    for (name, problem, health) in
        [("other", "not_synchronous", 200), ("fewsync", "shared_name", 503)]
    {
        let _second =
            site.receive_from(&site.primary, problem, &format!("-d application_name={name}"));
        wait_until(name, || site.problems("--quick") == problem);
        receiver.await_route("/health", health, "");
    }

    // A terminal that hangs up does not stop it, and each line of its log has the time.
    receiver.signal(Signal::HUP);
    receiver.await_line("SIGHUP is ignored");
    insert(&site.primary, 1, 2500);
    assert!(
        receiver.log().lines().all(|line| line
            .split(' ')
            .next()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .is_ok())
    );

    let names = segments(&site.path("wal"));
    fs::remove_file(site.path("wal").join(&names[names.len() - 2])).unwrap();
    receiver.await_route("/health", 503, &names[names.len() - 2]);
    assert!(receiver.metric("gaps") == 1 && !site.problems("").is_empty());
    wait_until("the end is saved", || site.problems("") == "missing_wal");
    assert!(site.status("wal")["recovery_window"].is_null());
    drop(receiver);
    assert_eq!(site.problems(""), "not_streaming missing_wal");
}

#[test]
fn a_role_that_may_only_replicate_is_enough() {
    let site = Site::new();
    site.primary.sql("create role wal replication login");
    site.primary.home.write(
        "data/pg_hba.conf",
        format!("local replication wal trust\nlocal all {USER} trust\n"),
    );
    site.primary.control(&["reload"]);
    let receiver = site.receive(&format!("-U wal {MONITOR}"));
    site.take_backup("-U wal");
    assert_exit(
        &mut site.fewsync("wal check -D wal -U wal"),
        0,
        "skipped: whether a role or a database turns synchronous_commit off",
    );
    receiver.await_route("/protected", 200, "ok");
    for names in ["", "*", "other, fewsync"] {
        wait_for_standbys(&site.primary, names);
        wait_until(names, || site.problems("-U wal") == "not_synchronous");
    }
    receiver.await_route("/protected", 503, "potential");
    assert_eq!(receiver.metric("synchronous"), 0);
}
