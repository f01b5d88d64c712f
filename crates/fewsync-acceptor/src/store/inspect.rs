//! Looks at a store without opening it, even while another process writes to it.

use std::collections::BTreeMap;
use std::ops::Range;

use fewsync_disk::{Error, ErrorKind, Result};

use super::control::Control;
use super::folder::Place;
use super::listing::Listing;
use super::recovery::Survey;
use crate::Lsn;
use crate::wal::Boundary;

pub(crate) struct Extent {
    pub(crate) control: Control,
    /// The end of the last whole record, or the damage that hides it.
    pub(crate) end: Result<Lsn>,
    pub(crate) segments: u64,
    pub(crate) gaps: Vec<Range<Lsn>>,
}

pub(crate) fn extent(place: &Place) -> Result<Extent> {
    let look = || {
        let control = &Control::read(place)?;
        let folder = control.folder(place);
        let end = end(place, control);
        let listing = Listing::read(&folder, control)?;
        let known = *end.as_ref().unwrap_or(&control.confirmed.end.max(listing.finished));
        let (mut gaps, mut covered) = (Vec::new(), control.start);
        for segment in
            listing.segments.keys().copied().take_while(|segment| *segment < known).chain([known])
        {
            gaps.extend((covered < segment).then_some(covered..segment));
            covered = folder.layout.segment_end(segment);
        }
        Ok(Extent { control: control.clone(), end, segments: listing.segments.len() as u64, gaps })
    };
    let is_troubled = |extent: &Extent| extent.end.is_err() || !extent.gaps.is_empty();
    steadily(place, look, |found| found.as_ref().map_or_else(is_damage, is_troubled))
}

/// The segments that a crash left under a spare's name.
pub(crate) fn in_spares(place: &Place, control: &Control) -> Result<BTreeMap<Lsn, String>> {
    Ok(Listing::read(&control.folder(place), control)?.in_spares())
}

/// The end of the last whole record.
pub(crate) fn end(place: &Place, control: &Control) -> Result<Lsn> {
    Survey::of(&control.folder(place), control).map(|survey| survey.end.end)
}

/// Checks every record, and gives their stretch and their number.
pub(crate) fn verify(place: &Place) -> Result<(Range<Lsn>, u64)> {
    let look = || {
        let control = &Control::read(place)?;
        let Survey { mut scanner, end, .. } = Survey::of(&control.folder(place), control)?;
        let mut parser = scanner.folder.parser(Boundary::first(control.start));
        scanner.follow(&mut parser, end.end)?;
        Ok((control.start..end.end, parser.records()))
    };
    steadily(place, look, |found| found.as_ref().is_err_and(is_damage))
}

fn is_damage(error: &Error) -> bool {
    error.kind() == ErrorKind::Damaged
}

/// A writer's work can look like damage, so trouble counts only if a second look finds it too
/// while the store's start stays the same.
pub(crate) fn steadily<T, E: From<Error>>(
    place: &Place,
    look: impl Fn() -> std::result::Result<T, E>,
    may_be_a_race: impl Fn(&std::result::Result<T, E>) -> bool,
) -> std::result::Result<T, E> {
    const MOST_LOOKS: usize = 10;
    let mut troubled_at = None;
    for _ in 0..MOST_LOOKS {
        let found = look();
        if !may_be_a_race(&found) {
            return found;
        }
        let start = Control::read(place).ok().map(|control| control.start);
        if troubled_at.replace(start) == Some(start) {
            return found;
        }
    }
    let message = "old WAL is removed faster than it can be read; try again later";
    Err(Error::new(ErrorKind::Dropped, &place.dir, message).into())
}
