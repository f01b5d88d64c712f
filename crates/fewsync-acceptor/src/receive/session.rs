//! One connection: decides where to stream from, and follows the server from timeline to timeline.

use std::collections::VecDeque;

use super::metrics::Metrics;
use super::primary::{Identity, Primary, is_removed};
use super::stream::Ending;
use crate::connect::Dialer;
use crate::vault::{Catalog, Cluster, Vault};
use crate::wal::{Layout, Lineage, Tli};
use crate::{Error, Lsn, ReceiverOptions, Result, Stopper};

const OVERLAP_BYTES: u64 = 1024;

/// Bounds the search for histories of timelines that are no ancestors.
const MOST_SIDE_TIMELINES: usize = 1000;

pub(super) struct Session<'a> {
    pub(super) primary: Primary,
    pub(super) options: &'a ReceiverOptions,
    pub(super) dialer: &'a Dialer,
    pub(super) vault: &'a mut Vault,
    pub(super) metrics: &'a Metrics,
    pub(super) stopper: &'a Stopper,
}

/// What the server has.
struct Server {
    identity: Identity,
    lineage: Lineage,
    segment_bytes: u64,
}

impl Session<'_> {
    pub(super) fn run(&mut self) -> Result<()> {
        loop {
            let identity = self.primary.identify()?;
            let (lineage, segment_bytes) =
                (self.primary.lineage(identity.timeline)?, self.primary.segment_bytes()?);
            let server = Server { identity, lineage, segment_bytes };
            let ending = match self.vault.shelf().catalog() {
                None => self.begin_afresh(&server)?,
                Some(catalog) => self.go_on(&server, &catalog)?,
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
            if !self.primary.read_slot(name)?.0 && self.primary.create_slot(name)? {
                self.options.events.tell(format_args!("made the slot {name}"));
            }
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
        self.stream(start, VecDeque::new(), &mut |vault, wal| {
            let layout = Layout::of_first_page(wal)
                .map(|(layout, _)| layout)
                .filter(|layout| layout.segment_bytes == server.segment_bytes);
            let layout = layout.ok_or_else(|| {
                Error::Refused(
                    "the server's WAL is not little-endian, or not in a known format".into(),
                )
            })?;
            vault.begin(
                Cluster { system_id: server.identity.system_id, layout },
                server.lineage.up_to(timeline),
                start,
            )?;
            vault.note_version(&version);
            Ok(())
        })
    }

    fn go_on(&mut self, server: &Server, catalog: &Catalog) -> Result<Ending> {
        let (theirs, ours) = (server.identity.system_id, catalog.cluster.system_id);
        if (theirs, server.segment_bytes) != (ours, catalog.layout().segment_bytes) {
            let dialer = self.dialer;
            return Err(Error::Refused(format!(
                "{dialer} is another cluster: its system id is {theirs}, and this WAL's is {ours}"
            )));
        }
        self.vault.note_version(self.primary.version());
        let (own, received) = (catalog.lineage.timeline, self.vault.received().unwrap_or_default());
        if server.identity.timeline < own {
            return Err(Error::Network(format!(
                "the server is on timeline {}, and this WAL is already on {own}",
                server.identity.timeline
            )));
        }
        let shared =
            catalog.lineage.timelines().rfind(|timeline| server.lineage.includes(*timeline));
        let Some(shared) = shared.filter(|_| server.lineage.agrees_with(&catalog.lineage)) else {
            return Err(Error::Refused("the server has another history for a timeline that is stored here; use a new directory".into()));
        };
        if server.identity.timeline == own
            && server.identity.end < received
            && self.primary.is_primary()
        {
            let end = server.identity.end;
            return Err(Error::Refused(format!(
                "the server has lost WAL: its own ends at {end}, and that stored here at {received}"
            )));
        }
        let reserved = self.reserve(server)?;
        match server.lineage.fork_from(shared) {
            Some((fork, next)) if shared != own || received >= fork => {
                self.switch(server, catalog, shared, (fork, next), reserved)
            }
            _ => {
                if !self.vault.histories()?.contains(&own) {
                    self.store_histories(&server.lineage, own)?;
                }
                match self.resume(received, own) {
                    Err(error) if is_removed(&error) => self.skip_gap(server, reserved),
                    outcome => outcome,
                }
            }
        }
    }

    /// It asks for its last bytes again, and reports nothing until they have proved to be the server's.
    fn resume(&mut self, received: Lsn, timeline: Tli) -> Result<Ending> {
        self.vault.flush()?;
        let library = self.vault.shelf().library()?;
        let from = received.back(OVERLAP_BYTES).max(library.catalog.layout().segment_of(received));
        let (mut scanner, mut overlap) = (library.scanner(timeline), VecDeque::new());
        while from + (overlap.len() as u64) < received {
            overlap.extend(scanner.read_known(from + overlap.len() as u64, received)?);
        }
        if !self.start(from, timeline)? {
            return Ok(Ending::LookAgain);
        }
        self.stream(from, overlap, &mut |_, _| Ok(()))
    }

    fn switch(
        &mut self,
        server: &Server,
        catalog: &Catalog,
        parent: Tli,
        (fork, next): (Lsn, Tli),
        reserved: (Lsn, Tli),
    ) -> Result<Ending> {
        let start = catalog.layout().segment_of(fork);
        if catalog.of_timeline(next).next().is_some() {
            return Err(Error::Refused(format!(
                "the server goes back to timeline {next}, which was left here; use a new directory"
            )));
        }
        if catalog.of_timeline(parent).map(|held| held.wal.end).max().is_some_and(|end| end < start)
        {
            return self.skip_gap(server, reserved);
        }
        self.begin(server, catalog, next, start)?;
        self.options
            .events
            .tell(format_args!("timeline {next} forks from timeline {parent} at {fork}"));
        let (own, end) = (catalog.lineage.timeline, catalog.end());
        if own != parent || end > fork {
            let warning =
                "is not in the server's history; it is kept, and may hold acknowledged commits";
            self.options.events.tell(format_args!(
                "warning: the WAL of timeline {own} from {fork} to {end} {warning}"
            ));
        }
        Ok(Ending::LookAgain)
    }

    fn skip_gap(&mut self, server: &Server, reserved: (Lsn, Tli)) -> Result<Ending> {
        self.vault.flush()?;
        let catalog = &self.vault.shelf().library()?.catalog;
        let (end, received) = (catalog.end(), self.vault.received().unwrap_or_default());
        let newest =
            (server.identity.end.round_down(server.segment_bytes), server.identity.timeline);
        let is_new = |(start, timeline): &(Lsn, Tli)| {
            *start > received && *timeline >= catalog.highest_timeline()
        };
        let (start, timeline) = [reserved, newest].into_iter().find(is_new).ok_or_else(|| {
            Error::Network(format!("the server cannot send the WAL at {received}"))
        })?;
        if self.options.accepted_gap != Some(end) {
            return Err(Error::Refused(format!(
                "the server no longer has the WAL from {end} to {start}; to record this gap and go on, give --accept-gap {end}, \
                 and then take a new base backup"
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
        self.vault.begin(catalog.cluster, server.lineage.up_to(timeline), start)
    }

    /// A recovery finds the newest timeline only if every number before it has a history. The
    /// newest's own is always stored afresh, since a crash may have left that of another attempt.
    fn store_histories(&mut self, lineage: &Lineage, newest: Tli) -> Result<()> {
        let (held, others) =
            (self.vault.histories()?, (2..newest.0).rev().take(MOST_SIDE_TIMELINES).map(Tli));
        let wanted: std::collections::BTreeSet<_> =
            others.chain(lineage.up_to(newest).timelines()).collect();
        for timeline in wanted.into_iter().filter(|timeline| {
            *timeline > Tli::FIRST && (*timeline == newest || !held.contains(timeline))
        }) {
            self.primary
                .history(timeline)?
                .iter()
                .try_for_each(|history| self.vault.put_history(timeline, history))?;
        }
        Ok(())
    }

    fn start(&mut self, from: Lsn, timeline: Tli) -> Result<bool> {
        let slot = self.options.slot.as_deref();
        match (self.primary.start(slot, from, timeline), slot) {
            // Since version 18, a slot that has once lost its WAL can never be used again.
            (Err(Error::Remote { code, message }), Some(name))
                if code == "55000"
                    && message
                        .contains(&format!("no longer access replication slot \"{name}\"")) =>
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
