//! Both sides of a connection, in memory, and the strings that describe one.

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fewsync_acceptor::ConnectOptions;
use fewsync_acceptor::rig::{
    Acceptor, AcceptorOptions, Append, Ballot, Client, Elected, Generation, Greeting, History,
    MAX_APPEND_BYTES, Membership, Reply, Request, Term, TimelineId, Transport, Version, WalStream,
    serve_trusted,
};
use fewsync_disk::{SimDisk, Volume};

use crate::edits::Sample;
use crate::wal::{self, ORIGIN};

/// A peer that says its piece, listens to nothing, and hangs up.
struct Monologue(Cursor<Vec<u8>>);

impl Transport for Monologue {
    fn receive(&mut self, buf: &mut [u8], _: Duration) -> io::Result<Option<usize>> {
        self.0.read(buf).map(Some)
    }

    fn send(&mut self, _: &[u8], _: Duration) -> io::Result<()> {
        Ok(())
    }
}

fn saying(bytes: Vec<u8>) -> Box<dyn Transport> {
    Box::new(Monologue(Cursor::new(bytes)))
}

pub(crate) fn frame(tag: &[u8], body: &[u8]) -> Vec<u8> {
    [tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn id() -> TimelineId {
    TimelineId::new(1, 2)
}

fn command(text: &[u8]) -> Vec<u8> {
    let startup = format!("\0\x03\0\0options\0-c tenant_id={:032x} timeline_id={:032x}\0\0", 1, 2);
    [frame(b"", startup.as_bytes()), frame(b"Q", &[text, b"\0"].concat())].concat()
}

/// Two elections, with WAL between them.
fn push(version: Version, number: u8) -> Sample {
    let ballot = |term| Ballot { generation: Generation(0), term: Term(term) };
    let (bytes, greeting) = (
        wal::valid(),
        Greeting {
            id: id(),
            membership: Membership::default(),
            pg_version: wal::VERSION,
            system_id: wal::SYSTEM_ID,
            segment_bytes: wal::SEGMENT_BYTES,
        },
    );
    let elected = |history: &[_]| {
        let (Term(term), stream_from) = history[history.len() - 1];
        let history = History(history.to_vec());
        Request::Elected(Elected { ballot: ballot(term), stream_from, history })
    };
    let (begin, history) = (ORIGIN, [(Term(1), ORIGIN), (Term(2), ORIGIN)]);
    let append =
        Append { ballot: ballot(1), begin, commit: begin, horizon: begin, wal: &bytes[..600] };
    let mut said = command(format!("START_WAL_PUSH (proto_version '{number}')").as_bytes());
    for request in [
        Request::Greeting(greeting),
        Request::Vote(ballot(1)),
        elected(&history[..1]),
        Request::Append(append),
        elected(&history),
    ] {
        let mut body = Vec::new();
        request.encode(version, &mut body);
        said.extend(frame(b"d", &body));
    }
    Sample::new(said)
}

static PUSHES: LazyLock<[Sample; 2]> =
    LazyLock::new(|| [push(Version::Two, 2), push(Version::Three, 3)]);

/// A login, a row, and a stream with WAL and a keepalive.
static ANSWERS: LazyLock<Sample> = LazyLock::new(|| {
    let wal = [b"w", &ORIGIN.get().to_be_bytes()[..], &[1; 30]].concat();
    let messages: [(&[u8], &[u8]); 11] = [
        (b"R", b"\0\0\0\x05salt"),
        (b"R", &[0; 4]),
        (b"S", b"server_version\x0017.5\0"),
        (b"Z", b"I"),
        (b"D", b"\0\x02\0\0\0\x03one\xff\xff\xff\xff"),
        (b"C", b"SHOW\0"),
        (b"Z", b"I"),
        (b"W", &[0; 3]),
        (b"d", &wal),
        (b"d", &[b'k'; 18]),
        (b"E", b"C57P01\0Mshutting down\0\0"),
    ];
    Sample::new(messages.iter().flat_map(|(tag, body)| frame(tag, body)).collect())
});

fn open(volume: &Volume) -> Arc<Acceptor> {
    let options =
        AcceptorOptions { volume: volume.clone(), without_threads: true, ..Default::default() };
    Arc::new(Acceptor::open(Path::new("/wal"), options).expect("the acceptor opens"))
}

/// Whatever a peer said, what the acceptor stored must open again.
pub(crate) fn reopen_after(act: impl FnOnce(Arc<Acceptor>)) {
    let disk = SimDisk::new(1);
    // A segment may have 1 GiB, which this disk would hold in memory.
    disk.set_capacity(128 << 20);
    let volume = Volume::new(disk);
    act(open(&volume));
    open(&volume).sweep().expect("it lists").for_each(|timeline| timeline.expect("it recovers"));
}

fn serve(said: Vec<u8>) {
    reopen_after(|acceptor| serve_trusted(&acceptor, saying(said), MAX_APPEND_BYTES));
}

static SNAPSHOT: LazyLock<Sample> = LazyLock::new(|| {
    let donor = open(&Volume::new(SimDisk::new(1)));
    serve_trusted(&donor, saying(PUSHES[1].edited(&[])), MAX_APPEND_BYTES);
    Sample::new(donor.snapshot(id()).expect("the donor has the timeline"))
});

/// What one acceptor pulls from another.
pub fn snapshots(input: &[u8]) {
    reopen_after(|acceptor| _ = acceptor.pull(id(), &mut &*SNAPSHOT.edited(input), Term(1), None));
}

fn listen(said: Vec<u8>) -> fewsync_acceptor::Result<()> {
    let mut client = Client::over(saying(said), id(), Some("password"))?;
    client.query("SHOW")?;
    let mut stream = WalStream::start(client, ORIGIN, None)?;
    loop {
        stream.receive(Duration::ZERO)?;
    }
}

pub fn messages(input: &[u8]) {
    let (choice, rest) = input.split_first().unwrap_or((&0, &[]));
    match choice % 6 {
        version @ (0 | 1) => serve(PUSHES[usize::from(version)].edited(rest)),
        2 => serve(command(rest)),
        3 => serve(rest.to_vec()),
        4 => _ = listen(ANSWERS.edited(rest)),
        _ => {
            for version in [Version::Two, Version::Three] {
                let _ = Request::decode(version, rest, MAX_APPEND_BYTES);
                let _ = Reply::decode(version, rest);
            }
        }
    }
}

/// They are only parsed: nothing connects.
pub fn connection_strings(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for prefix in ["", "host=a password=", "postgresql://", "postgres://u:p@[::1]:1,b/d?"] {
        let _ =
            ConnectOptions::parse(&format!("{prefix}{text}")).map(|parsed| format!("{parsed:?}"));
    }
}
