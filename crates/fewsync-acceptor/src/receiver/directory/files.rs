//! Gives out the files of a directory or an archive, whether or not a receiver is running.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::{ErrorKind, Volume};

use super::catalog::{Catalog, Cluster, Stretch};
use super::state::DirState;
use super::{Availability, SavedSlot, read_control, takeover};
use crate::store::copy::{Sink, copy_segment};
use crate::store::{FileName, Folder, Place, Scanner, inspect};
use crate::wal::{Lineage, Tli};
use crate::{Archive, Error, Lsn, Result};

pub(crate) struct WalFiles {
    /// Of an archive, this only names it in errors.
    pub(crate) place: Place,
    pub(crate) archive: Option<Arc<dyn Archive>>,
    pub(crate) catalog: Catalog,
    /// Of one timeline, the segments that a crash left under a spare's name.
    in_spares: Option<(Tli, BTreeMap<Lsn, String>)>,
    pub(super) slots: Vec<SavedSlot>,
}

impl WalFiles {
    pub(super) fn new(place: &Place, catalog: Catalog) -> Self {
        Self { place: place.clone(), archive: None, catalog, in_spares: None, slots: Vec::new() }
    }

    pub(crate) fn of_archive(archive: &Arc<dyn Archive>, catalog: Catalog) -> Self {
        let place = Place::new(&Volume::default(), Path::new(&archive.to_string()));
        Self { archive: Some(Arc::clone(archive)), ..Self::new(&place, catalog) }
    }

    /// Reads a directory, and writes nothing. If only one file is `wanted`, it looks no further than that takes.
    pub(crate) fn of_directory(volume: &Volume, dir: &Path, wanted: Option<&str>) -> Result<Self> {
        let place = Place::new(volume, dir).hold()?;
        let (mut catalog, mut in_spares, mut slots) = (None, None, Vec::new());
        let fail = |message: String| {
            Err(fewsync_disk::Error::new(ErrorKind::NotFound, dir, message).into())
        };
        if let Some(name) =
            place.volume.list(dir)?.into_iter().find(|name| takeover::is_packed_partial(name))
        {
            return fail(format!("{name} is compressed; run `wal receive` here once to unpack it"));
        }
        if let Some(control) = read_control(&place)? {
            let is_settled = |name: &str| match control.layout.parse_name(name) {
                Some((timeline, segment)) if timeline == control.timeline => {
                    control.layout.segment_end(segment) <= control.confirmed.end
                }
                _ => Tli::of_history(name).is_some(),
            };
            let end = if wanted.is_some_and(is_settled) {
                control.confirmed.end
            } else {
                inspect::end(&place, &control)?
            };
            let state = DirState::decode(&place, &control.annex)?;
            catalog = Some(state.catalog(Cluster::of(&control), control.start..end));
            let saved = state.slots.into_iter();
            slots.extend(saved.map(|(name, slot)| SavedSlot { name, restart_lsn: slot.position }));
            in_spares = Some((control.timeline, inspect::in_spares(&place, &control)?));
        }
        takeover::extend(&place, &mut catalog)?;
        catalog.map_or_else(
            || fail("there is no received WAL here".into()),
            |catalog| Ok(Self { in_spares, slots, ..Self::new(&place, catalog) }),
        )
    }

    pub(crate) fn folder(&self, timeline: Tli) -> Folder {
        Folder {
            archive: self.archive.clone(),
            ..self.catalog.cluster.folder(&self.place, timeline)
        }
    }

    pub(crate) fn scanner(&self, timeline: Tli) -> Scanner {
        let in_spares = self
            .in_spares
            .as_ref()
            .filter(|(own, _)| *own == timeline)
            .map(|(_, names)| names.clone());
        Scanner::new(&self.folder(timeline), in_spares.unwrap_or_default())
    }

