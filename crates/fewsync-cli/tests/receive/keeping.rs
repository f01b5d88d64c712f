//! Removing old WAL, and uploading it to a real S3 server first.

use std::io::Write;
use std::time::{Duration, SystemTime};

use crate::operating::{get, metric};
use crate::*;

const SECRET: &str = "not-in-any-log";

#[test]
fn wal_goes_only_when_no_rule_keeps_it() {
    let site = Site::new();
    let receiver = site.receive("");
    insert(&site.primary, 1, 7000);
    receiver.stop();
    let (names, end) = (segments(&site.path("wal")), position(&site.primary));
    let oldest_after = |flags: &str| {
        outcome(&mut site.fewsync(&format!("wal receive -D wal -E {end} {flags}")));
        names.iter().position(|name| *name == segments(&site.path("wal"))[0]).unwrap()
    };
    assert_eq!(
        ["", "--keep-age 1h --keep-size 0", "--keep-size 0 --keep-from-file missing"]
            .map(oldest_after),
        [0; 3]
    );
    for name in &names[..2] {
        fs::File::open(site.path("wal").join(name))
            .unwrap()
            .set_modified(SystemTime::now() - Duration::from_secs(7200))
            .unwrap();
    }
    assert_eq!(oldest_after("--keep-age 1h"), 2);
    site.home.write("label", format!("\u{feff}{}.00000028.backup\r\n", names[3]));
    assert_eq!(oldest_after("--keep-size 0 --keep-from-file label"), 3);
    let inside = Lsn::new((u64::from_str_radix(&names[4][16..], 16).unwrap() << 20) + 100);
    assert_eq!(oldest_after(&format!("--keep-from {inside}")), 4);
    assert_eq!(oldest_after("--keep-size 1MiB"), names.len() - 2);
    output_of(&mut site.bare("wal verify -D wal"));
}

