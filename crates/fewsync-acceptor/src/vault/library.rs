//! Gives out the files of a directory or an archive, whether or not a receiver is running.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fewsync_disk::{ErrorKind, Volume};

use super::catalog::{Catalog, Cluster, Stretch};
use super::ledger::Ledger;
use super::{foreign, read_control};
use crate::Archive;
use crate::net::Row;
use crate::store::copy::{Sink, copy_segment};
use crate::store::{FileName, Folder, Place, Scanner, inspect};
use crate::wal::{Boundary, Layout, Lineage, Tli};
use crate::{Error, Lsn, Result, Verified};

pub(crate) struct Library {
    place: Place,
    archive: Option<Arc<dyn Archive>>,
    pub(crate) catalog: Catalog,
    /// Of one timeline, the segments that a crash left under a spare's name.
    in_spares: Option<(Tli, BTreeMap<Lsn, String>)>,
}

/// What one source has of one file.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub(crate) cluster: Cluster,
    /// The size of the whole file, how much of that is held, and how much is known to exist. A history counts as 1.
    pub(crate) size: u64,
    pub(crate) held: u64,
    pub(crate) known: u64,
    /// Whether what it lacks comes before all that it has.
    pub(crate) is_older: bool,
    /// What it lacks, in words.
    pub(crate) lack: String,
}

impl Offer {
    pub(crate) const COLUMNS: [&str; 9] = [
        "systemid",
        "magic",
        "page_size",
        "segment_size",
        "size",
        "held",
        "known",
        "is_older",
        "lack",
    ];

    pub(crate) fn to_row(&self) -> [String; 9] {
        let Cluster { system_id, layout } = self.cluster;
        let fields: [&dyn ToString; 9] = [
            &system_id,
            &layout.magic,
            &layout.page_bytes,
            &layout.segment_bytes,
            &self.size,
            &self.held,
            &self.known,
            &self.is_older,
            &self.lack,
        ];
        fields.map(ToString::to_string)
    }

    pub(crate) fn of_row(row: &Row) -> Result<Self> {
        let cluster = Cluster {
            system_id: row.get(0)?,
            layout: Layout::new(row.get(1)?, row.get(2)?, row.get(3)?)?,
        };
        Ok(Self {
            cluster,
            size: row.get(4)?,
            held: row.get(5)?,
            known: row.get(6)?,
            is_older: row.get(7)?,
            lack: row.get(8)?,
        })
    }
}

impl Library {
    pub(super) fn new(place: &Place, catalog: Catalog) -> Self {
        Self { place: place.clone(), archive: None, catalog, in_spares: None }
    }

    pub(super) fn of_archive(archive: &Arc<dyn Archive>, catalog: Catalog) -> Self {
        let place = Place::new(&Volume::default(), Path::new(&archive.to_string()));
        Self { archive: Some(Arc::clone(archive)), ..Self::new(&place, catalog) }
    }

    /// Reads a directory, and writes nothing. If only one file is `wanted`, it looks no further than that takes.
    pub(crate) fn of_directory(volume: &Volume, dir: &Path, wanted: Option<&str>) -> Result<Self> {
        let (place, mut catalog, mut in_spares) = (Place::new(volume, dir), None, None);
        let fail = |message: String| {
            Err(fewsync_disk::Error::new(ErrorKind::NotFound, dir, message).into())
        };
        if let Some(name) =
            volume.list(dir)?.into_iter().find(|name| foreign::is_packed_partial(name))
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
            catalog = Some(
                Ledger::decode(&place, &control.annex)?
                    .catalog(Cluster::of(&control), control.start..end),
            );
            in_spares = Some((control.timeline, inspect::in_spares(&place, &control)?));
        }
        foreign::extend(&place, &mut catalog)?;
        catalog.map_or_else(
            || fail("there is no received WAL here".into()),
            |catalog| Ok(Self { in_spares, ..Self::new(&place, catalog) }),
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

    pub(crate) fn offer(&self, name: &str) -> Result<Offer> {
        let (catalog, layout) = (&self.catalog, self.catalog.layout());
        let nothing = Offer {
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
            return Ok(Offer {
                held: self.history(timeline)?.is_some().into(),
                known,
                is_older,
                lack,
                ..nothing
            });
        }
        let Some((timeline, segment)) = layout.parse_name(name) else { return Ok(nothing) };
        let (standing, size) = (catalog.standing(timeline, segment), layout.segment_bytes);
        let (held_end, is_older) =
            (standing.held.map_or(segment, |held| held.wal.end), segment < catalog.start());
        let lack = match catalog.gaps().into_iter().find(|gap| gap.contains(&held_end)) {
            _ if is_older => format!(
                "it was removed or never received: the WAL here begins at {}",
                catalog.start()
            ),
            Some(gap) => format!("there is a gap from {} to {}", gap.start, gap.end),
            None => format!("the WAL of timeline {timeline} from {held_end} on is missing"),
        };
        Ok(Offer {
            size,
            held: (held_end - segment).min(size),
            known: (standing.known_end - segment).min(size),
            is_older,
            lack,
            ..nothing
        })
    }

    /// Gives `sink` a file that was offered.
    pub(crate) fn send(&self, name: &str, sink: Sink<'_>) -> Result<()> {
        let gone = || Error::Refused(format!("{} is not here", crate::error::quoted(name)));
        if let Some(timeline) = Tli::of_history(name) {
            return sink(&self.history(timeline)?.ok_or_else(gone)?);
        }
        let (timeline, segment) = self.catalog.layout().parse_name(name).ok_or_else(gone)?;
        let held = self.catalog.standing(timeline, segment).held.ok_or_else(gone)?;
        copy_segment(self.scanner(held.tli()), held.wal, segment, sink)
    }
}

/// What a receiver's directory holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holdings {
    /// The cluster's id.
    pub system_id: u64,
    /// The size of a segment.
    pub segment_bytes: u64,
    /// The current timeline.
    pub timeline: u32,
    /// Its ancestors, each with the position at which it was left. WAL beyond that was abandoned.
    pub ancestors: Vec<(u32, Lsn)>,
    /// Where the oldest WAL begins.
    pub start_lsn: Lsn,
    /// The end of the last whole record of the current timeline.
    pub flush_lsn: Lsn,
    /// In the order in which they were received.
    pub stretches: Vec<Stretch>,
    /// The WAL that was never received, or whose files are missing.
    pub gaps: Vec<Range<Lsn>>,
}

