//! Gives a recovery its files, and never lets it end early in silence.

mod answers;
mod delivery;
mod ending;
mod remote;
mod server;
mod source;
mod standby;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use super::directory::{Availability, WalFiles};
use super::other_archive::OtherArchive;
use super::protection::StandbyNames;
use crate::error::quoted;
use crate::events::Events;
use crate::wal::Tli;
use crate::{Archive, ConnectOptions, Error, Lsn, Result};
use answers::{Answer, Answers};
use delivery::PgWal;
pub use delivery::install_on;
use server::{Mode, RecoveringServer};
use source::Source;

/// Where a `restore_command` gets its files.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Restore {
    sources: Vec<Source>,
    quorum: Option<(usize, usize)>,
    accepts_loss: bool,
    has_older_elsewhere: bool,
    stops_at_gap: bool,
    is_finished_only: bool,
    until: Option<Lsn>,
    other_archive: Option<OtherArchive>,
    pub(crate) events: Events,
}

impl Restore {
    /// With no source yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn with(mut self, source: Source) -> Self {
        self.sources.push(source);
        self
    }

    /// Adds a receiver's directory. The receiver may be running.
    pub fn directory(self, dir: impl AsRef<Path>) -> Self {
        self.with(Source::Directory(crate::absolute(dir.as_ref())))
    }

    /// Adds a receiver that listens. A list of hosts is refused, since each must be asked.
    pub fn receiver(self, receiver: ConnectOptions) -> Self {
        self.with(Source::of_receiver(receiver))
    }

    /// Adds what a receiver has uploaded. It lacks the newest WAL, and so counts as no receiver.
    pub fn archive(self, archive: impl Archive + 'static) -> Self {
        self.with(Source::Archive(Arc::new(archive)))
    }

    /// Says that commits waited for `any` of so many `receivers`, so that all but `any - 1` of those
    /// must answer. Without this, all that were added must.
    pub fn quorum(self, any: usize, receivers: usize) -> Self {
        Self { quorum: Some((any, receivers)), ..self }
    }

    /// Whether it may do with archives alone, and so lose the newest commits.
    pub fn accept_loss(self, accepts_loss: bool) -> Self {
        Self { accepts_loss, ..self }
    }

    /// Whether WAL from before all that is held is just absent, because another archive has it.
    /// [`other_archive`](Self::other_archive) is the safer way to draw on one. With this, as for
    /// a standby, the unfinished segment is put straight into `pg_wal`, and reported as absent.
    pub fn older_elsewhere(self, has_older_elsewhere: bool) -> Self {
        Self { has_older_elsewhere, ..self }
    }

    /// Whether the WAL ends at a recorded gap, though commits follow it.
    pub fn stop_at_gap(self, stops_at_gap: bool) -> Self {
        Self { stops_at_gap, ..self }
    }

    /// Whether to report the unfinished segment as absent. A server that is recovering then finds
    /// it in `pg_wal`.
    pub fn finished_only(self, is_finished_only: bool) -> Self {
        Self { is_finished_only, ..self }
    }

    /// Ends the WAL with the record that ends at `end`, for a recovery whose target that is.
    /// PostgreSQL reads ahead, so a gap or damage beyond its target would otherwise stop it.
    #[doc(hidden)]
    pub fn until(self, end: Lsn) -> Self {
        Self { until: Some(end), ..self }
    }

    /// Also draws on another tool's archive, where that has more of a file. In the shell `command`,
    /// `{file}` stands for the file's name and `{path}` for where to put it.
    pub fn other_archive(self, command: impl Into<String>) -> Self {
        Self { other_archive: Some(OtherArchive(command.into())), ..self }
    }

    /// Calls `listener` with each line for the server's log: where the WAL ends, and any warning.
    pub fn on_event(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { events: Events::to(listener), ..self }
    }

    /// How many receivers must answer.
    fn needed(&self) -> Result<usize> {
        let given = self.sources.iter().filter(|source| source.is_receiver()).count();
        let (any, receivers) = self.quorum.unwrap_or((1, given));
        let problem = if self.sources.is_empty() {
            "there is no source to restore from".into()
        } else if self.sources.iter().map(Source::to_string).collect::<BTreeSet<_>>().len()
            < self.sources.len()
        {
            "a source is given twice".into()
        } else if let Some(several) = self.sources.iter().find(|source| source.has_several_hosts())
        {
            format!(
                "{several} names several hosts, of which only one would be asked; give each as a source"
            )
        } else if given == 0 && !self.accepts_loss {
            "an object store alone lacks the newest commits; add a receiver, or give --accept-loss"
                .into()
        } else if self.quorum.is_some() && (!(1..=receivers).contains(&any) || given > receivers) {
            format!("{given} receivers do not fit a quorum of any {any} of {receivers}")
        } else {
            return Ok(receivers + 1 - any);
        };
        Err(Error::Settings(problem))
    }

    /// Fails if `synchronous_standby_names` called for more receivers, unless the caller has said
    /// how many there were, or accepts a loss.
    pub(crate) fn check_covers(&self, standby_names: &str) -> Result<()> {
        let given = self.sources.iter().filter(|source| source.is_receiver()).count();
        match StandbyNames::parse(standby_names).needed_for_recovery() {
            Some(needed) if given < needed && self.quorum.is_none() && !self.accepts_loss => {
                Err(Error::Refused(format!(
                    "at the newest backup, synchronous_standby_names was {}, so only {needed} receivers together are sure to have every commit; \
                 give the others too, or --accept-loss",
                    quoted(standby_names)
                )))
            }
            _ => Ok(()),
        }
    }

    /// What each source holds, receivers first. Enough of those must answer to have every commit.
    pub(crate) fn open(&self) -> Result<Vec<WalFiles>> {
        self.open_at_least(self.needed()?)
    }

    /// Likewise, where any source will do.
    pub(crate) fn open_any(&self) -> Result<Vec<WalFiles>> {
        self.open_at_least(0)
    }

    fn open_at_least(&self, needed: usize) -> Result<Vec<WalFiles>> {
        let mut sources = Vec::from_iter(&self.sources);
        sources.sort_by_key(|source| !source.is_receiver());
        let (mut opened, mut failures) = (Vec::<(&Source, WalFiles)>::new(), Vec::new());
        for source in sources {
            match source.open() {
                Ok(files) => {
                    for (other, theirs) in &opened {
                        source::check_same_history(
                            (other, &theirs.catalog),
                            (source, &files.catalog),
                        )?;
                    }
                    opened.push((source, files));
                }
                Err(error) => failures.push(source.describe(&error)),
            }
        }
        let receivers = opened.iter().filter(|(source, _)| source.is_receiver()).count();
        if receivers < needed && needed > 1 {
            failures.insert(0, format!("{needed} receivers must answer, or commits may be lost"));
        }
        if receivers < needed || opened.is_empty() {
            return Err(Error::Refused(failures.join("; ")));
        }
        for failure in failures {
            self.events.tell(format_args!("warning: a source does not answer: {failure}"));
        }
        Ok(opened.into_iter().map(|(_, files)| files).collect())
    }

    /// Writes the file that PostgreSQL calls `name` to `target`, and says whether there is one.
    /// A recovery may end on `false`, and must stop on an error.
    ///
    /// If `target` lies in a data directory's `pg_wal`, the WAL must be that cluster's, and a
    /// recovery that is about to leave commits behind gets an error. A standby gets warnings in
    /// place of most errors, since it asks again, but it cannot be promoted meanwhile.
    pub fn fetch(&self, name: &str, target: impl AsRef<Path>) -> Result<bool> {
        let (needed, target) = (self.needed()?, target.as_ref());
        if !(1..=64).contains(&name.len())
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'.')
        {
            return Err(Error::Settings(format!("{} is not the name of a WAL file", quoted(name))));
        }
        if let Some(other) = &self.other_archive {
            other.check()?;
        }
        let server = RecoveringServer::beside(target)?;
        let request =
            Request { restore: self, name, target, server: &server, pg_wal: PgWal::of(target) };
        match server.mode {
            Mode::Standby => return standby::answer(&request, needed),
            Mode::Promoting if Tli::of_history(name).is_some() => {
                return standby::answer_promotion(&request, needed);
            }
            _ => {}
        }
        match request.answer(needed) {
            Ok(false) if Tli::of_history(name) > Some(Tli::FIRST) && server.is_ending()? => {
                ending::check(self, &server, &request.pg_wal).map(|()| false)
            }
            outcome => outcome,
        }
    }
}

