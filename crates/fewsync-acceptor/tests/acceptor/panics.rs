//! Panics on the threads of a store and of a server.

use std::sync::Mutex;

use fewsync_acceptor::ServerOptions;
use fewsync_disk::Fault;

use crate::server::{elect, loopback, start};
use crate::*;

fn open_with_threads(disk: &SimDisk) -> Arc<Acceptor> {
    let options = AcceptorOptions { volume: Volume::new(disk.clone()), ..Default::default() };
    Arc::new(Acceptor::open(Path::new(ROOT), options).unwrap())
}

#[test]
fn a_panic_of_a_stores_thread_is_an_error_and_the_timeline_recovers() {
    for thread in ["fewsync-wal-write", "fewsync-wal-sync"] {
        let (disk, mut wal) = (SimDisk::new(1), Wal::new(ORIGIN));
        let acceptor = open_with_threads(&disk);
        let (mut caller, acknowledged) = (Caller::lead(&acceptor), wal.message(1, 1000));
        caller.commit(&wal);
        disk.fail_on_thread(thread, Fault::Panic);
        // An appender that is this far ahead must wait for both threads.
        wal.message(2, 24 * SEGMENT as usize);
        assert_fails(caller.send(&wal, wal.end(), acknowledged), "panicked: simulated panic");
        assert_fails(caller.flush(), "panicked");

        assert_eq!(Caller::lead(&acceptor).sent, acknowledged);
    }
}

#[test]
fn a_panic_on_a_connection_is_logged_and_fails_the_stop() {
    let (disk, lines) = (SimDisk::new(1), Arc::new(Mutex::new(String::new())));
    let log = Arc::clone(&lines);
    let options = ServerOptions::new().on_event(move |line| log.lock().unwrap().push_str(line));
    let server = options.start_with(open_with_threads(&disk), loopback()).unwrap();
    disk.fail_on_thread("fewsync-peer", Fault::Panic);
    let _quorum = elect(server.address(), greeting(), ORIGIN, None);
    assert_fails(server.stop(), "simulated panic");
    assert!(lines.lock().unwrap().contains("fewsync-peer panicked"));
}

#[test]
fn an_event_listener_that_panics_stops_nothing_but_fails_the_stop() {
    let running = start(ServerOptions::new().on_event(|_| panic!("a bad listener")));
    let (mut quorum, mut wal) =
        (elect(running.server.address(), greeting(), ORIGIN, None), Wal::new(ORIGIN));
    let end = wal.message(1, 1000);
    quorum.commit(&wal.bytes, end).unwrap();
    assert_fails(running.server.stop(), "a bad listener");
    assert_eq!(fewsync_acceptor::verify(id().dir(running.dir.path())).unwrap().wal.end, end);
}
