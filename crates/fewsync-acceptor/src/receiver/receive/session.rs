//! One connection: decides where to stream from, and follows the server from timeline to timeline.

use std::collections::VecDeque;

use super::course::{Course, goes_back};
use super::metrics::Metrics;
use super::stream::Ending;
use crate::connect::Dialer;
use crate::receiver::directory::{Catalog, Cluster, WalDir, WalFiles};
use crate::receiver::primary::{Primary, Server, is_removed};
use crate::wal::{Layout, Lineage, Tli};
use crate::{Error, Lsn, ReceiverOptions, Result, Stopper};

const OVERLAP_BYTES: u64 = 1024;

/// Bounds the search for histories of timelines that are no ancestors.
const MOST_SIDE_TIMELINES: usize = 1000;

pub(super) struct Session<'a> {
    pub(super) primary: Primary,
    pub(super) options: &'a ReceiverOptions,
    /// That of the host that it is connected to.
    pub(super) dialer: &'a Dialer,
    pub(super) wal_dir: &'a mut WalDir,
    pub(super) metrics: &'a Metrics,
    pub(super) stopper: &'a Stopper,
    /// Whether a standby is only a stopgap, until a primary comes up among the other hosts.
    pub(super) awaits_primary: bool,
    /// The slot that it streams through, and whether this connection made it.
    pub(super) slot: Option<(&'a str, bool)>,
}

