//! A receiver's directory through timelines, compression, removals, failed calls and power cuts.

use fewsync_acceptor::{Compression, Error};
use fewsync_disk::{ErrorKind, Fault};

use crate::*;

const DIR: &str = "/received/wal";

/// In the middle of a record, as a receiver's first segment usually is.
const START: Lsn = Lsn::new(6 * SEGMENT);

type Checked<T = ()> = std::result::Result<T, String>;

struct Model {
    disk: SimDisk,
    rng: fastrand::Rng,
    compression: Compression,
    retention: Retention,
    /// Every timeline forks from the one before it, and shares this WAL.
    wal: Wal,
    forks: Vec<Lsn>,
    /// The last report, and the last whole record in any.
    reported: (usize, Lsn),
    acknowledged: (usize, Lsn),
    removed_before: Lsn,
    cuts: u64,
}

fn segment_of(at: Lsn) -> Lsn {
    Lsn::new(at.get() / SEGMENT * SEGMENT)
}

fn name(timeline: usize, segment: Lsn) -> String {
    format!("{timeline:08X}00000000{:08X}", segment.get() / SEGMENT)
}

impl Model {
    fn history(&self, timeline: usize) -> String {
        self.forks[..timeline - 1]
            .iter()
            .zip(1..)
            .map(|(fork, parent)| format!("{parent}\t{fork}\tno reason\n"))
            .collect()
    }

    fn begin(&self, wal_dir: &mut WalDir, timeline: usize, start: Lsn) -> Result<()> {
        let (tli, history) = (Tli(timeline as u32), self.history(timeline));
        if timeline > 1 {
            wal_dir.put_history(tli, history.as_bytes())?;
        }
        wal_dir.begin(
            Cluster { system_id: 7, layout: layout() },
            Lineage::parse(tli, history.as_bytes())?,
            start,
        )
    }

    fn step(&mut self, wal_dir: &mut WalDir) -> Result<()> {
        let Some(received) = wal_dir.received() else { return self.begin(wal_dir, 1, START) };
        let timeline = wal_dir.timeline().unwrap().0 as usize;
        if let Some(fork) = self.forks.get(timeline - 1).filter(|fork| received >= **fork) {
            return self.begin(wal_dir, timeline + 1, segment_of(*fork));
        }
        if received == self.wal.end() {
            (0..self.rng.usize(1..8)).for_each(|_| _ = self.wal.add_random(&mut self.rng));
        }
        let end = self.forks.get(timeline - 1).copied().unwrap_or(self.wal.end());
        let to =
            if self.rng.u8(..3) == 0 { received + self.rng.u64(..=end - received) } else { end };
        self.wal
            .between(received, to)
            .chunks(MAX_APPEND_BYTES)
            .try_for_each(|piece| wal_dir.append(piece))?;
        let reported = match self.rng.u8(..16) {
            0 => return wal_dir.shared().save(),
            1 | 2 => return wal_dir.shared().compress(self.compression, || true),
            3 | 4 => {
                // A switch is whole before its padding has come.
                let next = *self.wal.ends.range(to..).next().unwrap().0;
                let is_padding = self.wal.between(to, next).iter().all(|byte| *byte == 0);
                let to = if is_padding { next } else { to };
                self.removed_before =
                    self.removed_before.max(self.retention.bytes.map_or(START, |_| segment_of(to)));
                return wal_dir.shared().remove_old(&self.retention).map(drop);
            }
            5 if timeline > self.forks.len() && self.forks.len() < 3 => {
                self.forks.push(self.wal.end());
                return Ok(());
            }
            6 | 7 => wal_dir.acknowledgeable()?,
            8..11 => wal_dir.flush_unfinished()?,
            _ => wal_dir.flush()?,
        };
        self.cut_everywhere();
        self.reported = self.reported.max((timeline, reported));
        let whole = *self.wal.ends.range(..=reported).next_back().unwrap().0;
        if self.wal.ends[&whole] >= Some(START) && whole > self.acknowledged.1 {
            self.acknowledged = (timeline, whole);
        }
        Ok(())
    }

