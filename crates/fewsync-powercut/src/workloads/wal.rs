//! A proposer that wins an election and pushes WAL to an acceptor, which reuses old segments.

use std::sync::Arc;

use fewsync_acceptor::rig::*;

use super::primary::{ORIGIN, PG_VERSION, Primary, SEGMENT_BYTES, SYSTEM_ID};
use super::{Setting, ensure};
use crate::Result;

const COMMITS: usize = 300;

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

    // Each term writes other records, so a stale tail never passes for its replacement.
    let mut wal = Primary::new()?;
    while wal.end() < flush {
        let writer = history.0.iter().rfind(|(_, start)| *start <= wal.end());
        wal.add(writer.ok_or("there is WAL from before the first term")?.0.0);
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
        wal.add(ballot.term.0);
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
