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
    let look = |control: &Control| {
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
    steadily(place, look, |extent| extent.end.is_ok() && extent.gaps.is_empty())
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
    let look = |control: &Control| {
        let Survey { mut scanner, end, .. } = Survey::of(&control.folder(place), control)?;
        let mut parser = scanner.folder.parser(Boundary::first(control.start));
        scanner.follow(&mut parser, end.end)?;
        Ok((control.start..end.end, parser.records()))
    };
    steadily(place, look, |_| true)
}

/// A writer's work can look like damage, so trouble counts only if a second look finds it too
/// while the store's start stays the same.
fn steadily<T>(
    place: &Place,
    look: impl Fn(&Control) -> Result<T>,
    is_sound: impl Fn(&T) -> bool,
) -> Result<T> {
    const MOST_LOOKS: usize = 10;
    let mut troubled_at = None;
    for _ in 0..MOST_LOOKS {
        let control = Control::read(place);
        let start = control.as_ref().ok().map(|control| control.start);
        let found = control.and_then(|control| look(&control));
        let may_be_a_race = found
            .as_ref()
            .map_or_else(|error| error.kind() == ErrorKind::Damaged, |found| !is_sound(found));
        if !may_be_a_race || troubled_at.replace(start) == Some(start) {
            return found;
        }
    }
    Err(Error::new(
        ErrorKind::Dropped,
        &place.dir,
        "old WAL is removed faster than it can be read; try again later",
    ))
}