    /// What a restore gives is the primary's WAL and then zeros, and has all that was acknowledged.
    fn check_restore(&self, disk: &SimDisk) -> Checked {
        let ((timeline, acknowledged), volume) = (self.acknowledged, Volume::new(disk.clone()));
        let mut segment = self.removed_before;
        while segment < acknowledged {
            let own = 1 + self.forks[..timeline - 1]
                .iter()
                .filter(|fork| segment_of(**fork) <= segment)
                .count();
            let read = read_segment(&volume, Path::new(DIR), &name(own, segment))
                .map_err(|error| error.to_string())?;
            let (read, expected) = (
                read.unwrap_or_default(),
                self.wal.between(segment, self.wal.end().min(segment + SEGMENT)),
            );
            let same = read.iter().zip(expected).take_while(|(a, b)| a == b).count();
            ensure!(
                same as u64 >= (acknowledged - segment).min(SEGMENT),
                "{segment} is lost from byte {same}"
            );
            ensure!(
                read.len() as u64 == SEGMENT && read[same..].iter().all(|byte| *byte == 0),
                "{segment} has stale bytes"
            );
            segment = segment + SEGMENT;
        }
        Ok(())
    }

    /// Cuts the power at each call since the last time. It comes before each new promise.
    fn cut_everywhere(&mut self) {
        let cuts = self.disk.cut_at_each_moment(|disk| {
            self.check_restore(disk)?;
            let wal_dir = WalDir::lock(&Volume::new(disk.clone()), Path::new(DIR), false);
            wal_dir.and_then(|mut wal_dir| wal_dir.recover()).map_err(|error| error.to_string())?;
            self.check_restore(disk)
        });
        self.cuts += cuts.unwrap();
    }

    /// A planned fault ends the stream, and the directory is recovered. Any other error is a finding.
    fn live(&mut self) -> Checked {
        let mut wal_dir =
            WalDir::lock(&Volume::new(self.disk.clone()), Path::new(DIR), false).unwrap();
        for _ in 0..self.rng.usize(1..4) {
            let (soon, faults) = (
                self.rng.u64(1..=4).pow(2) * 16,
                [Fault::Halt, Fault::Halt, Fault::Io, Fault::Full],
            );
            self.disk.fail_after(self.rng.u64(..soon), faults[self.rng.usize(..faults.len())]);
            let recovered = wal_dir.recover();
            let resumed = (
                wal_dir.timeline().map_or(0, |timeline| timeline.0 as usize),
                wal_dir.received().unwrap_or_default(),
            );
            let promised = (self.reported.0, segment_of(self.reported.1));
            ensure!(
                recovered.is_err() || resumed >= promised,
                "it goes on at {resumed:?}, after reporting {:?}",
                self.reported
            );
            match recovered
                .and_then(|()| (0..self.rng.usize(..12)).try_for_each(|_| self.step(&mut wal_dir)))
            {
                Err(Error::Store(error))
                    if matches!(
                        error.kind(),
                        ErrorKind::Io | ErrorKind::Full | ErrorKind::SyncFailed
                    ) => {}
                outcome => outcome.map_err(|error| error.to_string())?,
            }
        }
        Ok(())
    }
}