    /// That of a timeline which it has not begun is withheld, lest a recovery turn that way.
    pub(crate) fn history(&self, timeline: Tli) -> Result<Option<Vec<u8>>> {
        if timeline > self.catalog.highest_timeline() {
            return Ok(None);
        }
        let (folder, lineage) = (self.folder(timeline), &self.catalog.lineage);
        let Some(history) = folder.read_history(timeline)? else { return Ok(None) };
        // The file has no checksum, but the catalog repeats what matters in it.
        let is_sound = Lineage::parse(timeline, &history).is_ok_and(|read| {
            lineage.parent_of(timeline).is_none() || read == lineage.up_to(timeline)
        });
        if !is_sound {
            return Err(fewsync_disk::Error::damaged(
                &folder.path(&timeline.history_name()),
                0,
                "it is not the history that was received",
            )
            .into());
        }
        Ok(Some(history))
    }

    /// How a timeline came about. Without its history, it has no ancestors.
    pub(crate) fn lineage_of(&self, timeline: Tli) -> Result<Lineage> {
        if self.catalog.lineage.includes(timeline) {
            return Ok(self.catalog.lineage.up_to(timeline));
        }
        Lineage::parse(timeline, &self.history(timeline)?.unwrap_or_default())
    }

    /// A recovery looks for the newest timeline by counting up to the first number that has no
    /// history. So a number that some other server used, and this WAL skipped, gets an empty one.
    fn history_or_placeholder(&self, timeline: Tli) -> Result<Option<Vec<u8>>> {
        let catalog = &self.catalog;
        let is_skipped = (Tli(2)..catalog.highest_timeline()).contains(&timeline)
            && !catalog.lineage.includes(timeline)
            && catalog.end_of(timeline).is_none();
        let placeholder = || format!("# The stored WAL skips timeline {timeline}.\n").into_bytes();
        Ok(self.history(timeline)?.or_else(|| is_skipped.then(placeholder)))
    }

    /// Fails unless some source has each history that a recovery along `lineage` from `at` reads.
    pub(crate) fn check_histories(sources: &[Self], lineage: &Lineage, at: Lsn) -> Result<()> {
        let first = lineage.timeline_at(at).max(Tli(2));
        for timeline in lineage.timelines().filter(|timeline| *timeline >= first) {
            if !sources.iter().any(|files| matches!(files.history(timeline), Ok(Some(_)))) {
                sources[0].history(timeline)?;
                let path = sources[0].place.dir.join(timeline.history_name());
                return Err(fewsync_disk::Error::new(ErrorKind::NotFound, &path, "")
                    .missing_is_damage()
                    .into());
            }
        }
        Ok(())
    }

    /// Of several receivers, one may have missed the last change of timeline.
    pub(crate) fn newest(sources: &[Self]) -> &Self {
        let leads = |files: &&Self| {
            sources
                .iter()
                .all(|other| files.catalog.lineage.includes(other.catalog.lineage.timeline))
        };
        sources.iter().find(leads).unwrap_or(&sources[0])
    }

    /// Without the uploads of earlier ones, which hold no more and do not know what has been given up.
    pub(crate) fn distinct(sources: &[Self]) -> impl Iterator<Item = &Self> {
        let is_upload = |at: usize| {
            let catalog = &sources[at].catalog;
            sources[at].archive.is_some()
                && sources[..at].iter().any(|earlier| earlier.catalog.is_of_same_directory(catalog))
        };
        (0..sources.len()).filter(move |at| !is_upload(*at)).map(|at| &sources[at])
    }

    /// Forgets the WAL from `end` on.
    pub(crate) fn clip(&mut self, end: Lsn) {
        for Stretch { wal, .. } in &mut self.catalog.stretches {
            wal.end = wal.end.min(end).max(wal.start);
        }
    }

