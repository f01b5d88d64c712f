//! Real servers on loopback.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Mutex;
use std::time::Duration;

use fewsync_acceptor::{ListenOptions, Server, ServerOptions};

use crate::*;

const PATIENCE: Duration = Duration::from_secs(30);

pub struct Running {
    pub server: Server,
    pub dir: tempfile::TempDir,
}

pub fn loopback() -> ListenOptions {
    ListenOptions::new("127.0.0.1:0")
}

pub fn start(options: ServerOptions) -> Running {
    start_on(options, loopback())
}

pub fn start_on(options: ServerOptions, listen: ListenOptions) -> Running {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    Running { server: options.start(&dir, listen).unwrap(), dir }
}

pub fn elect(
    address: SocketAddr,
    greeting: Greeting,
    origin: Lsn,
    password: Option<&'static str>,
) -> Quorum {
    let id = greeting.id;
    Quorum::elect(Proposer::new(greeting, origin, 1), Version::Three, move |_| {
        Client::connect(address, id, password)
    })
    .unwrap()
}

fn commit(quorum: &mut Quorum, wal: &Wal) {
    quorum.commit(wal.between(quorum.proposer().end(), wal.end()), wal.end()).unwrap();
}

fn read_to(stream: &mut WalStream, end: Lsn) -> Result<Vec<u8>> {
    let (mut bytes, began) = (Vec::new(), std::time::Instant::now());
    while stream.position() < end {
        assert!(began.elapsed() < PATIENCE, "the stream stays at {}", stream.position());
        bytes.extend(stream.receive(PATIENCE)?);
    }
    Ok(bytes)
}

fn stream(address: SocketAddr, id: TimelineId, from: Lsn, term: Option<Term>) -> Result<WalStream> {
    WalStream::start(Client::connect(address, id, None)?, from, term)
}

#[test]
fn a_quorum_commits_and_a_laggard_catches_up_in_the_next_term() {
    let mut nodes: Vec<_> = (1..=3).map(|node| start(ServerOptions::new().node_id(node))).collect();
    // A node that is down has no address, since another test may take its port.
    let addresses =
        Arc::new(Mutex::new(Vec::from_iter(nodes.iter().map(|node| Some(node.server.address())))));
    let elect = |version| {
        let addresses = Arc::clone(&addresses);
        let connect = move |node: usize| {
            Client::connect(
                addresses.lock().unwrap()[node].ok_or(fewsync_acceptor::Error::Disconnected)?,
                id(),
                None,
            )
        };
        Quorum::elect(Proposer::new(greeting(), ORIGIN, 3), version, connect).unwrap()
    };
    let (mut first, mut wal) = (elect(Version::Two), Wal::new(ORIGIN));
    wal.message(1, 100);
    commit(&mut first, &wal);
    let Running { server, dir } = nodes.pop().unwrap();
    addresses.lock().unwrap()[2] = None;
    server.stop().unwrap();
    (0..100).for_each(|number| _ = wal.message(number, 100_000));
    commit(&mut first, &wal);

    let laggard = ServerOptions::new().start(&dir, "127.0.0.1:0").unwrap();
    addresses.lock().unwrap()[2] = Some(laggard.address());
    let mut second = elect(Version::Three);
    assert_fails(first.run_until(|_| false), "deposed");
    wal.message(2, 100);
    commit(&mut second, &wal);
    second.run_until(|proposer| proposer.flushed_by(2) == wal.end()).unwrap();
    let mut stream = stream(laggard.address(), id(), ORIGIN, Some(Term(2))).unwrap();
    assert!(read_to(&mut stream, wal.end()).unwrap() == wal.bytes);
}

