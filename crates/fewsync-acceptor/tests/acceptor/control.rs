//! Operating a quorum over HTTP, and pulls and deletions with a power cut at each call.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fewsync_acceptor::{ListenOptions, ServerOptions};
use fewsync_test_postgres::wait_until;
use serde_json::{Value, json};

use crate::server::{Running, loopback, start_on};
use crate::*;

const PASSWORD: &str = "sesame";
const TENANT: &str = "0000000000000000000000000000000a";
const TIMELINE: &str = "0000000000000000000000000000000b";

fn node(id: u64) -> Running {
    start_on(
        ServerOptions::new().node_id(id).keep_bytes(0).http("127.0.0.1:0"),
        loopback().password(PASSWORD),
    )
}

fn send(address: SocketAddr, request: &str, token: &str, body: &Value) -> (u16, String) {
    let request = request.replace("/T", &format!("/v1/tenant/{TENANT}/timeline/{TIMELINE}"));
    let (mut socket, body, mut answer) =
        (TcpStream::connect(address).unwrap(), body.to_string(), String::new());
    let head = format!(
        "{request} HTTP/1.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {}",
        body.len()
    );
    socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

/// `/T` stands for the timeline's path.
#[track_caller]
fn call(node: &Running, request: &str, body: Value, status: u16) -> Value {
    let (found, answer) = send(node.server.http_address().unwrap(), request, PASSWORD, &body);
    assert_eq!(found, status, "{request}: {answer}");
    serde_json::from_str(&answer).unwrap()
}

fn position(node: &Running, field: &str) -> Lsn {
    call(node, "GET /T", Value::Null, 200)[field].as_str().unwrap().parse().unwrap()
}

fn mconf(generation: u64, members: &[u64], new_members: Option<&[u64]>) -> Value {
    let set = |ids: &[u64]| {
        Value::from_iter(ids.iter().map(|id| json!({ "id": id, "host": "here", "pg_port": 1 })))
    };
    json!({ "generation": generation, "members": set(members), "new_members": new_members.map(set) })
}

fn creation(mconf: Value) -> Value {
    json!({
        "tenant_id": TENANT, "timeline_id": TIMELINE, "mconf": mconf, "pg_version": 170_000,
        "start_lsn": ORIGIN.to_string(), "wal_seg_size": SEGMENT,
    })
}

fn pull(peers: &[Running], mconf: Value) -> Value {
    let hosts = Value::from_iter(
        peers.iter().map(|peer| format!("http://{}", peer.server.http_address().unwrap())),
    );
    json!({ "tenant_id": TENANT, "timeline_id": TIMELINE, "http_hosts": hosts, "mconf": mconf })
}

/// The acceptors that the proposer is told of, by their ids. One that is down has no address.
type Addresses = Arc<Mutex<BTreeMap<u64, Option<SocketAddr>>>>;

fn addresses_of(nodes: &[Running]) -> BTreeMap<u64, Option<SocketAddr>> {
    (1..).zip(nodes).map(|(id, node)| (id, Some(node.server.address()))).collect()
}

/// Commits until it is told to stop, and gives what was committed. As Neon's proposer does, it
/// campaigns again when it is deposed, or is told of other acceptors.
fn load(addresses: &Addresses, is_done: &AtomicBool) -> Wal {
    let (mut wal, mut committed) = (Wal::new(ORIGIN), ORIGIN);
    let told = || Vec::from_iter(addresses.lock().unwrap().keys().copied());
    while !is_done.load(Relaxed) {
        let ids = told();
        let (own, own_ids) = (Arc::clone(addresses), ids.clone());
        let connect = move |node: usize| {
            let address = own.lock().unwrap().get(&own_ids[node]).copied().flatten();
            let address = address.ok_or(fewsync_acceptor::Error::Disconnected)?;
            Client::connect(address, id(), Some(PASSWORD))
        };
        let Ok(mut quorum) =
            Quorum::elect(Proposer::new(greeting(), ORIGIN, ids.len()), Version::Three, connect)
        else {
            continue;
        };
        assert!(quorum.proposer().end() >= committed, "committed WAL is lost");
        wal = wal.up_to(quorum.proposer().end()).unwrap();
        while told() == ids {
            let (before, end) = (wal.end(), wal.message(1, 20_000));
            if quorum.commit(wal.between(before, end), end).is_err() {
                break;
            } else if is_done.load(Relaxed) {
                return wal;
            }
            committed = end;
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
    wal
}

/// Runs `work` under load, and sees that each node that it leaves has the committed WAL.
fn under_load(addresses: &Addresses, work: impl FnOnce() -> Vec<Running>) {
    let is_done = AtomicBool::new(false);
    let (nodes, wal) = std::thread::scope(|scope| {
        let loading = scope.spawn(|| load(addresses, &is_done));
        let nodes = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Relaxed);
        (nodes.unwrap(), loading.join().unwrap())
    });
    assert!(nodes.iter().filter(|node| position(node, "flush_lsn") == wal.end()).count() >= 2);
    for Running { server, dir } in nodes {
        server.stop().unwrap();
        let acceptor = Acceptor::open(dir.path(), AcceptorOptions::default()).unwrap();
        let start = fewsync_acceptor::verify(id().dir(dir.path())).unwrap().wal.start;
        let stored = acceptor.read(id(), start, None).unwrap();
        assert!(start > ORIGIN && wal.between(start, wal.end()).starts_with(&stored));
    }
}

/// Waits until each has removed WAL again, which takes every acceptor to have that.
fn await_removal(nodes: &[Running]) {
    let has_timeline = |node: &Running| {
        send(node.server.http_address().unwrap(), "GET /T", PASSWORD, &Value::Null).0 == 200
    };
    wait_until("the timeline is made", || nodes.iter().all(has_timeline));
    let end = nodes.iter().map(|node| position(node, "flush_lsn")).max().unwrap().max(ORIGIN);
    wait_until("old WAL is removed", || {
        nodes.iter().all(|node| position(node, "local_start_lsn") > end)
    });
}

#[test]
fn all_three_members_are_replaced_under_load_as_the_controller_does_it() {
    let mut nodes = Vec::from_iter((1..=3).map(node));
    for node in &nodes {
        call(node, "POST /v1/tenant/timeline", creation(mconf(1, &[1, 2, 3], None)), 200);
    }
    let addresses = Addresses::new(Mutex::new(addresses_of(&nodes)));
    under_load(&addresses, || {
        for old in 1..=3 {
            await_removal(&nodes);
            let (before, after) = ([old, old + 1, old + 2], [old + 1, old + 2, old + 3]);
            let (joint, last, new) = (
                mconf(2 * old, &before, Some(&after)),
                mconf(2 * old + 1, &after, None),
                node(old + 3),
            );
            addresses.lock().unwrap().insert(old + 3, Some(new.server.address()));
            for node in &nodes {
                assert_eq!(
                    call(node, "PUT /T/membership", joint.clone(), 200)["current_conf"],
                    joint
                );
            }
            // The election that the change brings about may cut the WAL under a pull.
            wait_until("a pull succeeds", || {
                let (http, body) =
                    (new.server.http_address().unwrap(), pull(&nodes, joint.clone()));
                send(http, "POST /v1/pull_timeline", PASSWORD, &body).0 == 200
            });
            nodes.push(new);
            await_removal(&nodes);
            let left = nodes.remove(0);
            for node in &nodes {
                call(node, "PUT /T/membership", last.clone(), 200);
            }
            assert_eq!(call(&left, "PUT /T/exclude", last, 200)["dir_existed"], true);
            addresses.lock().unwrap().remove(&old);
        }
        await_removal(&nodes);
        nodes
    });
}

#[test]
fn without_generations_a_pull_replaces_what_the_proposer_made_on_an_empty_disk() {
    let mut nodes = Vec::from_iter((1..=3).map(node));
    let addresses = Addresses::new(Mutex::new(addresses_of(&nodes)));
    under_load(&addresses, || {
        await_removal(&nodes);
        addresses.lock().unwrap().insert(3, None);
        nodes.pop();
        let new = node(3);
        addresses.lock().unwrap().insert(3, Some(new.server.address()));
        wait_until("it is greeted", || {
            call(&new, "GET /v1/utilization", Value::Null, 200)["timeline_count"] == 1
        });
        assert!(
            call(&new, "POST /v1/pull_timeline", pull(&nodes, Value::Null), 200)["safekeeper_host"]
                .is_string()
        );
        nodes.push(new);
        await_removal(&nodes);
        nodes
    });
}

#[test]
fn each_route_answers_as_neons_does() {
    let (own, nothing) = (node(1), || Value::Null);
    let http = own.server.http_address().unwrap();
    assert_eq!(
        ["GET /v1/status", "GET /metrics", "DELETE /T"].map(|request| send(
            http,
            request,
            "wrong",
            &nothing()
        )
        .0),
        [401; 3]
    );
    assert_eq!(call(&own, "GET /v1/status", nothing(), 200), json!({ "id": 1 }));
    call(&own, "GET /T", nothing(), 404);
    call(&own, "POST /v1/tenant/timeline", json!({ "tenant_id": "../x" }), 400);
    call(&own, "POST /v1/tenant/timeline", creation(mconf(1, &[2], None)), 400);
    for generation in [2, 3] {
        call(&own, "POST /v1/tenant/timeline", creation(mconf(generation, &[1], None)), 200);
    }
    let status = call(&own, "GET /T", nothing(), 200);
    assert_eq!(
        status["acceptor_state"]["term_history"],
        json!([{ "term": 0, "lsn": ORIGIN.to_string() }])
    );
    assert!(status["mconf"]["generation"] == 2 && status["flush_lsn"] == ORIGIN.to_string());
    assert!(
        send(http, "GET /metrics", PASSWORD, &nothing())
            .1
            .contains(&format!("{TIMELINE}\"}} {}", ORIGIN.get()))
    );
    assert_eq!(
        call(&own, "POST /T/term_bump", json!({}), 200),
        json!({ "previous_term": 0, "current_term": 1 })
    );

    let changes = [("membership", 1, 1, 409), ("membership", 3, 2, 403), ("membership", 2, 1, 200)];
    let exclusions = [("exclude", 3, 1, 403), ("exclude", 1, 2, 409), ("exclude", 3, 2, 200)];
    for (route, generation, member, status) in changes.into_iter().chain(exclusions) {
        call(&own, &format!("PUT /T/{route}"), mconf(generation, &[member], None), status);
    }
    call(&own, "POST /v1/tenant/timeline", creation(mconf(3, &[1], None)), 409);
    call(&own, "POST /v1/tenant/timeline", creation(mconf(4, &[1], None)), 200);
    let deleted = call(&own, &format!("DELETE /v1/tenant/{TENANT}"), nothing(), 200);
    assert_eq!(deleted, json!({ TIMELINE: { "dir_existed": true } }));
    assert_eq!(call(&own, "DELETE /T", nothing(), 200)["dir_existed"], false);
    call(&own, "POST /v1/tenant/timeline", creation(mconf(5, &[1], None)), 409);
    assert!(!id().dir(own.dir.path()).exists());

    let open = ServerOptions::new()
        .http("0.0.0.0:0")
        .start(own.dir.path(), ListenOptions::new("127.0.0.1:0"));
    assert_fails(open, "beyond loopback");
}

#[test]
fn a_pageserver_is_refused() {
    let own = server::start(ServerOptions::new());
    let options = format!(
        r#"-c tenant_id={TENANT} timeline_id={TIMELINE} protocol={{"type":"interpreted"}}"#
    );
    let connect = fewsync_acceptor::ConnectOptions::parse(&format!(
        "host=127.0.0.1 port={} user=me",
        own.server.address().port()
    ));
    assert_fails(
        connect.and_then(|connect| connect.set("options", &options)?.check()),
        "no interpreted WAL",
    );
}

fn pull_and_delete(seed: u64, prepare: impl FnOnce(&SimDisk)) -> std::result::Result<(), String> {
    let (donor, disk, mut wal) = (open(&SimDisk::new(seed)), SimDisk::new(seed), Wal::new(ORIGIN));
    wal.message(1, 100_000);
    Caller::lead(&donor).commit(&wal);
    // The timeline is whole, or there is none and a new one is empty.
    let has_timeline = |disk: &SimDisk| {
        let acceptor = open(&disk.fork(seed));
        match acceptor.read(id(), ORIGIN, None) {
            Ok(read) if read == wal.bytes => Ok(true),
            Err(error) if error.to_string().contains("there is no timeline") => {
                let flush = Caller::greet(&acceptor)
                    .and_then(|mut caller| caller.vote(9))
                    .map(|vote| vote.flush);
                ensure!(
                    flush.map_or_else(
                        |error| error.to_string().contains("pull it again"),
                        |end| end == Lsn::default()
                    ),
                    "old WAL is back"
                );
                Ok(false)
            }
            other => Err(format!("it has a part: {:?}", other.map(|read| read.len()))),
        }
    };
    let after_cut = || {
        let after = disk.fork(seed);
        after.cut_power();
        has_timeline(&after)
    };
    prepare(&disk);
    let acceptor = open(&disk);
    disk.keep_moments();
    assert!(acceptor.pull(id(), &mut &*donor.snapshot(id()).unwrap(), Term(0), None).unwrap());
    ensure!(after_cut()?, "the pulled timeline is lost");
    assert!(acceptor.delete_timeline(id()).unwrap());
    ensure!(!after_cut()?, "the deleted timeline is back");
    disk.cut_at_each_moment(|disk| has_timeline(disk).map(drop)).map(drop)
}

#[test]
fn a_pull_and_a_deletion_are_whole_or_not_at_all() {
    seeds(4).for_each(|seed| pull_and_delete(seed, |_| {}).unwrap());
    for site in ["timeline.clear", "timeline.unmark"] {
        assert!(
            (0..50).any(|seed| pull_and_delete(seed, |disk| disk.omit_sync(site)).is_err()),
            "{site}"
        );
    }
}

#[test]
fn a_pull_that_breaks_off_forgets_no_vote() {
    let options = AcceptorOptions { keep_bytes: Some(0), ..Default::default() };
    let (donor, disk, mut wal) =
        (open_with(&SimDisk::new(1), options).unwrap(), SimDisk::new(2), Wal::new(ORIGIN));
    wal.message(1, 100_000);
    wal.message(1, 100);
    Caller::lead(&donor).commit(&wal);
    assert!(donor.maintain(true).is_empty());
    let (acceptor, snapshot) = (open(&disk), donor.snapshot(id()).unwrap());
    Caller::greet(&acceptor).unwrap().vote(10).unwrap();
    assert_fails(
        acceptor.pull(id(), &mut &snapshot[..snapshot.len() - 1], Term(1), None),
        "broke off",
    );
    disk.cut_power();
    let acceptor = open(&disk);
    assert_fails(Caller::greet(&acceptor), "pull it again");
    assert!(acceptor.pull(id(), &mut &*snapshot, Term(1), None).unwrap());
    assert_eq!(Caller::greet(&acceptor).unwrap().term, 10);
}

#[test]
fn a_server_that_is_stopping_connects_to_no_more_peers() {
    let peer = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    peer.set_nonblocking(true).unwrap();
    let hosts = [format!("http://{}", peer.local_addr().unwrap())];
    let body =
        json!({ "tenant_id": TENANT, "timeline_id": TIMELINE, "http_hosts": hosts }).to_string();
    let request =
        format!("POST /v1/pull_timeline HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    assert_eq!(answer_http(&open(&SimDisk::new(1)), request.as_bytes()).unwrap(), 503);
    assert_eq!(peer.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}
