//! Finds where the WAL ends, makes it durable that far, and erases what lies beyond.

use fewsync_disk::{Access, AlignedBuf, File, Result, SyncPolicy, SyncSite};

use super::IO_PAGE;
use super::control::{Control, ControlFile, Role};
use super::folder::Folder;
use super::listing::{Listing, is_finished};
use super::scan::Scanner;
use crate::Lsn;
use crate::wal::{Boundary, Flaw, Parser};

/// What the files hold. Finding that out writes nothing.
pub(super) struct Survey {
    pub(super) listing: Listing,
    pub(super) scanner: Scanner,
    pub(super) end: Boundary,
    /// Where appends go on. A receiver keeps full segments that end inside a record.
    resume: Parser,
    /// The bytes before this are known to be durable.
    settled: Lsn,
    /// Where the padding of each switch beyond that begins.
    switches: Vec<Lsn>,
}

impl Survey {
    pub(super) fn of(folder: &Folder, control: &Control) -> Result<Self> {
        let listing = Listing::read(folder, control)?;
        let (mut unusual, end) = (listing.in_spares(), control.confirmed);
        if control.is_cutting {
            // The last segment may have been cut short while it still has its final name.
            let tail = listing.segments.get_key_value(&folder.layout.segment_of(end.end));
            unusual.extend(tail.map(|(segment, name)| (*segment, name.clone())));
        }
        let scanner = Scanner::new(folder, unusual);
        let mut survey = Self {
            listing,
            scanner,
            end,
            resume: folder.parser(end),
            settled: end.end,
            switches: Vec::new(),
        };
        if !control.is_cutting {
            survey.find_end(control)?;
        }
        Ok(survey)
    }

    fn find_end(&mut self, control: &Control) -> Result<()> {
        let confirmed = control.confirmed;
        self.settled = self.settled.max(self.listing.finished);
        // Reading the last confirmed record again shows whether its file is still the same.
        let floor =
            confirmed.last.filter(|last| *last >= control.start).map_or(confirmed, Boundary::first);
        let mut parser = self.scanner.parser_at(floor, self.settled)?;
        let last_listed = self.listing.segments.keys().next_back();
        let limit = last_listed.map_or(Lsn::ZERO, |segment| control.layout.segment_end(*segment));
        let (at_settled, is_unchecked) =
            (parser, control.is_tentative && parser.whole().last.is_none());
        while parser.at() < limit && !is_unchecked {
            let flaw = self.scanner.step(&mut parser, limit)?;
            self.switches.extend(parser.last_switch().filter(|at| *at >= self.settled));
            self.switches.dedup();
            if flaw.is_some() {
                break;
            }
        }
        self.end = Some(parser.whole()).filter(|whole| whole.last.is_some()).unwrap_or(floor);
        if self.end.end < confirmed.end {
            let cause =
                format!("the records end, though they were durable up to {}", confirmed.end);
            return Err(self.scanner.folder.damage(&Flaw { at: self.end.end, cause }));
        }
        let keeps_more = control.role == Role::Receiver && self.end.end < self.settled;
        self.resume = if keeps_more { at_settled } else { self.scanner.folder.parser(self.end) };
        Ok(())
    }

    /// Writes what is not known to be durable again, since after a failed sync the page cache may
    /// be its only copy. Then it gives each full segment its final name.
    fn secure(&mut self) -> Result<()> {
        let (folder, end) = (self.scanner.folder.clone(), self.resume.at());
        for (&segment, name) in self.listing.segments.range_mut(..end) {
            let segment_end = folder.layout.segment_end(segment);
            let switch =
                self.switches.iter().copied().find(|at| (segment + 1..segment_end).contains(at));
            let (from, to) = (segment.max(self.settled), switch.unwrap_or(segment_end).min(end));
            if from < segment_end.min(end) {
                let file = folder.open(name, Access::Write)?;
                let (mut at, to_page) = (from.round_down(IO_PAGE), to.round_up(IO_PAGE));
                while at < to_page {
                    let bytes = self.scanner.read_known(at, to_page)?;
                    file.write(bytes, at - segment)?;
                    at = at + bytes.len() as u64;
                }
                if switch.is_some() {
                    erase_from(&folder, &file, to)?;
                }
                sync_fully(&folder, &file, SyncSite("wal.recover"))?;
            }
            if segment_end <= end && !is_finished(name) {
                folder.rename(name, &folder.final_name(segment))?;
                *name = folder.final_name(segment);
            }
        }
        Ok(())
    }
}

