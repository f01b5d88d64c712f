//! Asks every source at once what it has of a file.

use std::sync::mpsc;

use fewsync_disk::catch_panic;

use super::source::{Opened, Source};
use crate::events::spawn;
use crate::vault::Offer;
use crate::{Error, Result};

pub(super) struct Answer {
    pub(super) source: Source,
    pub(super) offer: Offer,
    pub(super) opened: Opened,
}

pub(super) struct Inquiry {
    incoming: mpsc::Receiver<(Source, Result<(Offer, Opened)>)>,
    /// The best last.
    pub(super) answers: Vec<Answer>,
    pub(super) failures: Vec<String>,
    /// Whether one of the failures is an archive's, which may hold older WAL than any answer.
    pub(super) lacks_an_archive: bool,
    /// Of all that have answered, even if they then failed to deliver: how many are receivers, and
    /// the most that any holds.
    pub(super) receivers: usize,
    pub(super) most: u64,
}

impl Inquiry {
    pub(super) fn begin(sources: &[Source], name: &str) -> Result<Self> {
        let (sender, incoming) = mpsc::channel();
        for (source, name, sender) in
            sources.iter().map(|source| (source.clone(), name.to_owned(), sender.clone()))
        {
            spawn("fewsync-ask", move || {
                let asked = catch_panic("".as_ref(), "a source", || source.ask(&name));
                let answer = asked.map_err(Error::from).flatten();
                // Nobody listens once the others have answered well enough.
                let _ = sender.send((source, answer));
            })?;
        }
        Ok(Self {
            incoming,
            answers: Vec::new(),
            failures: Vec::new(),
            lacks_an_archive: false,
            receivers: 0,
            most: 0,
        })
    }

    /// Waits for all, or until `needed` receivers have answered and one has the whole file. So a
    /// dead machine delays only the last few files.
    pub(super) fn listen(&mut self, needed: usize) -> Result<()> {
        let is_whole = |Answer { source, offer, .. }: &Answer| {
            source.is_receiver() && offer.held == offer.size
        };
        while !(self.receivers >= needed && self.answers.iter().any(is_whole)) {
            match self.incoming.recv() {
                Ok((source, Ok((offer, opened)))) => self.take(Answer { source, offer, opened })?,
                Ok((source, Err(error))) => {
                    self.lacks_an_archive |= !source.is_receiver();
                    self.failures.push(source.describe(&error));
                }
                Err(mpsc::RecvError) => break,
            }
        }
        self.answers.sort_by_key(|answer| (answer.offer.held, answer.source.is_receiver()));
        Ok(())
    }

    fn take(&mut self, answer: Answer) -> Result<()> {
        if let Some(other) =
            self.answers.iter().find(|other| other.offer.cluster != answer.offer.cluster)
        {
            return Err(Error::Refused(format!(
                "{} and {} hold the WAL of different clusters",
                other.source, answer.source
            )));
        }
        self.receivers += usize::from(answer.source.is_receiver());
        self.most = self.most.max(answer.offer.held);
        self.answers.push(answer);
        Ok(())
    }
}
