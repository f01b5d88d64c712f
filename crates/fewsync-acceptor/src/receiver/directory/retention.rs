//! Compresses finished segments, and removes old ones.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Catalog, SharedDir, Uploader};
use crate::receiver::backup::BackupStore;
use crate::store::copy::copy_segment;
use crate::store::{FileName, Packing};
use crate::wal::{Layout, Tli};
use crate::{Compression, Error, Lsn, Result};

/// What to keep. WAL goes only if there is a rule, and no rule keeps it.
#[derive(Clone, Debug, Default)]
pub struct Retention {
    /// This much of the newest WAL.
    pub bytes: Option<u64>,
    /// The segments that were written within this time.
    pub age: Option<Duration>,
    /// The WAL from here on.
    pub from: Option<Lsn>,
    /// The WAL from the position that this file names.
    pub from_file: Option<PathBuf>,
    /// The WAL that the base backups need. It is always kept, and this only makes that a rule.
    pub for_backups: bool,
}

/// The first word of a file that is a position or a segment's name, so a `backup_label` serves.
fn position_in(path: &Path, layout: Layout) -> Result<Lsn> {
    let failed = |cause: &dyn std::fmt::Display| {
        Error::Settings(format!("{}: {cause}; all WAL is kept", path.display()))
    };
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(4096).read_to_end(&mut bytes))
        .map_err(|cause| failed(&cause))?;
    let position =
        |word: &str| word.parse().ok().or_else(|| Some(layout.parse_name(word.get(..24)?)?.1));
    let text = String::from_utf8_lossy(&bytes);
    text.trim_start_matches('\u{feff}')
        .split_whitespace()
        .find_map(position)
        .ok_or_else(|| failed(&"it names no WAL position"))
}

impl SharedDir {
    /// Each segment's files.
    fn segment_files(&self, layout: Layout) -> Result<BTreeMap<(Lsn, Tli), Vec<String>>> {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for name in self.place.volume.list(&self.place.dir)? {
            if let Some((timeline, segment)) =
                FileName::parse(&name).and_then(|form| form.segment(layout))
            {
                files.entry((segment, timeline)).or_default().push(name);
            }
        }
        Ok(files)
    }

    /// Removes what `retention` and every slot let go. Gives the new start.
    pub fn remove_old(&self, retention: &Retention) -> Result<Option<Lsn>> {
        self.remove_uploaded(retention, None)
    }

    /// Likewise, as far as `uploader` has come.
    pub(crate) fn remove_uploaded(
        &self,
        retention: &Retention,
        uploader: Option<&Uploader>,
    ) -> Result<Option<Lsn>> {
        let (_tidying, saving) = (self.tidying(), self.saving());
        let Some(catalog) = self.catalog() else { return Ok(None) };
        let (layout, own) =
            (catalog.layout(), catalog.stretches.last().map_or(Lsn::ZERO, |own| own.wal.end));
        let by_file =
            retention.from_file.as_ref().map(|path| position_in(path, layout)).transpose()?;
        let by_rules = [
            retention.bytes.map(|bytes| own.back(bytes)),
            retention.age.map(|_| own),
            retention.from,
            by_file,
            retention.for_backups.then_some(own),
        ];
        let Some(by_rules) = by_rules.into_iter().flatten().min() else { return Ok(None) };
        let by_slots =
            self.with_state(|state| state.slots.values().filter_map(|slot| slot.position).min())?;
        let by_upload = uploader
            .and_then(|uploader| uploader.outstanding(&catalog).map(|piece| piece.wal.start).min());
        let mut start = layout.segment_of(
            [by_slots, by_upload, Some(own)].into_iter().flatten().fold(by_rules, Lsn::min),
        );
        if start > catalog.start()
            && let Some(age) = retention.age
        {
            start = start.min(self.first_younger_than(age, &catalog)?);
        }
        if start > catalog.start() {
            match BackupStore::of_directory(&self.place).oldest_needed()? {
                Some(needed) => start = start.min(layout.segment_of(needed)),
                // The first backup may be yet to come, or somebody else's may need the WAL.
                None if retention.for_backups => return Ok(None),
                None => {}
            }
        }
        if start <= catalog.start() {
            return Ok(None);
        }
        self.save_from(&saving, start)?;
        // This also takes those whose removal a crash undid.
        for name in
            self.segment_files(layout)?.range(..(start, Tli(0))).flat_map(|(_, names)| names)
        {
            self.place.volume.remove(&self.place.dir.join(name))?;
        }
        Ok(Some(start))
    }

    fn first_younger_than(&self, age: Duration, catalog: &Catalog) -> Result<Lsn> {
        for ((segment, _), names) in
            self.segment_files(catalog.layout())?.range((catalog.start(), Tli(0))..)
        {
            let written = self.place.volume.modified(&self.place.dir.join(&names[0]))?;
            if written.and_then(|time| time.elapsed().ok()).is_none_or(|elapsed| elapsed < age) {
                return Ok(*segment);
            }
        }
        Ok(catalog.end())
    }

    /// Compresses finished segments for as long as `goes_on`. One that fails holds up no other.
    pub fn compress(&self, compression: Compression, goes_on: impl Fn() -> bool) -> Result<()> {
        let Some(catalog) = self.catalog().filter(|_| compression.packing.is_some()) else {
            return Ok(());
        };
        let (layout, mut outcome) = (catalog.layout(), Ok(()));
        for ((segment, timeline), names) in
            self.segment_files(layout)?.into_iter().take_while(|_| goes_on())
        {
            let is_held = catalog
                .of_timeline(timeline)
                .any(|own| own.wal.start <= segment && layout.segment_end(segment) <= own.wal.end);
            if is_held && names.contains(&layout.name(timeline, segment)) {
                outcome = outcome.and(self.compress_one(compression, timeline, segment));
            }
        }
        outcome
    }

    fn compress_one(&self, compression: Compression, timeline: Tli, segment: Lsn) -> Result<()> {
        // A recovery would take the draft, or one of the two names, for a leftover.
        let tidying = self.tidying();
        let (files, Some(mut packer)) = (self.files()?, compression.packer()) else {
            return Ok(());
        };
        let Some(held) = files.catalog.of_timeline(timeline).find(|own| own.wal.contains(&segment))
        else {
            return Ok(());
        };
        let name = files.catalog.layout().name(timeline, segment);
        let packed = name.clone() + compression.packing.map_or("", Packing::suffix);
        self.place.put_file(&packed, |write| {
            copy_segment(files.scanner(timeline), held.wal.clone(), segment, &mut |bytes| {
                Ok(write(&packer.push(bytes))?)
            })?;
            Ok::<_, Error>(write(&packer.finish())?)
        })?;
        self.place.volume.remove(&self.place.dir.join(name))?;
        // A backlog comes straight back for this lock, and would keep a recovery out.
        self.tidying.unlock_fair(tidying);
        Ok(())
    }

    /// Whether the store has failed, or is being replaced.
    pub(crate) fn is_out_of_order(&self) -> bool {
        self.wal().is_some_and(|wal| wal.check().is_err())
    }

    /// Gives up the spares, if nothing has been written for a while.
    pub(crate) fn rest_if_idle(&self) -> Result<()> {
        Ok(self.wal().filter(|wal| wal.is_idle()).map_or(Ok(()), |wal| wal.rest())?)
    }
}