fn run(seed: u64, lives: usize, prepare: impl FnOnce(&SimDisk)) -> Checked<Model> {
    let (disk, mut rng, mut wal) =
        (SimDisk::new(seed), fastrand::Rng::with_seed(seed), Wal::new(ORIGIN));
    prepare(&disk);
    disk.set_direct_alignment([1, 512, 4096][rng.usize(..3)]);
    wal.message(1, rng.usize(30_000..200_000));
    let compression = ["none", "none", "lz4", "gzip:1"][rng.usize(..4)].parse().unwrap();
    let (retention, nothing) =
        (Retention { bytes: rng.bool().then_some(0), ..Retention::default() }, (0, Lsn::default()));
    let mut model = Model {
        disk,
        rng,
        compression,
        retention,
        wal,
        forks: Vec::new(),
        reported: nothing,
        acknowledged: nothing,
        removed_before: START,
        cuts: 0,
    };
    for _ in 0..lives {
        model.live()?;
        model.cut_everywhere();
        if model.rng.u8(..3) == 0 {
            model.disk.kill_process()
        } else {
            model.disk.cut_power()
        }
        model.check_restore(&model.disk)?;
    }
    Ok(model)
}

#[test]
fn a_restore_has_every_acknowledged_byte_and_no_stale_one() {
    let ends = seeds(60).map(|seed| {
        run(seed, 8, |_| {})
            .unwrap_or_else(|finding| panic!("seed {seed}: {finding}"))
            .acknowledged
            .1
    });
    assert!(2 * ends.filter(|end| *end > START + SEGMENT).count() > seeds(60).count());
}

#[test]
fn a_cut_at_each_call_loses_nothing() {
    let cuts = |seed| {
        let ran = std::panic::catch_unwind(|| run(seed, 4, SimDisk::keep_moments).unwrap().cuts);
        ran.unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let cuts: u64 = seeds(3).map(cuts).sum();
    println!("the receiver: {cuts} cuts");
    assert!(cuts > 20);
}

#[test]
fn each_sync_of_a_receiver_is_needed() {
    for site in ["receiver.create.name", "wal.state", "wal.unfinished", "wal.file", "wal.file.name"]
    {
        assert!((0..500).any(|seed| run(seed, 8, |disk| disk.omit_sync(site)).is_err()), "{site}");
    }
}

/// ext4 without a journal does this when it has reused the removed file's inode.
#[test]
fn a_compressed_segment_outlasts_its_plain_name_coming_back_on_other_bytes() {
    let (volume, dir, mut wal) = (Volume::new(SimDisk::new(1)), Path::new(DIR), Wal::new(START));
    let mut wal_dir = WalDir::lock(&volume, dir, false).unwrap();
    let cluster = Cluster { system_id: 7, layout: layout() };
    wal_dir.begin(cluster, Lineage::parse(Tli(1), b"").unwrap(), START).unwrap();
    wal.message(1, SEGMENT as usize);
    wal_dir.append(&wal.bytes).and_then(|()| wal_dir.flush()).unwrap();
    wal_dir.shared().compress("lz4".parse().unwrap(), || true).unwrap();
    let mut batch = volume.batch();
    batch.create(dir.join(name(1, START)), "other bytes").unwrap();
    batch.commit().unwrap();
    for _ in 0..2 {
        let read = read_segment(&volume, dir, &name(1, START)).unwrap().unwrap();
        assert!(read == wal.between(START, START + SEGMENT));
        wal_dir.recover().unwrap();
    }
}

#[test]
fn a_stream_that_broke_off_in_a_switchs_padding_goes_on_with_the_next_segment() {
    let (volume, mut wal) = (Volume::new(SimDisk::new(1)), Wal::new(START));
    let mut wal_dir = WalDir::lock(&volume, Path::new(DIR), false).unwrap();
    let cluster = Cluster { system_id: 7, layout: layout() };
    wal_dir.begin(cluster, Lineage::parse(Tli(1), b"").unwrap(), START).unwrap();
    let (next, end) = (wal.add(Records::switch), wal.message(1, 100));
    wal_dir.append(&wal.bytes[..5000]).unwrap();
    wal_dir.skip_padding();
    assert_eq!(wal_dir.received(), Some(next));
    wal_dir.append(wal.between(next, end)).unwrap();
    assert_eq!(wal_dir.flush().unwrap(), end);
}
