//! The cases, each on a new acceptor.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use fewsync_acceptor::rig::{Boundary, Records};
use fewsync_disk::Volume;
use serde_json::Map;

use super::case::{Load, Work};
use super::node::{Feeder, Node, ORIGIN, PG_VERSION, SEGMENT_BYTES, layout};
use super::renaming::Renaming;
use super::{Case, Settings, Transport};
use crate::bare::noise;
use crate::cases::Cases;
use crate::meter::{Length, Meter, Worker};
use crate::{EngineCounts, Observer, Progress, Report, Result, StepResult};

/// This makes a record of 64 bytes.
const SMALL_PAYLOAD: usize = 12;

/// A stream reports its progress, and looks for replies, once in this many bytes.
const REPORT_BYTES: usize = 1 << 20;
const CROWD_LOAD: Load = Load { fsync: true, commit: true, size: 128 << 10 };
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Runs the cases. The report holds those that finished, even if the run then failed.
pub fn run(settings: &Settings, observer: &mut Observer<'_>) -> (Report, Result<()>) {
    let Settings { ref dir, bytes, time, transport, .. } = *settings;
    let described = Map::from_iter([
        ("engine".into(), "fewsync".into()),
        ("version".into(), env!("CARGO_PKG_VERSION").into()),
        ("transport".into(), transport.name().into()),
        ("pg_version".into(), PG_VERSION.into()),
        ("segment_bytes".into(), SEGMENT_BYTES.into()),
    ]);
    let cases = Cases { dir, bytes, time, observer, described };
    cases.run("acceptor", &settings.cases, |cases, case: Case| {
        let name = &case.to_string();
        match case.0 {
            Work::BareCommit => cases.bare_commit(name),
            Work::BareStream => cases.bare_stream(name),
            Work::Append(load) => round_trips(cases, name, transport, load, None),
            Work::Pipeline { fsync, count } => round_trips(
                cases,
                name,
                transport,
                Load { fsync, commit: false, size: SMALL_PAYLOAD },
                Some(count),
            ),
            Work::Stream(load) => stream(cases, name, transport, load, 0),
            Work::Crowd { idle } => stream(cases, name, transport, CROWD_LOAD, idle),
            Work::Rename { syncs, size } => baseline(cases, name, syncs, size),
        }
    })
}

/// Sends one record, or a `batch` of them, and waits for the acknowledgement, over and over.
fn round_trips(
    cases: &mut Cases<'_, '_>,
    name: &str,
    transport: Transport,
    Load { fsync, commit, size }: Load,
    batch: Option<usize>,
) -> Result<StepResult> {
    let (node, time) = (Node::start(cases.dir, transport, fsync)?, cases.time);
    let (mut feeder, count) = (node.lead(0, batch.is_none())?, batch.unwrap_or(1) as u64);
    let worker: Worker<'_> = Box::new(|meter| {
        let (payload, mut wal, mut watch, began) =
            (noise(size), Vec::new(), meter.stopwatch(), Instant::now());
        while began.elapsed() < time {
            watch.time(|| {
                for _ in 0..count {
                    wal.clear();
                    feeder.records.message(&mut wal, &payload);
                    feeder.append(&wal, commit)?;
                }
                feeder.listen(true)
            })?;
            meter.count(count, count * size as u64);
            meter.check()?;
        }
        Ok(())
    });
    let result = cases.measure(name, &|| node.counts(), Length::Time(time), vec![worker])?;
    node.verify(feeder, result.ops).map(|()| result)
}

/// Builds records of `size` with `bytes` in all. `take` is told when it is time to look for replies.
fn build_stream(
    mut records: Records,
    (bytes, size): (u64, usize),
    meter: &Meter,
    mut take: impl FnMut(&[u8], bool) -> Result<()>,
) -> Result<()> {
    let (payload, mut wal, mut watch) = (noise(size), Vec::new(), meter.stopwatch());
    let (count, every) = (bytes.div_ceil(size as u64), REPORT_BYTES.div_ceil(size) as u64);
    for number in 0..count {
        wal.clear();
        records.message(&mut wal, &payload);
        if number % every == 0 {
            let records = every.min(count - number);
            meter.count(records, records * size as u64);
            meter.check()?;
            watch.time(|| take(&wal, true))?;
        } else {
            take(&wal, false)?;
        }
    }
    Ok(())
}

fn stream(
    cases: &mut Cases<'_, '_>,
    name: &str,
    transport: Transport,
    load: Load,
    idle: usize,
) -> Result<StepResult> {
    let (node, bytes) = (Node::start(cases.dir, transport, load.fsync)?, cases.bytes);
    let mut crowd = gather(cases, &node, idle)?;
    let (mut feeder, (streaming, ended)) = (node.lead(0, false)?, mpsc::channel::<()>());
    let mut workers: Vec<Worker<'_>> = vec![Box::new(|meter| {
        let _streaming = streaming;
        build_stream(feeder.records, (bytes, load.size), meter, |wal, listens| {
            feeder.append(wal, load.commit)?;
            if listens { feeder.listen(false) } else { Ok(()) }
        })?;
        feeder.listen(true)
    })];
    let crowd = &mut crowd;
    workers.push(Box::new(move |_| {
        while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
            beat(crowd)?;
        }
        Ok(())
    }));
    let result = cases.measure(
        name,
        &|| node.counts(),
        Length::Ops(bytes.div_ceil(load.size as u64)),
        workers,
    )?;
    node.verify(feeder, result.ops).map(|()| result)
}

/// Timelines that each have a record and a connected proposer.
fn gather(cases: &mut Cases<'_, '_>, node: &Node, idle: usize) -> Result<Vec<Feeder>> {
    let (mut crowd, mut last_beat) = (Vec::new(), Instant::now());
    for number in 1..=idle {
        if !(cases.observer)(Progress::Between("making idle timelines")) {
            return Err(crate::Error::Interrupted);
        }
        let (mut feeder, mut wal) = (node.lead(number, false)?, Vec::new());
        feeder.records.message(&mut wal, &[0; 1024]);
        feeder.append(&wal, false).and_then(|()| feeder.listen(true))?;
        crowd.push(feeder);
        if last_beat.elapsed() >= HEARTBEAT {
            last_beat = beat(&mut crowd).map(|()| Instant::now())?;
        }
    }
    Ok(crowd)
}

fn beat(crowd: &mut [Feeder]) -> Result<()> {
    crowd
        .iter_mut()
        .try_for_each(|feeder| feeder.append(&[], true).and_then(|()| feeder.listen(false)))
}

fn baseline(
    cases: &mut Cases<'_, '_>,
    name: &str,
    syncs: usize,
    size: usize,
) -> Result<StepResult> {
    let (volume, bytes) = (Volume::default(), cases.bytes);
    let mut store = Renaming::create(&volume, cases.dir, syncs)?;
    let worker: Worker<'_> = Box::new(|meter| {
        let records = Records::new(layout()?, 1, Boundary::first(ORIGIN));
        build_stream(records, (bytes, size), meter, |wal, _| store.append(wal))?;
        store.flush()
    });
    let counts = || {
        let io = volume.counts();
        EngineCounts {
            syncs: Some(io.syncs),
            bytes_written: Some(io.bytes_written),
            ..EngineCounts::default()
        }
    };
    cases.measure(name, &counts, Length::Ops(bytes.div_ceil(size as u64)), vec![worker])
}