/// Recovers a store, and gives a parser at its end and the bytes of its last page.
pub(super) fn recover(folder: &Folder, control: &mut ControlFile) -> Result<(Parser, Vec<u8>)> {
    let mut survey = Survey::of(folder, &control.current)?;
    survey.secure()?;
    let next = Control { confirmed: survey.end, ..control.current.clone() };
    Ok((survey.resume, end_at(folder, control, &survey.listing, survey.resume.at(), next)?))
}

/// Makes the WAL's bytes end at `end`, saves `next`, and gives the bytes of the last page.
pub(super) fn end_at(
    folder: &Folder,
    control: &mut ControlFile,
    listing: &Listing,
    end: Lsn,
    next: Control,
) -> Result<Vec<u8>> {
    let now = &control.current;
    // Erasing what was once known to be durable would look like damage, if a crash interrupted it.
    if end < listing.finished.max(now.confirmed.end) || next.start != now.start {
        control.save(Control { is_cutting: true, ..next.clone() }, SyncSite("wal.cut"))?;
    }
    let (tail, is_empty) = (folder.layout.segment_of(end), end == next.start);
    let beyond = listing.segments.iter().filter(|(segment, _)| **segment >= end || is_empty);
    listing
        .strays
        .iter()
        .chain(beyond.map(|(_, name)| name))
        .try_for_each(|name| folder.remove(name))?;

    let mut last_page = Vec::new();
    if end > tail {
        let partial = folder.partial_name(tail);
        let file = if is_empty {
            create_first(folder, &next)?
        } else {
            if let Some(name) = listing.segments.get(&tail).filter(|name| **name != partial) {
                folder.rename(name, &partial)?;
            }
            folder.open(&partial, Access::Write).map_err(fewsync_disk::Error::missing_is_damage)?
        };
        last_page = erase_from(folder, &file, end)?;
        sync_fully(folder, &file, SyncSite("wal.erase"))?;
    }
    folder.sync_names(SyncSite("wal.erase.names"))?;
    control.save(Control { is_cutting: false, ..next }, SyncSite("wal.state"))?;
    Ok(last_page)
}

/// A sparse file, so that an idle store takes little space.
fn create_first(folder: &Folder, control: &Control) -> Result<File> {
    let file = folder.open(&folder.partial_name(control.start), Access::CreateNew)?;
    file.truncate(folder.layout.segment_bytes)?;
    let mut page = AlignedBuf::zeroed(IO_PAGE as usize);
    for (at, header) in folder.layout.made_up_headers(control.start, control.system_id) {
        let offset = folder.offset(at.round_down(IO_PAGE));
        file.read(&mut page, offset)?;
        page[at.offset_in(IO_PAGE) as usize..][..header.len()].copy_from_slice(&header);
        file.write(&page, offset)?;
    }
    Ok(file)
}

/// Leaves only zeros from `at` on, and gives the bytes before it in its page.
fn erase_from(folder: &Folder, file: &File, at: Lsn) -> Result<Vec<u8>> {
    let (offset, kept) = (folder.offset(at.round_down(IO_PAGE)), at.offset_in(IO_PAGE) as usize);
    let mut page = AlignedBuf::zeroed(IO_PAGE as usize);
    if kept > 0 {
        file.read(&mut page, offset)?;
        page[kept..].fill(0);
        file.write(&page, offset)?;
    }
    let beyond = (offset + kept as u64).next_multiple_of(IO_PAGE);
    if !file.punch_from(beyond)? {
        file.truncate(beyond)?;
    }
    file.truncate(folder.layout.segment_bytes)?;
    Ok(page[..kept].to_vec())
}

/// The size ends as it began, so `fdatasync` might see no reason to record what was cut off.
fn sync_fully(folder: &Folder, file: &File, site: SyncSite) -> Result<()> {
    match folder.place.policy.sync {
        SyncPolicy::Never => Ok(()),
        _ => file.sync_all(site),
    }
}
