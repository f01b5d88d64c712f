//! A proposer that wins an election and pushes WAL to an acceptor, which reuses old segments.

use std::sync::Arc;

use fewsync_acceptor::Lsn;
use fewsync_acceptor::rig::*;

use super::{Setting, ensure, payload};
use crate::Result;

const SEGMENT_BYTES: u32 = 1 << 20;
const PG_VERSION: u32 = 170_005;
const SYSTEM_ID: u64 = 7;
const ORIGIN: Lsn = Lsn::new(16 << 20);
const COMMITS: usize = 300;

/// The one WAL that every round pushes more of.
struct Wal {
    records: Records,
    bytes: Vec<u8>,
}

impl Wal {
    fn end(&self) -> Lsn {
        self.records.whole().end
    }

    fn add(&mut self) {
        let body = payload(self.bytes.len() as u64, 1_200_000);
        self.records.message(&mut self.bytes, &body);
    }

    fn from(&self, start: Lsn) -> &[u8] {
        &self.bytes[(start - ORIGIN) as usize..]
    }
}

fn ask(session: &mut Session, request: &Request<'_>) -> Result<Option<Reply>> {
    session.handle(request)?;
    Ok(session.replies.drain(..).next())
}

fn win_election(
    session: &mut Session,
    id: TimelineId,
    setting: &Setting,
) -> Result<(Ballot, Vote)> {
    let (membership, segment_bytes) = (Membership::default(), SEGMENT_BYTES);
    let greeting =
        Greeting { id, membership, pg_version: PG_VERSION, system_id: SYSTEM_ID, segment_bytes };
    let Some(Reply::Greeting { term, .. }) = ask(session, &Request::Greeting(greeting))? else {
        return Err("no greeting came".into());
    };
    setting.require("term", term.0)?;
    let ballot = Ballot { generation: Generation(0), term: Term(term.0 + 1) };
    let Some(Reply::Vote(vote)) = ask(session, &Request::Vote(ballot))? else {
        return Err("no vote came".into());
    };
    println!("term {}", ballot.term);
    Ok((ballot, vote))
}

pub(super) fn run(setting: &Setting) -> Result {
    let (dir, id) = (setting.dir.join("wal"), TimelineId::new(0xA, 0xB));
    let options = AcceptorOptions { keep_bytes: Some(0), ..AcceptorOptions::default() };
    let acceptor = Arc::new(Acceptor::open(&dir, options)?);
    let session = &mut Session::new(&acceptor, id, true);
    let (ballot, Vote { flush, mut history, .. }) = win_election(session, id, setting)?;
    setting.require("flushed", flush.get())?;

    let layout = Layout::of_version(PG_VERSION, SEGMENT_BYTES.into())?;
    let mut wal = Wal {
        records: Records::new(layout, SYSTEM_ID, Boundary::first(ORIGIN)),
        bytes: Vec::new(),
    };
    while wal.end() < flush {
        wal.add();
    }
    if flush > ORIGIN {
        let start = fewsync_acceptor::status(id.dir(&dir))?.start_lsn;
        let stored = acceptor.read(id, start, Some(ballot.term))?;
        ensure(
            stored == wal.from(start),
            format_args!("the WAL from {start} to {flush} is wrong"),
        )?;
    }
    if setting.only_checks {
        return Ok(());
    }

    history.0.push((ballot.term, wal.end()));
    ask(session, &Request::Elected(Elected { ballot, stream_from: wal.end(), history }))?;
    for count in 1..=COMMITS {
        let (commit, mut begin) = (wal.end(), wal.end());
        wal.add();
        for piece in wal.from(begin).chunks(MAX_APPEND_BYTES) {
            ask(
                session,
                &Request::Append(Append { ballot, begin, commit, horizon: commit, wal: piece }),
            )?;
            begin = begin + piece.len() as u64;
        }
        session.flush()?;
        let Some(Reply::Progress { flush, .. }) = session.replies.pop() else {
            return Err("a flush was not acknowledged".into());
        };
        println!("flushed {}", flush.get());
        if count % 60 == 0 {
            acceptor.maintain(true).into_iter().try_for_each(Err)?;
        }
    }
    Ok(acceptor.close()?)
}