/// One call of a `restore_command`.
struct Request<'a> {
    restore: &'a Restore,
    name: &'a str,
    target: &'a Path,
    server: &'a RecoveringServer,
    pg_wal: PgWal,
}

impl Request<'_> {
    fn refused(&self, failures: &[String]) -> Error {
        Error::Refused(format!("cannot restore {}: {}", self.name, failures.join("; ")))
    }

    fn answer(&self, needed: usize) -> Result<bool> {
        let mut asked = Answers::begin(self.restore, self.name, self.server.system_id)?;
        let mut other_archive =
            self.restore.other_archive.as_ref().filter(|_| self.restore.until.is_none());
        loop {
            asked.listen(needed)?;
            if asked.receivers < needed {
                if needed > 1 {
                    asked.failures.insert(
                        0,
                        format!("{needed} receivers must answer, or commits may be lost"),
                    );
                }
                return Err(self.refused(&asked.failures));
            }
            if !asked.has_whole_file()
                && let Some(other) = other_archive.take()
            {
                let added = asked.ask_other_archive(other, self.name);
                added.map_err(|error| self.refused(&[error.to_string()]))?;
            }
            let Some(best) =
                asked.answers.pop().filter(|best| best.availability.held == asked.most)
            else {
                return Err(self.refused(&asked.failures));
            };
            if self.server.mode == Mode::Standby
                && let Some(is_given) = standby::answer_history(self, &best, &asked.answers)?
            {
                return Ok(is_given);
            }
            if self.is_absent(&best, &asked)? {
                return Ok(false);
            }
            let Answer { source, availability, opened, catalog } = best;
            match self.pg_wal.draft(opened, self.name, &availability) {
                Ok(draft) => {
                    asked.compare(self.name, &source, catalog.as_ref(), draft.file())?;
                    return self.deliver(draft, &availability);
                }
                Err(error) => asked.failures.push(source.describe(&error)),
            }
        }
    }

    /// Whether the right answer is "no such file". It is an error if WAL is known to be missing.
    fn is_absent(&self, best: &Answer, others: &Answers) -> Result<bool> {
        let (restore, held) = (self.restore, &best.availability);
        let all = others.answers.iter().chain([best]);
        let lacking = all.filter(|answer| answer.availability.known > held.held);
        if let Some(Answer { source, availability, .. }) =
            lacking.min_by_key(|answer| answer.availability.is_older)
        {
            let is_elsewhere =
                availability.is_older && restore.has_older_elsewhere && !others.lacks_an_archive;
            if is_elsewhere || self.pg_wal.has_whole(self.name, availability)? {
                return Ok(true);
            }
            let is_segment = held.cluster.layout.parse_name(self.name).is_some();
            if availability.is_older || !(restore.stops_at_gap && is_segment) {
                let lack = format!("{source}: {}", availability.lack);
                return Err(self.refused(&[&[lack], &others.failures[..]].concat()));
            }
        }
        let Some((timeline, segment)) =
            held.cluster.layout.parse_name(self.name).filter(|_| held.held < held.size)
        else {
            return Ok(held.held == 0);
        };
        if self.server.mode == Mode::Recovery {
            ending::note_end(&self.pg_wal, timeline, segment + held.held)?;
        }
        if held.held == 0 || (restore.is_finished_only && !self.places_unfinished()) {
            return Ok(true);
        }
        // PostgreSQL would put our copy in the place of its own.
        let beside = self.pg_wal.end_of(held.cluster, timeline, segment)? - segment;
        Ok(beside > held.held || (beside == held.held && self.places_unfinished()))
    }

    /// Whether the unfinished segment goes straight into `pg_wal`, where PostgreSQL looks next.
    /// So a standby does not archive it with its padding, and another archive is still asked for it.
    fn places_unfinished(&self) -> bool {
        match self.server.mode {
            Mode::Standby => true,
            Mode::Recovery => self.restore.is_finished_only || self.restore.has_older_elsewhere,
            Mode::Promoting | Mode::Other => false,
        }
    }

    fn deliver(&self, draft: delivery::Draft<'_>, held: &Availability) -> Result<bool> {
        let segment = held.cluster.layout.parse_name(self.name).filter(|_| held.held < held.size);
        if let Some((timeline, segment)) = segment {
            let end = segment + held.held;
            if self.restore.until.is_none() {
                self.restore
                    .events
                    .tell(format_args!("the stored WAL of timeline {timeline} ends at {end}"));
            }
            if self.places_unfinished() {
                return draft.install(self.name).map(|()| false);
            }
        }
        draft.rename(self.target).map(|()| true)
    }
}