#[test]
fn readers_get_only_committed_wal_and_follow_its_end() {
    let (node, mut wal) = (start(ServerOptions::new()), Wal::new(ORIGIN));
    let address = node.server.address();
    let mut client = Client::connect(address, id(), None).unwrap();
    assert_eq!(client.query("TIMELINE_STATUS").unwrap(), None);
    assert_fails(client.query("IDENTIFY_SYSTEM"), "there is no timeline");
    assert_fails(client.query("SELECT 1"), "unknown command");

    let mut link = elect(address, greeting(), ORIGIN, None).into_link(0).unwrap();
    let (first, second) = (wal.message(1, 30_000), wal.message(2, 100));
    let mut push = |begin, to, commit| {
        let append = Append {
            ballot: ballot(1),
            begin,
            commit,
            horizon: commit,
            wal: wal.between(begin, to),
        };
        link.queue(&Request::Append(append)).and_then(|()| link.send()).unwrap();
        while !matches!(link.receive(PATIENCE).unwrap().unwrap(), Reply::Progress { flush, .. } if flush == to)
        {
        }
    };
    push(ORIGIN, first, ORIGIN);
    push(first, second, first);
    let text = |fields: &[&dyn ToString]| {
        Vec::from_iter(fields.iter().map(|field| Some(field.to_string())))
    };
    assert_eq!(client.query("TIMELINE_STATUS").unwrap(), Some(text(&[&second, &first])));
    assert_eq!(
        client.query("IDENTIFY_SYSTEM").unwrap(),
        Some([text(&[&7, &1, &first]), vec![None]].concat())
    );

    let (mut committed, mut durable) = (
        stream(address, id(), ORIGIN, None).unwrap(),
        stream(address, id(), first, Some(Term(1))).unwrap(),
    );
    assert!(read_to(&mut committed, first).unwrap() == wal.between(ORIGIN, first));
    assert!(committed.receive(PATIENCE).unwrap().is_empty(), "only a keepalive follows");
    assert!(read_to(&mut durable, second).unwrap() == wal.between(first, second));
    push(second, second, second);
    assert!(read_to(&mut committed, second).unwrap() == wal.between(first, second));
    elect(address, greeting(), ORIGIN, None);
    assert_fails(read_to(&mut durable, second + 1), "term is not this acceptor's");
    assert_fails(stream(address, id(), Lsn::new(SEGMENT), None), "already been removed");
}

#[test]
fn a_reader_may_come_before_the_first_election() {
    let (node, mut wal) = (start(ServerOptions::new()), Wal::new(ORIGIN));
    let address = node.server.address();
    let mut link =
        Link::start(Client::connect(address, id(), None).unwrap(), Version::Three).unwrap();
    link.queue(&Request::Greeting(greeting())).and_then(|()| link.send()).unwrap();
    link.receive(PATIENCE).unwrap().unwrap();
    let mut early = stream(address, id(), ORIGIN, None).unwrap();
    wal.message(1, 100);
    commit(&mut elect(address, greeting(), ORIGIN, None), &wal);
    assert!(read_to(&mut early, wal.end()).unwrap() == wal.bytes);
}