/// Looks at a directory that a receiver or `pg_receivewal` wrote, even while it runs. It reads only the newest WAL.
pub fn holdings(dir: impl AsRef<Path>) -> Result<Holdings> {
    let (volume, dir) = (&Volume::default(), dir.as_ref());
    let Library { catalog, in_spares, .. } = Library::of_directory(volume, dir, None)?;
    let (layout, mut gaps, names) = (catalog.layout(), catalog.gaps(), volume.list(dir)?);
    let named = names.iter().filter_map(|name| FileName::parse(name)?.segment(layout));
    let unnamed = in_spares
        .iter()
        .flat_map(|(timeline, names)| names.keys().map(|segment| (*timeline, *segment)));
    let present: std::collections::BTreeSet<_> = named.chain(unnamed).collect();
    for stretch in &catalog.stretches {
        let is_missing = |segment: &Lsn| !present.contains(&(stretch.tli(), *segment));
        for segment in layout.segments(stretch.wal.start, stretch.wal.end).filter(is_missing) {
            match gaps.last_mut() {
                Some(last) if last.end == segment => last.end = layout.segment_end(segment),
                _ => gaps.push(segment..layout.segment_end(segment)),
            }
        }
    }
    Ok(Holdings {
        system_id: catalog.cluster.system_id,
        segment_bytes: layout.segment_bytes,
        timeline: catalog.lineage.timeline.0,
        ancestors: catalog
            .lineage
            .ancestors
            .iter()
            .map(|(ancestor, fork)| (ancestor.0, *fork))
            .collect(),
        start_lsn: catalog.start(),
        flush_lsn: catalog.end(),
        stretches: catalog.stretches,
        gaps,
    })
}

/// Checks every record and history in such a directory. Damage and gaps are errors.
pub fn verify_holdings(dir: impl AsRef<Path>) -> Result<Verified> {
    let (library, mut records) =
        (Library::of_directory(&Volume::default(), dir.as_ref(), None)?, 0);
    let catalog = &library.catalog;
    for stretch in &catalog.stretches {
        let mut scanner = library.scanner(stretch.tli());
        let mut parser = scanner.folder.parser(Boundary::first(stretch.wal.start));
        scanner.follow(&mut parser, stretch.wal.end)?;
        records += parser.records();
        if stretch.tli() > Tli::FIRST && library.history(stretch.tli())?.is_none() {
            let path = scanner.folder.path(&stretch.tli().history_name());
            return Err(fewsync_disk::Error::new(ErrorKind::NotFound, &path, "")
                .missing_is_damage()
                .into());
        }
    }
    match catalog.gaps().first() {
        Some(gap) => Err(Error::Refused(format!(
            "{}: there is a gap from {} to {}",
            dir.as_ref().display(),
            gap.start,
            gap.end
        ))),
        None => Ok(Verified { wal: catalog.start()..catalog.end(), records }),
    }
}

/// What a restore from a directory on any disk would give for a segment.
pub fn read_segment(volume: &Volume, dir: &Path, name: &str) -> Result<Option<Vec<u8>>> {
    let (library, mut bytes) = (Library::of_directory(volume, dir, Some(name))?, Vec::new());
    match library.offer(name)? {
        Offer { held, known, lack, .. } if held < known => Err(Error::Refused(lack)),
        Offer { held: 0, .. } => Ok(None),
        _ => library
            .send(name, &mut |piece| {
                bytes.extend_from_slice(piece);
                Ok(())
            })
            .map(|()| Some(bytes)),
    }
}
