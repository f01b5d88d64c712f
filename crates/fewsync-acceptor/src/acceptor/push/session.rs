//! One proposer's conversation with an acceptor.

use std::sync::Arc;

use super::message::{Append, Greeting, Reply, Request};
use super::timeline::Election;
use super::{Acceptor, Timeline, TimelineId};
use crate::error::require;
use crate::{Error, Lsn, Result};

/// Takes requests in order, and collects the replies. After an error it must be dropped.
#[derive(Debug)]
pub struct Session {
    acceptor: Arc<Acceptor>,
    id: TimelineId,
    may_create: bool,
    timeline: Option<Arc<Timeline>>,
    election: Option<Election>,
    /// An append has come since the last flush.
    owes_reply: bool,
    reported: Lsn,
    last_commit: Lsn,
    is_deposed: bool,
    /// What should be sent, oldest first.
    pub replies: Vec<Reply>,
}

impl Session {
    /// A session for one timeline, which a greeting makes if it `may_create` it.
    pub fn new(acceptor: &Arc<Acceptor>, id: TimelineId, may_create: bool) -> Self {
        Self {
            acceptor: Arc::clone(acceptor),
            id,
            may_create,
            timeline: None,
            election: None,
            owes_reply: false,
            reported: Lsn::ZERO,
            last_commit: Lsn::ZERO,
            is_deposed: false,
            replies: Vec::new(),
        }
    }

    /// Whether an append awaits a [`flush`](Self::flush).
    pub fn owes_reply(&self) -> bool {
        self.owes_reply
    }

    /// Whether another proposer has taken over. The last replies say so.
    pub fn is_deposed(&self) -> bool {
        self.is_deposed
    }

    pub(crate) fn was_elected(&self) -> bool {
        self.election.is_some()
    }

    /// The end of the last transaction, unless it has been acknowledged.
    pub(crate) fn awaited(&self) -> Option<Lsn> {
        Some(self.last_commit).filter(|end| *end > self.reported)
    }

    fn timeline(&self) -> Result<&Timeline> {
        self.timeline.as_deref().ok_or_else(|| Error::Protocol("a greeting must come first".into()))
    }

    /// Acts on a request. An append is only buffered.
    pub fn handle(&mut self, request: &Request<'_>) -> Result<()> {
        match request {
            Request::Greeting(greeting) => self.greet(greeting)?,
            Request::Vote(ballot) => self.replies.push(self.timeline()?.vote(*ballot)?),
            Request::Elected(elected) => {
                self.election = self.timeline()?.follow(elected)?;
                (self.reported, self.last_commit) = (elected.stream_from, Lsn::ZERO);
            }
            Request::Append(append) => self.append(append)?,
        }
        Ok(())
    }

    fn greet(&mut self, greeting: &Greeting) -> Result<()> {
        let id = self.id;
        require!(
            greeting.id == id,
            "the greeting is for {}, and the connection for {id}",
            greeting.id
        );
        let timeline = self.acceptor.known_timeline(id, self.may_create.then_some(greeting))?;
        self.replies.push(timeline.greet(self.acceptor.node, greeting)?);
        (self.timeline, self.election) = (Some(timeline), None);
        Ok(())
    }

    fn append(&mut self, append: &Append<'_>) -> Result<()> {
        self.owes_reply = true;
        if let Some(last_commit) = self.timeline()?.append(append, self.election)? {
            self.last_commit = last_commit;
            return Ok(());
        }
        let ballot = self.timeline()?.view()?.ballot;
        self.replies.push(Reply::Progress { ballot, flush: Lsn::ZERO, commit: Lsn::ZERO });
        self.is_deposed = true;
        self.flush().map(drop)
    }

    /// Makes the appends durable and answers them. Says whether the durable position moved.
    pub fn flush(&mut self) -> Result<bool> {
        self.timeline()?.wal.flush()?;
        self.owes_reply = false;
        self.report(true)
    }

    /// Begins a flush that [`report`](Self::report) will tell of.
    pub fn flush_soon(&self) -> Result<()> {
        Ok(self.timeline()?.wal.flush_soon()?)
    }

    /// Says whether more is durable than was reported. If so, or `regardless`, it replies.
    pub fn report(&mut self, regardless: bool) -> Result<bool> {
        let reply = self.timeline()?.progress()?;
        let before = self.reported;
        if let Reply::Progress { flush, .. } = reply {
            self.reported = flush;
        }
        if regardless || self.reported > before {
            self.replies.push(reply);
        }
        Ok(self.reported > before)
    }
}
