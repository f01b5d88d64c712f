//! Stops, stalls, full disks and what a monitor sees.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use fewsync_acceptor::{ConnectOptions, ReceiverOptions};
use fewsync_disk::{Fault, SimDisk, Volume};

use crate::*;

pub fn get(address: &str, path: &str) -> String {
    let (mut socket, mut answer) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.1\r\nHost: here\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

pub fn metric(address: &str, name: &str) -> u64 {
    let page = get(address, "/metrics");
    page.lines()
        .find_map(|line| line.strip_prefix(&format!("fewsync_wal_{name} ")))
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn an_idle_primary_is_no_stall_and_stops_promptly() {
    let site = Site::new();
    let receiver = site.receive("--metrics 127.0.0.1:0 --timeout 2s -s 0");
    let address = &receiver.await_line("serving metrics on");
    insert(&site.primary, 1, 1);
    site.primary.sql("select pg_switch_wal()");
    site.await_position("wal", position(&site.primary));
    std::thread::sleep(Duration::from_secs(5));
    assert!(get(address, "/health").starts_with("HTTP/1.1 200"));
    assert_eq!(
        ["interruptions_total", "lag_bytes", "timeline"].map(|name| metric(address, name)),
        [0, 0, 1]
    );
    assert!(metric(address, "flush_seconds_count") > 0 && metric(address, "flush_lsn_bytes") > 0);

    site.primary.control(&["stop", "-m", "fast", "-t", "20"]);
    wait_until("the health check fails", || get(address, "/health").starts_with("HTTP/1.1 503"));
    site.primary.control(&["start"]);
    insert(&site.primary, 2, 1);

    // A sender that hangs is given up. Its slot is free again once it has gone.
    let sender =
        Pid::from_raw(site.primary.sql("select pid from pg_stat_replication").parse().unwrap())
            .unwrap();
    kill_process(sender, Signal::STOP).unwrap();
    let gave_up = std::panic::catch_unwind(|| receiver.await_line("sent no message for 2s"));
    kill_process(sender, Signal::CONT).unwrap();
    gave_up.unwrap();
    insert(&site.primary, 3, 1);
    receiver.stop();
    for path in fs::read_dir(site.path("wal"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([site.path("wal")])
    {
        assert!(
            path.metadata().unwrap().permissions().mode() & 0o077 == 0
                && !path.to_string_lossy().contains("spare"),
            "{path:?}"
        );
    }
}

#[test]
fn remote_apply_is_released_only_on_request() {
    let site = Site::new();
    let applied = || {
        site.primary
            .sql("select replay_lsn is not null from pg_stat_replication where state = 'streaming'")
    };
    let receiver = site.receive("");
    assert_eq!(applied(), "f");
    receiver.stop();
    let _receiver = site.receive("--report-apply");
    site.primary.sql("set synchronous_commit = remote_apply; insert into t values (1)");
}

#[test]
fn small_commits_get_through_a_bulk_load_that_never_commits() {
    let site = Site::of(Release::Usual, 256);
    let _receiver = site.receive("");
    let endless = "select pg_logical_emit_message(false, 'p', repeat('x', 100000)), pg_sleep(0.001) from generate_series(1, 2000)";
    let mut bulk = site.spawn(site.primary.tool("psql").args([
        "-Xq",
        "-o",
        "/dev/null",
        "-c",
        endless,
        "-c",
        "select pg_sleep(600)",
    ]));
    let before = position(&site.primary);
    wait_until("the load has begun", || position(&site.primary) - before > 1 << 20);
    (1..=5).for_each(|n| insert(&site.primary, n, 0));
    // No segment has filled, and the load has not committed, so nothing but our own pace released those.
    assert!(segments(&site.path("wal")).len() == 1 && bulk.child.try_wait().unwrap().is_none());
}

/// A commit waits while `spoil` has the simulated disk out of order, and returns after `mend`.
fn commits_wait_for_the_disk(spoil: impl Fn(&SimDisk), cause: &str, mend: impl Fn(&SimDisk)) {
    let (site, disk) = (Site::new(), SimDisk::new(1));
    let options = ReceiverOptions::new(ConnectOptions::parse(&site.primary.conninfo()).unwrap())
        .slot("wal")
        .metrics("127.0.0.1:0");
    let receiver = options.volume(Volume::new(disk.clone())).open("/wal").unwrap();
    let (stopper, address) = (receiver.stopper(), receiver.metrics_address().unwrap().to_string());
    let running = std::thread::spawn(|| receiver.run());
    wait_for_standbys(&site.primary, "fewsync");
    await_sync(&site.primary, 1);
    insert(&site.primary, 1, 1);
    spoil(&disk);
    let statement =
        "insert into t values (2); select pg_logical_emit_message(true, 'p', repeat('x', 3000000))";
    let mut commit = site.spawn(site.primary.tool("psql").args(["-Xqc", statement]));
    wait_until("the health check fails", || get(&address, "/health").contains(cause));
    // It connects again meanwhile, which mends nothing.
    for _ in 0..300 {
        assert!(get(&address, "/health").starts_with("HTTP/1.1 503"));
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(commit.child.try_wait().unwrap().is_none());
    mend(&disk);
    wait_until("the commit returns", || commit.child.try_wait().unwrap().is_some());
    wait_until("it is healthy", || get(&address, "/health").starts_with("HTTP/1.1 200"));
    let name = site.primary.sql("select pg_walfile_name(flush_lsn) from pg_stat_replication");
    let after_cut = disk.fork(1);
    after_cut.cut_power();
    assert!(
        fewsync_acceptor::rig::read_segment(&Volume::new(after_cut), Path::new("/wal"), &name)
            .unwrap()
            .is_some()
    );
    stopper.stop();
    running.join().unwrap().unwrap();
}

#[test]
fn a_full_disk_holds_commits_until_there_is_room() {
    let fill = |disk: &SimDisk| disk.set_capacity(disk.files().values().map(Vec::len).sum());
    commits_wait_for_the_disk(fill, "storage", |disk| disk.set_capacity(usize::MAX));
}

#[test]
fn so_does_a_disk_that_fails() {
    commits_wait_for_the_disk(
        |disk| disk.set_read_only(true),
        "read-only",
        |disk| {
            disk.set_read_only(false);
            disk.fail_after(3, Fault::Io);
        },
    );
}
