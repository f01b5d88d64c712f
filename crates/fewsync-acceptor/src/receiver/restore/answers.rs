//! Asks every source at once what it has of a file.

use std::sync::mpsc;

use fewsync_disk::{File, catch_panic};

use super::source::{Opened, Source, check_same_history};
use crate::events::spawn;
use crate::receiver::directory::{Availability, Catalog};
use crate::receiver::other_archive::OtherArchive;
use crate::wal::{Lineage, Tli};
use crate::{Error, Restore, Result};

pub(super) struct Answer {
    pub(super) source: Source,
    pub(super) availability: Availability,
    pub(super) opened: Opened,
    /// Another tool's archive has none, and a receiver of the first release does not give its own.
    pub(super) catalog: Option<Catalog>,
}

pub(super) struct Answers {
    incoming: mpsc::Receiver<(Source, Result<Answer>)>,
    /// That of the cluster that is being recovered, if that is known.
    system_id: Option<u64>,
    /// The best last.
    pub(super) answers: Vec<Answer>,
    pub(super) failures: Vec<String>,
    /// Whether one of the failures is an archive's, which may hold older WAL than any answer.
    pub(super) lacks_an_archive: bool,
    /// Of all that have answered, even if they then failed to deliver: how many are receivers, the
    /// most that any holds, and what the first said.
    pub(super) receivers: usize,
    pub(super) most: u64,
    first: Option<(Source, Availability, Option<Catalog>)>,
}

impl Answers {
    pub(super) fn begin(restore: &Restore, name: &str, system_id: Option<u64>) -> Result<Self> {
        let (sender, incoming) = mpsc::channel();
        let until = restore.until;
        for source in &restore.sources {
            let (source, name, sender) = (source.clone(), name.to_owned(), sender.clone());
            spawn("fewsync-ask", move || {
                let asked = catch_panic("".as_ref(), "a source", || source.ask(&name, until));
                let answer = asked.map_err(Error::from).flatten();
                // Nobody listens once the others have answered well enough.
                let _ = sender.send((source, answer));
            })?;
        }
        Ok(Self {
            incoming,
            system_id,
            answers: Vec::new(),
            failures: Vec::new(),
            lacks_an_archive: false,
            receivers: 0,
            most: 0,
            first: None,
        })
    }

    pub(super) fn has_whole_file(&self) -> bool {
        self.answers.iter().any(|answer| answer.availability.held == answer.availability.size)
    }

    /// Waits for all, or until `needed` receivers have answered and one has the whole file. So a
    /// dead machine delays only the last few files.
    pub(super) fn listen(&mut self, needed: usize) -> Result<()> {
        let is_whole = |Answer { source, availability, .. }: &Answer| {
            source.is_receiver() && availability.held == availability.size
        };
        while !(self.receivers >= needed && self.answers.iter().any(is_whole)) {
            match self.incoming.recv() {
                Ok((_, Ok(answer))) => self.take(answer)?,
                Ok((source, Err(error))) => {
                    self.lacks_an_archive |= !source.is_receiver();
                    self.failures.push(source.describe(&error));
                }
                Err(mpsc::RecvError) => break,
            }
        }
        Ok(())
    }

    fn take(&mut self, answer: Answer) -> Result<()> {
        let (source, cluster) = (&answer.source, answer.availability.cluster);
        // Waiting would not mend this, so it stops a standby too.
        if let Some(wanted) = self.system_id.filter(|wanted| *wanted != cluster.system_id) {
            return Err(Error::Settings(format!(
                "{source} holds the WAL of the cluster {}, and this data directory is of {wanted}",
                cluster.system_id
            )));
        }
        for other in &self.answers {
            if other.availability.cluster != cluster {
                let other = &other.source;
                return Err(Error::Refused(format!(
                    "{other} and {source} hold the WAL of different clusters"
                )));
            }
            if let (Some(theirs), Some(own)) = (&other.catalog, &answer.catalog) {
                check_same_history((&other.source, theirs), (source, own))?;
            }
        }
        self.receivers += usize::from(source.is_receiver());
        self.most = self.most.max(answer.availability.held);
        if self.first.is_none() {
            self.first =
                Some((source.clone(), answer.availability.clone(), answer.catalog.clone()));
        }
        self.answers.push(answer);
        self.answers.sort_by_key(|answer| (answer.availability.held, answer.source.is_receiver()));
        Ok(())
    }

    /// Adds its copy to the answers, if it has one.
    pub(super) fn ask_other_archive(&mut self, other: &OtherArchive, name: &str) -> Result<()> {
        let Some((source, availability, catalog)) = self.first.clone() else { return Ok(()) };
        let (cluster, segment) =
            (availability.cluster, availability.cluster.layout.parse_name(name));
        let Some(timeline) = segment.map(|(timeline, _)| timeline).or(Tli::of_history(name)) else {
            return Ok(());
        };
        let Some(fetched) = other.fetch(cluster, timeline, name)? else { return Ok(()) };
        let held = match segment {
            Some((_, segment)) => fetched.end(segment)? - segment,
            None => {
                let lineage = Lineage::parse(
                    timeline,
                    &fetched.folder.read_history(timeline)?.unwrap_or_default(),
                )?;
                if catalog.is_some_and(|catalog| !catalog.lineage.agrees_with(&lineage)) {
                    return Err(Error::Refused(format!(
                        "{other} and {source} hold different histories"
                    )));
                }
                1
            }
        };
        self.take(Answer {
            source: Source::Other(other.clone()),
            availability: Availability { held, known: held, ..availability },
            opened: Opened::Fetched(fetched, held),
            catalog: None,
        })
    }

    /// Fails if another source has other bytes than `copy`, which `source` gave. Two receivers may,
    /// on one timeline, if their primary was started from an older copy of itself.
    pub(super) fn compare(
        &mut self,
        name: &str,
        source: &Source,
        catalog: Option<&Catalog>,
        copy: &File,
    ) -> Result<()> {
        for Answer { source: other, availability, opened, catalog: theirs } in
            self.answers.drain(..)
        {
            let is_same_directory =
                catalog.zip(theirs).is_some_and(|(own, theirs)| own.is_of_same_directory(&theirs));
            if availability.held == 0 || is_same_directory || Tli::of_history(name).is_some() {
                continue;
            }
            let (mut offset, mut own, mut differs) = (0, Vec::new(), false);
            let sent = opened.send(name, &mut |bytes| {
                own.resize(bytes.len().min((availability.held - offset) as usize), 0);
                copy.read(&mut own, offset)?;
                differs |= own != bytes[..own.len()];
                offset += own.len() as u64;
                Ok(())
            });
            // A copy that is damaged proves nothing.
            if differs && sent.is_ok() {
                return Err(Error::Refused(format!(
                    "{source} and {other} hold different WAL in {name}; give only the sources of one history"
                )));
            }
        }
        Ok(())
    }
}
