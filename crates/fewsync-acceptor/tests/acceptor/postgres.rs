//! WAL from a real PostgreSQL goes in, and PostgreSQL's own tools read it out.

use std::fs;
use std::process::Command;

use fewsync_acceptor::ServerOptions;
use fewsync_test_postgres::{Postgres, Release, output_of, program};

use crate::server::{elect, loopback, start, start_on};
use crate::*;

fn dump(pg_waldump: &Path, dir: &Path, from: Lsn, to: Lsn) -> String {
    let mut command = Command::new(pg_waldump);
    output_of(command.arg("-p").arg(dir).args(["-s", &from.to_string(), "-e", &to.to_string()]))
}

/// The names of PostgreSQL's segments in `dir`, in order.
fn segments(dir: &Path) -> Vec<String> {
    let names =
        fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.filter(|name| name.starts_with("00000001")).collect();
    names.sort();
    names
}

fn pg_waldump_reads_the_same_records(release: Release, segment_mib: u32) {
    let postgres = Postgres::start(
        release,
        &[&format!("--wal-segsize={segment_mib}")],
        &["wal_keep_size=1GB"],
    );
    let position =
        |function: &str| postgres.sql(&format!("select {function}()")).parse::<Lsn>().unwrap();
    let from = position("pg_current_wal_insert_lsn");
    postgres.sql("create table t as select n, md5(n::text) from generate_series(1, 30000) n");
    postgres.sql("select pg_logical_emit_message(true, 'long', repeat('x', 2500000))");
    position("pg_switch_wal");
    postgres.sql("create index on t (md5); delete from t where n % 3 = 0; checkpoint");
    let to = position("pg_current_wal_flush_lsn");
    let greeting = Greeting {
        pg_version: postgres.sql("show server_version_num").parse().unwrap(),
        system_id: postgres
            .sql("select system_identifier from pg_control_system()")
            .parse()
            .unwrap(),
        segment_bytes: segment_mib << 20,
        ..greeting()
    };
    let source = postgres.data().join("pg_wal");
    let first = postgres.sql(&format!("select pg_walfile_name('{from}')"));
    let read = |name: String| fs::read(source.join(name)).unwrap();
    let stored: Vec<u8> =
        segments(&source).into_iter().filter(|name| *name >= first).flat_map(read).collect();
    let wal =
        &stored[(from.get() % u64::from(segment_mib << 20)) as usize..][..(to - from) as usize];

    let node = start_on(ServerOptions::new(), loopback().password("secret"));
    elect(node.server.address(), greeting, from, Some("secret")).commit(wal, to).unwrap();
    let ids = format!("-c tenant_id={:032x} timeline_id={:032x}", 0xA, 0xB);
    let target = format!(
        "host=127.0.0.1 port={} password=secret options='{ids}'",
        node.server.address().port()
    );
    let status =
        output_of(Command::new(program("psql")).args(["-XAt", &target, "-c", "TIMELINE_STATUS"]));
    assert!(status.starts_with(&format!("{to}|")), "{status}");
    node.server.stop().unwrap();

    let dir = id().dir(node.dir.path());
    let records = fewsync_acceptor::verify(&dir).unwrap().records;
    let partial = segments(&dir).pop().unwrap();
    fs::rename(dir.join(&partial), dir.join(partial.trim_end_matches(".partial"))).unwrap();
    let pg_waldump = &postgres.bin().join("pg_waldump");
    let expected = dump(pg_waldump, &source, from, to);
    assert!(dump(pg_waldump, &dir, from, to) == expected && expected.contains("SWITCH"));
    assert_eq!(expected.lines().count() as u64, records);
}

#[test]
fn with_the_smallest_segments() {
    pg_waldump_reads_the_same_records(Release::Usual, 1);
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn with_the_usual_segments() {
    pg_waldump_reads_the_same_records(Release::Newest, 16);
}

#[test]
fn pg_waldump_reads_the_benchmarks_records_in_the_largest_segment() {
    let version = output_of(Command::new(program("pg_waldump")).arg("--version"));
    let major: u32 = version.split([' ', '.']).find_map(|word| word.parse().ok()).unwrap();
    let (origin, layout) =
        (Lsn::new(0x5_7000_1238), Layout::of_version(major * 10_000, 1 << 30).unwrap());
    let (mut records, mut wal) = (Records::new(layout, 7, Boundary::first(origin)), Vec::new());
    [8, 1024, 200_000].into_iter().for_each(|size| records.message(&mut wal, &vec![1; size]));
    let (node, end) = (start(ServerOptions::new()), records.whole().end);
    let greeting = Greeting { pg_version: major * 10_000, segment_bytes: 1 << 30, ..greeting() };
    elect(node.server.address(), greeting, origin, None).commit(&wal, end).unwrap();
    node.server.stop().unwrap();
    let segment = id().dir(node.dir.path()).join("000000010000000500000001");
    fs::rename(segment.with_extension("partial"), &segment).unwrap();
    assert_eq!(
        dump(&program("pg_waldump"), segment.parent().unwrap(), origin, end)
            .matches("LogicalMessage")
            .count(),
        3
    );
}