    /// The stretches that a directory should hold, and whose files are not there.
    pub(crate) fn missing(&self) -> Result<Vec<Stretch>> {
        let (layout, names) = (self.catalog.layout(), self.place.volume.list(&self.place.dir)?);
        let named = names.iter().filter_map(|name| FileName::parse(name)?.segment(layout));
        let mut present: BTreeSet<_> = named.collect();
        if let Some((timeline, names)) = &self.in_spares {
            present.extend(names.keys().map(|segment| (*timeline, *segment)));
        }
        let mut missing: Vec<Stretch> = Vec::new();
        for held in &self.catalog.stretches {
            let of_timeline = present.range((held.tli(), Lsn::ZERO)..=(held.tli(), Lsn::MAX));
            for run in layout.absent_runs(&held.wal, of_timeline.map(|(_, segment)| *segment)) {
                match missing.last_mut() {
                    Some(last) if (last.tli(), last.wal.end) == (held.tli(), run.start) => {
                        last.wal.end = run.end
                    }
                    _ => missing.push(Stretch::new(held.tli(), run)),
                }
            }
        }
        Ok(missing)
    }

    pub(crate) fn availability(&self, name: &str) -> Result<Availability> {
        let (catalog, layout) = (&self.catalog, self.catalog.layout());
        let nothing = Availability {
            cluster: catalog.cluster,
            size: 1,
            held: 0,
            known: 0,
            is_older: false,
            lack: String::new(),
        };
        if let Some(timeline) = Tli::of_history(name) {
            // PostgreSQL takes the first number without a history for the end of the timelines.
            let known = u64::from(timeline > Tli::FIRST && timeline <= catalog.highest_timeline());
            let is_older = catalog.stretches.iter().all(|held| timeline < held.tli());
            let lack = format!("the history of timeline {timeline} is missing");
            return Ok(Availability {
                held: self.history_or_placeholder(timeline)?.is_some().into(),
                known,
                is_older,
                lack,
                ..nothing
            });
        }
        let Some((timeline, segment)) = layout.parse_name(name) else { return Ok(nothing) };
        let (segment_status, size) =
            (catalog.segment_status(timeline, segment), layout.segment_bytes);
        let (held_end, is_older) =
            (segment_status.held.map_or(segment, |held| held.wal.end), segment < catalog.start());
        let lack = match catalog.gaps().into_iter().find(|gap| gap.contains(&held_end)) {
            _ if is_older => format!(
                "it was removed or never received: the WAL here begins at {}",
                catalog.start()
            ),
            Some(gap) => format!("there is a gap from {} to {}", gap.start, gap.end),
            None => format!("the WAL of timeline {timeline} from {held_end} on is missing"),
        };
        Ok(Availability {
            size,
            held: (held_end - segment).min(size),
            known: (segment_status.known_end - segment).min(size),
            is_older,
            lack,
            ..nothing
        })
    }

    /// Gives `sink` a file that was offered.
    pub(crate) fn send(&self, name: &str, sink: Sink<'_>) -> Result<()> {
        let gone = || Error::Refused(format!("{} is not here", crate::error::quoted(name)));
        if let Some(timeline) = Tli::of_history(name) {
            return sink(&self.history_or_placeholder(timeline)?.ok_or_else(gone)?);
        }
        let (timeline, segment) = self.catalog.layout().parse_name(name).ok_or_else(gone)?;
        let held = self.catalog.segment_status(timeline, segment).held.ok_or_else(gone)?;
        copy_segment(self.scanner(held.tli()), held.wal, segment, sink)
    }
}

/// What a restore from a directory on any disk would give for a segment.
pub fn read_segment(volume: &Volume, dir: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    let (files, mut bytes) = (WalFiles::of_directory(volume, dir, Some(name))?, Vec::new());
    match files.availability(name)? {
        Availability { held, known, lack, .. } if held < known => Err(Error::Refused(lack)),
        Availability { held: 0, .. } => Ok(None),
        _ => files
            .send(name, &mut |piece| {
                bytes.extend_from_slice(piece);
                Ok(())
            })
            .map(|()| Some(bytes)),
    }
}
