//! What a disk might hold, had the power gone at some point of a record.

use std::ops::Range;

use fastrand::Rng;

use crate::device::Event;
use crate::guest::{BEGUN, ENDED};
use crate::image::Image;

/// Where the cuts of a run begin.
#[derive(Clone, Copy)]
pub enum FirstCut {
    AtMount,
    /// For a workload whose set-up cannot be checked.
    AtFirstAck,
}

/// What a cut leaves whole.
pub struct Tearing {
    /// In bytes.
    pub unit: u64,
    pub superblock: Range<u64>,
}

/// Walks a record from its beginning.
pub struct Replay<'a> {
    record: &'a [Event],
    done: usize,
    /// What the last flush made durable, and where the writes since then begin.
    flushed: Image,
    cached_from: usize,
    /// The lines that have been printed.
    pub acks: String,
}

fn is_ack(event: &Event) -> bool {
    matches!(event, Event::Line(line) if !line.is_empty() && !line.starts_with('\0'))
}

/// Some numbers of events after which to cut, ascending. They lie between `first` and the
/// command's end, since unmounting flushes everything. `None` if nothing was acknowledged.
pub fn choose(
    record: &[Event],
    first: FirstCut,
    count: usize,
    rng: &mut Rng,
) -> Option<Vec<usize>> {
    let place_of =
        |mark| record.iter().position(|e| matches!(e, Event::Line(line) if line == mark));
    let first = match first {
        FirstCut::AtMount => place_of(BEGUN),
        FirstCut::AtFirstAck => record.iter().position(is_ack),
    };
    let running = first?..place_of(ENDED)?;
    let places =
        |is_it: &dyn Fn(usize) -> bool| Vec::from_iter(running.clone().filter(|at| is_it(*at)));
    // Just after a promise it has had least time to come true, and before a flush most is at risk.
    let promises = places(&|at| is_ack(&record[at]));
    let risks = places(&|at| matches!(record[at + 1], Event::Flush));
    promises.first()?;
    let one = |number: usize| {
        let aimed = [&promises[..], &risks, &[]][number % 3];
        1 + rng.choice(aimed).copied().unwrap_or_else(|| rng.usize(running.clone()))
    };
    let mut chosen: Vec<_> = (0..count).map(one).collect();
    chosen.sort_unstable();
    Some(chosen)
}

impl<'a> Replay<'a> {
    pub fn new(record: &'a [Event], before: Image, acks: String) -> Self {
        Self { record, done: 0, flushed: before, cached_from: 0, acks }
    }

    pub fn advance_to(&mut self, place: usize) {
        for (at, event) in self.record.iter().enumerate().take(place).skip(self.done) {
            match event {
                Event::Flush => {
                    for (range, bytes) in writes(&self.record[self.cached_from..at]) {
                        self.flushed.write(range, bytes);
                    }
                    self.cached_from = at;
                }
                Event::Line(line) if is_ack(event) => self.acks += &format!("{line}\n"),
                _ => {}
            }
        }
        self.done = place;
    }

    /// The image if every write so far had arrived.
    pub fn whole(&self) -> Image {
        let mut image = self.flushed.clone();
        self.cached().for_each(|(range, bytes)| image.write(range, bytes));
        image
    }

    /// The image with a random share of the unflushed writes, or of their pages or sectors.
    pub fn cut(&self, Tearing { unit, superblock }: &Tearing, rng: &mut Rng) -> Image {
        let (percent, granule) =
            ([0, 0, 30, 60, 90, 100][rng.usize(..6)], [*unit, 4096, 0][rng.usize(..3)]);
        let mut image = self.flushed.clone();
        for (range, bytes) in self.cached() {
            let is_whole = granule == 0
                || bytes.is_none()
                || (range.start < superblock.end && superblock.start < range.end);
            let step = if is_whole { range.end - range.start } else { granule }.max(1);
            for start in range.clone().step_by(step as usize).filter(|_| rng.u8(..100) < percent) {
                let end = range.end.min(start + step);
                let part = (start - range.start) as usize..(end - range.start) as usize;
                image.write(start..end, bytes.map(|bytes| &bytes[part]));
            }
        }
        image
    }

    fn cached(&self) -> impl Iterator<Item = (Range<u64>, Option<&'a [u8]>)> + use<'a> {
        writes(&self.record[self.cached_from..self.done])
    }
}

fn writes(events: &[Event]) -> impl Iterator<Item = (Range<u64>, Option<&[u8]>)> {
    events.iter().filter_map(|event| match event {
        Event::Write(range, bytes) => Some((range.clone(), bytes.as_deref())),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_cut_keeps_what_was_flushed_and_any_sectors_of_the_rest_but_never_tears_the_superblock() {
        let write = |at: u64, fill| Event::Write(at..at + 1024, Some(vec![fill; 1024]));
        let record = [
            write(4096, 1),
            Event::Flush,
            write(4096, 2),
            write(0, 3),
            Event::Line("ack".into()),
            write(4096, 9),
        ];
        let mut replay = Replay::new(&record, Image::new(8192), String::new());
        replay.advance_to(5);
        let mut rng = Rng::with_seed(1);
        let sectors = |image: Image| [0, 512, 4096, 4608].map(|at| image.read(at..at + 1)[0]);
        let tearing = &Tearing { unit: 512, superblock: 0..4096 };
        let seen: BTreeSet<_> = (0..2000).map(|_| sectors(replay.cut(tearing, &mut rng))).collect();
        let possible =
            [0, 3].map(|own| [[1, 1], [1, 2], [2, 1], [2, 2]].map(|[a, b]| [own, own, a, b]));
        assert!(seen.iter().eq(possible.as_flattened()));
        assert_eq!(replay.acks, "ack\n");
    }
}