/// SeaweedFS on loopback, with its S3 port.
fn start_s3(site: &Site) -> (Running, u16) {
    let identities = format!(
        r#"{{"identities": [{{"name": "wal", "credentials": [{{"accessKey": "wal", "secretKey": "{SECRET}"}}], "actions": ["Admin", "Read", "Write"]}}, {{"name": "anonymous", "actions": ["Admin"]}}]}}"#
    );
    site.home.write("s3.json", identities);
    let (mut weed, port) = (site.home.command(newest_program("weed")), free_port());
    let flags = "server -dir . -ip 127.0.0.1 -master.peers none -master.telemetry=false -master.volumeSizeLimitMB 128 -volume.max 20 \
                 -volume.minFreeSpace 0 -filer.localSocket filer.sock -s3 -s3.config s3.json -s3.localSocket s3.sock -s3.port.iceberg 0";
    weed.args(flags.split(' ')).arg(format!("-s3.port={port}"));
    for name in [
        "master.port",
        "master.port.grpc",
        "volume.port",
        "volume.port.grpc",
        "filer.port",
        "filer.port.grpc",
        "s3.port.grpc",
    ] {
        weed.arg(format!("-{name}={}", free_port()));
    }
    let running = site.spawn(&mut weed);
    wait_until("the bucket is made", || {
        let Ok(mut socket) = std::net::TcpStream::connect(("127.0.0.1", port)) else {
            return false;
        };
        write!(socket, "PUT /bucket HTTP/1.0\r\nHost: here\r\nContent-Length: 0\r\n\r\n").unwrap();
        std::io::read_to_string(socket).unwrap().contains(" 200 ")
    });
    (running, port)
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn nothing_is_removed_before_its_upload_and_the_upload_restores() {
    let site = Site::of(Release::Usual, 16);
    let (s3, port) = start_s3(&site);
    let settings = [
        ("AWS_ENDPOINT_URL", &*format!("http://127.0.0.1:{port}")),
        ("AWS_ACCESS_KEY_ID", "wal"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
    ];
    let flags =
        "wal receive -D wal -S wal --upload s3://bucket/main --keep-size 0 --metrics 127.0.0.1:0";
    assert_exit(&mut site.fewsync(flags), 2, "AWS_ACCESS_KEY_ID");

    // With a wrong key, commits go on and the WAL stays.
    let receiver =
        site.spawn(site.fewsync(flags).envs(settings).env("AWS_SECRET_ACCESS_KEY", "wrong"));
    let address = receiver.await_line("serving metrics on");
    wait_for_standbys(&site.primary, "fewsync");
    await_sync(&site.primary, 1);
    let backups = [(); 3].map(|()| site.back_up());
    insert(&site.primary, 1, 10);
    site.primary.sql("select pg_switch_wal()");
    insert(&site.primary, 2, 10);
    wait_until("the backlog shows", || {
        metric(&address, "upload_backlog_segments") >= 4
            && get(&address, "/health").contains(" 503 ")
    });
    assert!(segments(&site.path("wal")).len() >= 5);
    receiver.stop();

    let receiver = site.spawn(site.fewsync(flags).envs(settings));
    wait_until("the uploaded WAL is removed", || segments(&site.path("wal")).len() == 1);
    assert!(!receiver.log().contains(SECRET));
    receiver.stop();
    site.destroy_primary();

    let script = settings.iter().fold("#!/bin/sh\n".to_owned(), |script, (name, value)| {
        format!("{script}export {name}={value}\n")
    });
    site.home
        .write("wrapper", script + &format!("exec {}/built \"$@\"\n", site.home.path().display()));
    output_of(
        site.home
            .command("sh")
            .args(["-c", "mv fewsync built && cp wrapper fewsync && chmod +x fewsync"]),
    );
    assert!(
        !site.try_recover(&backups[0], "--from s3://bucket/main")
            && backups[0].log().contains("--accept-loss")
    );
    site.recover(&backups[1], "--from s3://bucket/main --accept-loss");
    site.recover(&backups[2], "--from s3://bucket/main -D ~/wal");
    assert_eq!([&backups[1], &backups[2]].map(rows), ["1", "1 2"]);
    assert_exit(
        &mut site.bare("wal restore --from s3://bucket/other --accept-loss 00000002.history out"),
        STOP_RECOVERY,
        "no WAL has been",
    );
    back_up_a_database(&site, settings);
    drop(s3);
}

/// This is here because the server is slow to start.
fn back_up_a_database(site: &Site, settings: [(&str, &str); 3]) {
    let run = |arguments: &str| output_of(site.fewsync(arguments).envs(settings));
    // That is enough for a pack that goes in parts.
    let rows: String = (0..100_000).map(|n| format!("{n},row {n:0120}\n")).collect();
    site.home.write("rows.csv", format!("id,text\n{rows}"));
    run("load db t rows.csv --key id");
    run("backup db s3://bucket/db");
    assert!(run("backup db s3://bucket/db").contains("copied 0 B"));
    run("delete db t --from 10");
    assert!(run("backup db s3://bucket/db --keep 2").contains("removed 1 older backup"));
    for (number, rows) in [(2, " 100000 rows"), (3, " 10 rows")] {
        run(&format!("restore s3://bucket/db copy{number} --number {number}"));
        assert!(run(&format!("check copy{number}")).contains(rows));
    }
}

#[test]
fn an_archive_with_a_hole_or_of_another_cluster_is_refused() {
    let (site, other) = (Site::new(), Site::new());
    let url = format!("file://{}", site.path("archive").display());
    let upload = |site: &Site| {
        output_of(&mut site.fewsync("wal receive --create-slot -S wal"));
        insert(&site.primary, 1, 4000);
        site.fewsync(&format!(
            "wal receive -D wal -S wal -Z gzip --upload {url} -E {}",
            position(&site.primary)
        ))
    };
    output_of(&mut upload(&site));
    assert_exit(&mut upload(&other), 1, "another cluster");
    let names = segments(&site.path("archive"));
    let restore = |name: &str| {
        site.bare(&format!("wal restore --from {url} --accept-loss {} out", &name[..24]))
    };
    assert_exit(&mut restore(&names[2]), 0, "");
    fs::remove_file(site.path("archive").join(&names[2])).unwrap();
    assert_exit(&mut restore(&names[2]), STOP_RECOVERY, "is missing");
    assert_exit(&mut restore(&segments(&site.path("wal")).pop().unwrap()), 1, "");
}

#[test]
fn a_recovery_outlasts_two_seconds_of_a_busy_object_store() {
    let (site, port) = (Site::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("http://{}", port.local_addr().unwrap());
    // It has no objects, once it answers at all.
    let store = std::thread::spawn(move || {
        let mut began = None;
        for mut socket in port.incoming().map(Result::unwrap) {
            let lines = std::io::BufRead::lines(std::io::BufReader::new(&socket));
            lines.map(Result::unwrap).take_while(|line| !line.is_empty()).for_each(drop);
            let is_busy = began.get_or_insert_with(std::time::Instant::now).elapsed()
                < Duration::from_secs(2);
            let status = if is_busy { "503 Slow Down" } else { "404 Not Found" };
            write!(socket, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
                .unwrap();
            if !is_busy {
                return;
            }
        }
    });
    let mut restore =
        site.bare("wal restore --from s3://bucket/main --accept-loss 00000002.history out");
    restore.envs([
        ("AWS_ENDPOINT_URL_S3", &*endpoint),
        ("AWS_ACCESS_KEY_ID", "wal"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
    ]);
    assert_exit(&mut restore, STOP_RECOVERY, "no WAL has been uploaded");
    store.join().unwrap();
}