#[test]
fn many_timelines_stream_at_once_while_old_wal_is_removed() {
    let node = start(ServerOptions::new().keep_bytes(SEGMENT));
    let (address, ids) =
        (node.server.address(), (0..12).map(|number| TimelineId::new(number % 2, number)));
    let push = |id: TimelineId| {
        let (mut quorum, mut wal) =
            (elect(address, Greeting { id, ..greeting() }, ORIGIN, None), Wal::new(ORIGIN));
        let mut rng = fastrand::Rng::with_seed(id.to_string().bytes().map(u64::from).sum());
        for _ in 0..4 {
            (0..25).for_each(|_| _ = wal.add_random(&mut rng));
            commit(&mut quorum, &wal);
        }
        let from = Lsn::new(wal.end().get() - SEGMENT);
        assert!(
            read_to(&mut stream(address, id, from, None).unwrap(), wal.end()).unwrap()
                == wal.between(from, wal.end())
        );
        (id, wal.end())
    };
    let ends: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = ids.map(|id| scope.spawn(move || push(id))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    node.server.stop().unwrap();
    assert_eq!(fewsync_acceptor::timelines(&node.dir).unwrap().unwrap().len(), ends.len());
    for (id, end) in ends {
        let kept = fewsync_acceptor::verify(id.dir(node.dir.path())).unwrap().wal;
        assert_eq!(kept, Lsn::new((end.get() / SEGMENT - 1) * SEGMENT)..end);
    }
}

/// Input that never pauses, and never fills a segment, until the acceptor acknowledges `awaited`.
struct Endless {
    input: std::io::Cursor<Vec<u8>>,
    wal: Wal,
    awaited: Lsn,
    was_acknowledged: Arc<Mutex<bool>>,
}

impl Transport for Endless {
    fn receive(&mut self, buf: &mut [u8], _: Duration) -> std::io::Result<Option<usize>> {
        let goes_on = !*self.was_acknowledged.lock().unwrap()
            && self.wal.end() < self.wal.origin + SEGMENT / 2;
        if goes_on && self.input.position() == self.input.get_ref().len() as u64 {
            std::thread::sleep(Duration::from_millis(2));
            let (begin, end) = (self.wal.end(), self.wal.message(0, 8));
            let append = Append {
                ballot: ballot(1),
                begin,
                commit: begin,
                horizon: begin,
                wal: self.wal.between(begin, end),
            };
            self.input = std::io::Cursor::new(copy_data(&Request::Append(append)));
        }
        assert!(goes_on || *self.was_acknowledged.lock().unwrap(), "the commit is still waiting");
        self.input.read(buf).map(Some)
    }

    fn send(&mut self, bytes: &[u8], _: Duration) -> std::io::Result<()> {
        if let Ok(Reply::Progress { flush, .. }) = Reply::decode(Version::Two, &bytes[5..]) {
            *self.was_acknowledged.lock().unwrap() |= flush >= self.awaited;
        }
        Ok(())
    }
}

#[test]
fn a_commit_is_acknowledged_though_the_input_never_pauses() {
    let (origin, was_acknowledged) = (Lsn::new(SEGMENT), Arc::new(Mutex::new(false)));
    let elected = Elected {
        ballot: ballot(1),
        stream_from: origin,
        history: History(vec![(Term(1), origin)]),
    };
    let input = std::io::Cursor::new([pushing(), copy_data(&Request::Elected(elected))].concat());
    let endless = Endless {
        input,
        wal: Wal::new(origin),
        awaited: origin + 1,
        was_acknowledged: Arc::clone(&was_acknowledged),
    };
    let options = AcceptorOptions { volume: Volume::new(SimDisk::new(1)), ..Default::default() };
    serve_trusted(
        &Arc::new(Acceptor::open(Path::new(ROOT), options).unwrap()),
        Box::new(endless),
        MAX_APPEND_BYTES,
    );
    assert!(*was_acknowledged.lock().unwrap());
}

fn frame(tag: &[u8], body: &[u8]) -> Vec<u8> {
    [tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn startup(options: &str) -> Vec<u8> {
    frame(b"", format!("\0\x03\0\0options\0{options}\0\0").as_bytes())
}

fn copy_data(request: &Request<'_>) -> Vec<u8> {
    let mut body = Vec::new();
    request.encode(Version::Two, &mut body);
    frame(b"d", &body)
}

/// All that a proposer says up to its greeting.
fn pushing() -> Vec<u8> {
    let startup = startup(&format!("-c timeline_id={:032x} tenant_id={:032x}", 0xB, 0xA));
    [startup, frame(b"Q", b"START_WAL_PUSH\0"), copy_data(&Request::Greeting(greeting()))].concat()
}

/// All that the server says until it hangs up.
fn answer(address: SocketAddr, bytes: &[u8]) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(bytes).unwrap();
    socket.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).into()
}

#[test]
fn a_bad_peer_is_told_why_and_harms_nothing() {
    let (node, mut wal) = (
        start_on(ServerOptions::new(), loopback().timeout(Duration::from_secs(1))),
        Wal::new(ORIGIN),
    );
    let address = node.server.address();
    wal.message(1, 100);
    commit(&mut elect(address, greeting(), ORIGIN, None), &wal);
    let append = |wal| {
        copy_data(&Request::Append(Append {
            ballot: ballot(1),
            begin: ORIGIN,
            commit: ORIGIN,
            horizon: ORIGIN,
            wal,
        }))
    };
    let after_greeting = |bytes: &[u8]| [&pushing(), bytes].concat();
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "over the limit of 10000"),
        (vec![0; 4], "length cannot be 0"),
        (frame(b"", &[0, 2, 0, 0]), "protocol 2.0"),
        (frame(b"", &[4, 210, 22, 47]).repeat(3), "again and again"),
        (startup(""), "tenant_id=ID"),
        (
            startup("-c tenant_id=../../../../../../../../../../ab timeline_id=0"),
            "not 32 hexadecimal digits",
        ),
        (after_greeting(b"d\x7f\xff\xff\xff"), "over the limit"),
        (after_greeting(&frame(b"d", b"x\0\0\0\0\0\0\0")), "unknown tag 0x78"),
        (after_greeting(&frame(b"d", b"")), "ends too soon"),
        (after_greeting(&frame(b"Q", b"\0")), "not part of a copy"),
        (after_greeting(&append(&[0; MAX_APPEND_BYTES + 1])), "over the limit of 131072"),
        (after_greeting(&append(&[])), "not the one last elected"),
        (after_greeting(&append(&[])[..20]), "unfinished for 1s"),
        (pushing(), "no message for 1s"),
        (Vec::new(), "did not start up within 1s"),
    ];
    std::thread::scope(|scope| {
        for (bytes, words) in &cases {
            scope.spawn(move || assert!(answer(address, bytes).contains(words), "{words}"));
        }
    });
    wal.message(2, 100);
    commit(&mut elect(address, greeting(), ORIGIN, None), &wal);
    assert!(
        read_to(&mut stream(address, id(), ORIGIN, None).unwrap(), wal.end()).unwrap() == wal.bytes
    );
    assert_eq!(std::fs::read_dir(&node.dir).unwrap().count(), 2);
}