impl Session<'_> {
    pub(super) fn run(&mut self) -> Result<()> {
        if let Some(major) =
            self.primary.major_version().filter(|major| *major > Layout::NEWEST_MAJOR)
        {
            return Err(Error::Refused(format!(
                "the server is PostgreSQL {major}, and the newest WAL format that is known here is that of {}; use a newer fewsync",
                Layout::NEWEST_MAJOR
            )));
        }
        loop {
            let server = self.primary.describe()?;
            self.wal_dir.skip_padding();
            let ending = match self.wal_dir.shared().catalog() {
                None => self.begin_afresh(&server)?,
                Some(catalog) => self.go_on(&server, &self.wal_dir.shared().files_of(catalog))?,
            };
            if ending == Ending::Finished {
                return Ok(());
            }
        }
    }

    /// Makes the slot if it is missing, and gives the segment from which the server keeps WAL for us.
    fn reserve(&mut self, server: &Server) -> Result<(Lsn, Tli)> {
        let mut reserved = None;
        if let Some(name) = &self.options.slot {
            let exists = self.primary.read_slot(name)?.0;
            // A slot that is left behind on a standby would keep its WAL for ever.
            let wants_one = !(server.is_standby && self.awaits_primary);
            let is_made = !exists && wants_one && self.primary.create_slot(name)?;
            if is_made {
                self.options.events.tell(format_args!("made the slot {name}"));
            }
            self.slot = (exists || wants_one).then_some((name, is_made));
            reserved = self
                .primary
                .read_slot(name)?
                .1
                .filter(|(_, timeline)| server.lineage.includes(*timeline));
        }
        let (position, timeline) =
            reserved.unwrap_or((server.identity.end, server.identity.timeline));
        Ok((position.round_down(server.segment_bytes), timeline))
    }

    /// Only the first page tells the WAL's layout, so the store is made once that has come.
    fn begin_afresh(&mut self, server: &Server) -> Result<Ending> {
        let (start, timeline) = self.reserve(server)?;
        self.store_histories(&server.lineage, timeline)?;
        if !self.start(start, timeline)? {
            return Err(Error::Protocol(format!("timeline {timeline} ends at {start}")));
        }
        let version = self.primary.version().to_owned();
        let streamed = self.stream(start, VecDeque::new(), &mut |wal_dir, wal| {
            let layout = Layout::of_first_page(wal)
                .map(|(layout, _)| layout)
                .filter(|layout| layout.segment_bytes == server.segment_bytes);
            let layout = layout.ok_or_else(|| {
                Error::Refused(
                    "the server's WAL is not little-endian, or not in a known format".into(),
                )
            })?;
            layout.check_known()?;
            wal_dir.begin(
                Cluster { system_id: server.identity.system_id, layout },
                server.lineage.up_to(timeline),
                start,
            )?;
            wal_dir.note_version(&version);
            Ok(())
        });
        if let (Err(Error::Refused(cause)), Some((name, true)), None) =
            (&streamed, self.slot, self.wal_dir.received())
        {
            return Err(Error::Refused(format!(
                "{cause}; also drop the slot {name}, which holds WAL back"
            )));
        }
        streamed
    }

    /// The newest timeline that both have, unless the server cannot be followed.
    fn shared_timeline(&self, server: &Server, files: &WalFiles) -> Result<Tli> {
        let (catalog, dialer) = (&files.catalog, self.dialer);
        let (theirs, ours) = (server.identity.system_id, catalog.cluster.system_id);
        if (theirs, server.segment_bytes) != (ours, catalog.layout().segment_bytes) {
            return Err(Error::Refused(format!(
                "{dialer} is another cluster: its system id is {theirs}, and this WAL's is {ours}"
            )));
        }
        catalog.layout().check_known()?;
        let (timeline, own) = (server.identity.timeline, catalog.lineage.timeline);
        let is_held = |timeline: &Tli| {
            catalog.lineage.includes(*timeline) || catalog.end_of(*timeline).is_some()
        };
        let shared = server.lineage.timelines().rfind(is_held).unwrap_or(Tli::FIRST);
        if !is_held(&shared)
            || !server.lineage.agrees_with(&catalog.lineage)
            || !server.lineage.agrees_with(&files.lineage_of(shared)?)
        {
            let cause = "the server has another history for a timeline that is stored here; use a new directory";
            // One that is recovering may yet take another number.
            return Err(if server.is_standby {
                Error::Network(cause.into())
            } else {
                Error::Refused(cause.into())
            });
        }
        if goes_back(catalog, server) && Course::of(files, server)? != Course::Returns {
            let remedy = match server.is_standby {
                true => "the server is recovering".into(),
                false => format!(
                    "if it is the true primary, `fewsync wal abandon --timeline {own}` lets the receiver go back"
                ),
            };
            return Err(Error::Network(format!(
                "the server is on timeline {timeline}, and this WAL is already on {own}; {remedy}"
            )));
        }
        let stored =
            if timeline == own { self.wal_dir.received() } else { catalog.end_of(timeline) };
        match (server.identity.end, stored) {
            // It gets no slot, which would keep all the WAL that it replays.
            (end, Some(stored)) if end < stored && !self.primary.is_primary() => Err(
                Error::Network(format!("{dialer} is recovering, and has yet to reach {stored}")),
            ),
            (end, Some(stored)) if end < stored => Err(Error::Refused(format!(
                "the server has lost WAL: its own ends at {end}, and that stored here at {stored}; `fewsync wal recover` has those commits. To give them up, use a new directory"
            ))),
            _ => Ok(shared),
        }
    }

    fn go_on(&mut self, server: &Server, files: &WalFiles) -> Result<Ending> {
        let (catalog, shared) = (&files.catalog, self.shared_timeline(server, files)?);
        self.wal_dir.note_version(self.primary.version());
        let (own, received) =
            (catalog.lineage.timeline, self.wal_dir.received().unwrap_or_default());
        let (reserved, fork) = (self.reserve(server)?, server.lineage.fork_from(shared));
        // A timeline's first segment repeats its parent's WAL, so the parent is needed only up to there.
        let held = if shared == own { Some(received) } else { catalog.end_of(shared) };
        let reachable = fork
            .filter(|(fork, _)| held.is_none_or(|end| end >= catalog.layout().segment_of(*fork)));
        match reachable {
            Some((fork, next)) if shared != own || received >= fork => {
                self.switch(server, files, next)
            }
            _ if shared == own => {
                if !self.wal_dir.histories()?.contains(&own) {
                    self.store_histories(&server.lineage, own)?;
                }
                match (self.resume(received, own), reachable) {
                    (Err(error), Some((_, next))) if is_removed(&error) => {
                        self.switch(server, files, next)
                    }
                    (Err(error), None) if is_removed(&error) => self.bridge_gap(server, reserved),
                    (outcome, _) => outcome,
                }
            }
            _ if held.is_some() => {
                self.wal_dir.go_back(server.lineage.up_to(shared))?;
                self.options
                    .events
                    .tell(format_args!("going back from timeline {own} to timeline {shared}"));
                self.warn_of_abandoned()
            }
            _ => self.bridge_gap(server, reserved),
        }
    }

    /// It asks for its last bytes again, and reports nothing until they have proved to be the server's.
    fn resume(&mut self, received: Lsn, timeline: Tli) -> Result<Ending> {
        self.wal_dir.flush()?;
        let files = self.wal_dir.shared().files()?;
        let from = received.back(OVERLAP_BYTES).max(files.catalog.layout().segment_of(received));
        let (mut scanner, mut overlap) = (files.scanner(timeline), VecDeque::new());
        while from + (overlap.len() as u64) < received {
            overlap.extend(scanner.read_known(from + overlap.len() as u64, received)?);
        }
        if !self.start(from, timeline)? {
            return Ok(Ending::LookAgain);
        }
        self.stream(from, overlap, &mut |_, _| Ok(()))
    }

    fn switch(&mut self, server: &Server, files: &WalFiles, next: Tli) -> Result<Ending> {
        let (catalog, (parent, fork)) =
            (&files.catalog, server.lineage.parent_of(next).unwrap_or((next, Lsn::ZERO)));
        self.begin(server, catalog, next, catalog.layout().segment_of(fork))?;
        self.options
            .events
            .tell(format_args!("timeline {next} forks from timeline {parent} at {fork}"));
        self.warn_of_abandoned()
    }

    fn warn_of_abandoned(&mut self) -> Result<Ending> {
        let files = self.wal_dir.shared().files()?;
        let warnings = match files.abandoned(&files.catalog.lineage) {
            Ok(all) => all.iter().map(ToString::to_string).collect(),
            // Commits wait for the new timeline, so damage to an old one must not hold that up.
            Err(error) => vec![format!("the abandoned WAL cannot be read: {error}")],
        };
        for warning in warnings {
            self.options.events.warn(format_args!(
                "warning: {warning}. It is kept, and may hold acknowledged commits that {} lacks; see `fewsync wal check`",
                self.dialer
            ));
        }
        Ok(Ending::LookAgain)
    }

    /// Takes the WAL that the server no longer has from the other archive, as far as that has it.
    fn fill_from_other_archive(&mut self, server: &Server) -> Result<bool> {
        let (Some(other), Some(catalog)) =
            (&self.options.other_archive, self.wal_dir.shared().catalog())
        else {
            return Ok(false);
        };
        let (timeline, layout) = (catalog.lineage.timeline, catalog.layout());
        let (first, limit) =
            (self.wal_dir.received().unwrap_or_default(), server.lineage.leaves_at(timeline));
        let mut at = first;
        while at < limit && !self.stopper.is_stopped() {
            let segment = layout.segment_of(at);
            let Some(fetched) =
                other.fetch(catalog.cluster, timeline, &layout.name(timeline, segment))?
            else {
                break;
            };
            let (end, mut scanner) = (fetched.end(segment)?.min(limit), fetched.scanner(segment));
            while at < end {
                let bytes = scanner.read_known(at, end)?;
                self.wal_dir.append(bytes).map_err(|error| match error {
                    Error::Protocol(cause) => Error::Refused(format!(
                        "{other} does not go on from what is stored here: {cause}"
                    )),
                    error => error,
                })?;
                at = at + bytes.len() as u64;
            }
            if end < layout.segment_end(segment) {
                break;
            }
        }
        if at > first {
            self.wal_dir.flush()?;
            self.options
                .events
                .tell(format_args!("took the WAL from {first} to {at} from {other}"));
        }
        Ok(at > first)
    }

    /// For WAL that the server has removed.
    fn bridge_gap(&mut self, server: &Server, reserved: (Lsn, Tli)) -> Result<Ending> {
        if self.fill_from_other_archive(server)? {
            return Ok(Ending::LookAgain);
        } else if self.stopper.is_stopped() {
            return Ok(Ending::Finished);
        }
        self.wal_dir.flush()?;
        let catalog = &self.wal_dir.shared().files()?.catalog;
        let (end, received) = (catalog.end(), self.wal_dir.received().unwrap_or_default());
        let newest =
            (server.identity.end.round_down(server.segment_bytes), server.identity.timeline);
        let is_new = |(start, timeline): &(Lsn, Tli)| {
            *start > received && *timeline >= catalog.lineage.timeline
        };
        let (start, timeline) = [reserved, newest].into_iter().find(is_new).ok_or_else(|| {
            Error::Network(format!("the server cannot send the WAL at {received}"))
        })?;
        if self.options.accepted_gap != Some(end) {
            return Err(Error::Refused(format!(
                "the server no longer has the WAL from {end} to {start}; if another archive has it, give its command with --other-archive. \
                 Otherwise give --accept-gap {end}, which records the gap and goes on, and then take a new base backup"
            )));
        }
        self.begin(server, catalog, timeline, start)?;
        self.options.events.tell(format_args!(
            "warning: recorded a gap from {end} to {start}; take a new base backup"
        ));
        Ok(Ending::LookAgain)
    }

    fn begin(
        &mut self,
        server: &Server,
        catalog: &Catalog,
        timeline: Tli,
        start: Lsn,
    ) -> Result<()> {
        self.store_histories(&server.lineage, timeline)?;
        self.wal_dir.begin(catalog.cluster, server.lineage.up_to(timeline), start)
    }

    /// A recovery finds the newest timeline only if every number before it has a history. The
    /// newest's own is always stored afresh, since a crash may have left that of another attempt.
    fn store_histories(&mut self, lineage: &Lineage, newest: Tli) -> Result<()> {
        let (held, others) =
            (self.wal_dir.histories()?, (2..newest.0).rev().take(MOST_SIDE_TIMELINES).map(Tli));
        let wanted: std::collections::BTreeSet<_> =
            others.chain(lineage.up_to(newest).timelines()).collect();
        for timeline in wanted.into_iter().filter(|timeline| {
            *timeline > Tli::FIRST && (*timeline == newest || !held.contains(timeline))
        }) {
            self.primary
                .history(timeline)?
                .iter()
                .try_for_each(|history| self.wal_dir.put_history(timeline, history))?;
        }
        Ok(())
    }

    fn start(&mut self, from: Lsn, timeline: Tli) -> Result<bool> {
        let slot = self.slot.map(|(name, _)| name);
        match (self.primary.start(slot, from, timeline), slot) {
            // Since version 18, a slot that has once lost its WAL can never be used again. Nothing
            // else gives this code for a physical slot, and the message may be in any language.
            (Err(Error::Remote { code, message }), Some(name))
                if code == "55000" && self.primary.read_slot(name)?.0 =>
            {
                self.primary.drop_slot(name)?;
                self.primary.create_slot(name)?;
                self.options.events.tell(format_args!(
                    "made the slot {name} again, because the server said: {message}"
                ));
                self.primary.start(slot, from, timeline)
            }
            (started, _) => started,
        }
    }
}
