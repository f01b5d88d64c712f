//! `wal` and `bench acceptor`, as a script sees them.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::Child;

use fewsync_acceptor::Lsn;
use fewsync_acceptor::rig::*;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

mod folder;
use folder::Folder;

const ORIGIN: Lsn = Lsn::new(0x100_1F60);

struct Accepting(Child, SocketAddr);

impl Accepting {
    fn start(folder: &Folder, flags: &str) -> Self {
        let mut child =
            folder.spawn(format!("wal accept -D new/wal --listen 127.0.0.1:0 {flags}").trim());
        let line = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self(child, line.strip_prefix("node 3 is listening on ").expect(&line).parse().unwrap())
    }

    fn elect(&self, password: Option<&'static str>) -> Quorum {
        let (id, address) = (TimelineId::new(1, 2), self.1);
        let greeting = Greeting {
            id,
            membership: Membership::default(),
            pg_version: 170_005,
            system_id: u64::MAX,
            segment_bytes: 1 << 20,
        };
        Quorum::elect(Proposer::new(greeting, ORIGIN, 1), Version::Two, move |_| {
            Client::connect(address, id, password)
        })
        .unwrap()
    }
}

impl Drop for Accepting {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn accepted_wal_survives_a_kill_and_shows_in_status_and_verify() {
    let folder = Folder::new();
    folder.write("password", "\u{feff}open sesame \r\n");
    let first = Accepting::start(&folder, "--id 3 --password-file password");
    let (mut records, mut wal) = (
        Records::new(Layout::of_version(170_005, 1 << 20).unwrap(), 0, Boundary::first(ORIGIN)),
        Vec::new(),
    );
    (0..4).for_each(|_| records.message(&mut wal, &[7; 900_000]));
    let end = records.whole().end;
    first.elect(Some("open sesame")).commit(&wal, end).unwrap();
    assert!(
        folder
            .ok("wal verify -D new/wal")
            .ends_with(&format!("ok, 4 records from {ORIGIN} to {end}\n"))
    );
    folder.fails("wal accept -D new/wal --listen 127.0.0.1:0", 1, "in use");
    drop(first);

    let mut second = Accepting::start(&folder, "");
    assert_eq!(second.elect(None).proposer().end(), end);
    kill_process(Pid::from_child(&second.0), Signal::TERM).unwrap();
    assert!(second.0.wait().unwrap().success());
    let status = || {
        serde_json::from_str::<Value>(&folder.ok("wal status -D new/wal --json")).unwrap()["timelines"][0].take()
    };
    let fields =
        ["term", "flush_lsn", "segments", "gaps", "system_id"].map(|name| status()[name].take());
    assert_eq!(json!(fields), json!([2, end.to_string(), 4, [], u64::MAX.to_string()]));

    let dir = status()["directory"].as_str().unwrap().to_owned();
    fs::remove_file(folder.path(&dir).join("000000010000000000000011")).unwrap();
    assert!(folder.ok(&format!("wal status -D {dir}")).contains("lacks 0/1100000 to 0/1200000"));
    folder.fails("wal verify -D new/wal", 1, "000000010000000000000011: damaged");
    folder.fails("wal accept -D new/wal --listen 127.0.0.1:0 --id 4", 2, "node 3, not 4");
}

#[test]
fn wrong_usage_makes_nothing() {
    let folder = Folder::new();
    folder.write("empty", "\n");
    // The address is reserved for documentation, so nothing could listen there.
    folder.fails("wal accept -D wal --listen 192.0.2.1:5454", 2, "--trust-network");
    folder.fails("wal accept -D wal --listen 5454", 2, "HOST:PORT");
    folder.fails("wal accept -D wal --listen 127.0.0.1:0 --id 0", 2, "--id");
    folder.fails("wal accept -D wal --listen 127.0.0.1:0 --password-file empty", 1, "is empty");
    folder.fails("wal status -D wal", 1, "wal: cannot list");
    folder.fails("wal verify -D .", 1, "no received WAL here");
    assert!(!folder.path("wal").exists());
}

#[test]
fn the_acceptor_benchmark_runs_only_the_named_cases() {
    let cases = "append/fsync=true/commit=true/size=1024,pipeline/fsync=true/n=100,fsync=true/commit=false/size=1048576,\
                 fsync=false/commit=true/size=1024,rename/syncs=3/size=8192,rename/syncs=2/size=8192,crowd/idle=3";
    for transport in ["memory", "tcp"] {
        let folder = Folder::new();
        folder.ok(&format!("bench acceptor --cases {cases} --transport {transport} --bytes 20MiB --seconds 0.1 --json a.json"));
        assert_eq!(fs::read_dir(folder.path(".")).unwrap().count(), 1);
        let saved: Value =
            serde_json::from_slice(&fs::read(folder.path("a.json")).unwrap()).unwrap();
        let results = saved["results"].as_array().unwrap();
        assert!(results.iter().map(|result| &result["name"]).eq(cases.split(',')));
        assert!(results[0]["syncs"].as_u64() >= results[0]["ops"].as_u64());
        assert_eq!(
            json!([
                &results[2]["ops"],
                &results[3]["syncs"],
                &results[4]["syncs"],
                &results[5]["syncs"]
            ]),
            json!([20, 0, 8, 6])
        );
        folder.fails("bench acceptor --cases fsync=maybe/commit=false/size=1", 2, "true or false");
    }
}
