//! The commands that a receiver serves to standbys and recoveries, in memory.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use fewsync_acceptor::Result;
use fewsync_acceptor::rig::{Cluster, Lineage, Tli, Transport, WalDir, serve_directory};
use fewsync_disk::{SimDisk, Volume};

use crate::edits::Sample;
use crate::wal::{self, ORIGIN, SYSTEM_ID};
use crate::wire::frame;

const COMMANDS: [&str; 15] = [
    "IDENTIFY_SYSTEM",
    "SHOW wal_segment_size",
    "TIMELINE_HISTORY 2",
    "CREATE_REPLICATION_SLOT a PHYSICAL (RESERVE_WAL true)",
    "CREATE_REPLICATION_SLOT b TEMPORARY PHYSICAL",
    "READ_REPLICATION_SLOT a",
    "DROP_REPLICATION_SLOT a WAIT",
    "START_REPLICATION 00000000/00100000",
    "START_REPLICATION SLOT a PHYSICAL 00000000/00100028 TIMELINE 0000000001",
    "OFFER_FILE 000000020000000000000001",
    "SEND_FILE 000000010000000000000001",
    "SEND_FILE 00000002.history",
    "CATALOG",
    "LIST_BACKUP_FILES",
    "SEND_BACKUP_FILE backup-20260101T000000Z.record",
];

/// A client that sends its bursts and listens to nothing. Between two bursts, a look for input
/// finds none, so that a stream has the time to send WAL.
struct Reader(VecDeque<VecDeque<u8>>);

impl Transport for Reader {
    fn receive(&mut self, buf: &mut [u8], wait: Duration) -> io::Result<Option<usize>> {
        if self.0.pop_front_if(|burst| burst.is_empty()).is_some() && wait.is_zero() {
            return Ok(None);
        }
        self.0.front_mut().map_or(Ok(0), |burst| burst.read(buf)).map(Some)
    }

    fn send(&mut self, _: &[u8], _: Duration) -> io::Result<()> {
        Ok(())
    }
}

/// Fills a directory with two timelines.
fn receive(dir: &mut WalDir) -> Result<()> {
    let cluster = Cluster { system_id: SYSTEM_ID, layout: wal::layout() };
    dir.begin(cluster, Lineage::parse(Tli(1), b"")?, ORIGIN)?;
    dir.append(&wal::valid())?;
    let history = format!("1\t{}\tpromoted\n", dir.flush()?);
    dir.put_history(Tli(2), history.as_bytes())?;
    dir.begin(cluster, Lineage::parse(Tli(2), history.as_bytes())?, ORIGIN)?;
    dir.append(&wal::valid())?;
    dir.flush().map(drop)
}

/// Each line of the input picks a command with its first byte, and edits it with the rest. A
/// standby's reply follows each command, in case that starts a stream.
pub fn commands(input: &[u8]) {
    let mut bursts = vec![frame(b"", b"\0\x03\0\0user\0standby\0\0")];
    for (choice, edits) in input.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first) {
        let command = COMMANDS[usize::from(*choice) % COMMANDS.len()];
        let query = [Sample::new(command.into()).edited(edits), vec![0]].concat();
        let flushed = ORIGIN.get() << (choice >> 4);
        let reply = [&b"r"[..], [flushed.to_be_bytes(); 4].as_flattened(), &[1]].concat();
        bursts.extend([[frame(b"Q", &query), frame(b"d", &reply)].concat(), frame(b"c", b"")]);
    }
    let volume = Volume::new(SimDisk::new(1));
    let lock = || WalDir::lock(&volume, Path::new("/wal"), false).expect("it is free");
    let mut dir = lock();
    receive(&mut dir).expect("the sample is valid");
    let end = dir.received();
    serve_directory(dir.shared(), Box::new(Reader(bursts.into_iter().map(Into::into).collect())));
    dir.close().expect("it closes");
    drop(dir);

    let mut dir = lock();
    dir.recover().expect("it opens again");
    assert_eq!(dir.received(), end);
}