#[test]
fn a_reader_that_takes_nothing_is_dropped() {
    let (sender, events) = std::sync::mpsc::channel();
    let options = ServerOptions::new().on_event(move |line| _ = sender.send(line.to_owned()));
    let (node, mut wal) =
        (start_on(options, loopback().timeout(Duration::from_secs(1))), Wal::new(ORIGIN));
    wal.message(1, 48 << 20);
    commit(&mut elect(node.server.address(), greeting(), ORIGIN, None), &wal);
    let _stalled = stream(node.server.address(), id(), ORIGIN, None).unwrap();
    while !events.recv_timeout(PATIENCE).unwrap().contains("for 1s") {}
}

#[test]
fn a_reader_that_says_nothing_while_wal_flows_is_dropped_unless_it_has_a_term() {
    let (sender, events) = std::sync::mpsc::channel();
    let options = ServerOptions::new().on_event(move |line| _ = sender.send(line.to_owned()));
    let (node, mut wal) =
        (start_on(options, loopback().timeout(Duration::from_secs(1))), Wal::new(ORIGIN));
    let mut quorum = elect(node.server.address(), greeting(), ORIGIN, None);
    let mut trickle = || {
        wal.message(1, 10);
        commit(&mut quorum, &wal);
        events
            .recv_timeout(Duration::from_millis(50))
            .is_ok_and(|line| line.contains("no message for 1s"))
    };
    trickle();
    let _proposer = stream(node.server.address(), id(), ORIGIN, Some(Term(1))).unwrap();
    assert!(!(0..45).any(|_| trickle()));
    let _silent = stream(node.server.address(), id(), ORIGIN, None).unwrap();
    assert!((0..400).any(|_| trickle()));
}

#[test]
fn connections_are_limited_and_need_the_password() {
    let node = start_on(ServerOptions::new(), loopback().password("sésame").max_connections(1));
    let _first = Client::connect(node.server.address(), id(), Some("sésame")).unwrap();
    assert!(answer(node.server.address(), &[]).contains("too many connections"));

    let node = start_on(ServerOptions::new(), loopback().password("sésame"));
    assert_fails(
        Client::connect(node.server.address(), id(), Some("sesame")),
        "authentication failed",
    );
    assert!(answer(node.server.address(), &pushing()).contains("a password is required"));
    assert!(fewsync_acceptor::timelines(&node.dir).unwrap().unwrap().is_empty());

    // This address is reserved for documentation, so nothing could listen there even if the check failed.
    let dir = node.dir.path().join("other");
    assert_fails(ServerOptions::new().start(&dir, "192.0.2.1:5454"), "beyond loopback");
    assert_fails(ServerOptions::new().start(&dir, loopback().password("")), "password is empty");
    assert!(!dir.exists());
}
