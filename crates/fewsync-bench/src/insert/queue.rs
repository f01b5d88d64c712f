//! A short queue whose head is sought from the start each time, past all that was deleted.

use super::client::Client;
use super::run::conclude;
use super::settings::MAX_ROWS;
use super::{Engine, verify};
use crate::machine::Disk;
use crate::meter::{Instruments, Length, Meter};
use crate::{Error, Observer, Progress, Report, Result, StepResult};

const PARTS: u64 = 10;

/// Fills a table with `depth` rows, and then inserts a row and deletes the oldest, `pops` times.
/// Each tenth of that is a step.
pub fn queue(
    engine: &dyn Engine,
    depth: u64,
    pops: u64,
    observer: &mut Observer<'_>,
) -> (Report, Result<()>) {
    let mut results = Vec::new();
    let outcome = measure(engine, depth, pops, observer, &mut results);
    conclude("queue", engine, [("depth", depth.into()), ("pops", pops.into())], results, outcome)
}

fn measure(
    engine: &dyn Engine,
    depth: u64,
    pops: u64,
    observer: &mut Observer<'_>,
    results: &mut Vec<StepResult>,
) -> Result<()> {
    if depth > MAX_ROWS || !(PARTS..=MAX_ROWS).contains(&pops) {
        let limits =
            format!("the depth must be at most {MAX_ROWS}, and the pops from {PARTS} to that");
        return Err(Error::Setup(limits));
    }
    let (client, mut connection) = (Client::new(1, 1), engine.connect(1)?);
    let instruments =
        Instruments { disk: engine.directory().and_then(Disk::under), engine: &|| engine.counts() };
    connection.create_table()?;
    let fill = |meter: &Meter| super::writes::load(&client, &mut *connection, depth, meter);
    instruments.measure("fill", Length::Ops(depth), vec![Box::new(fill)], observer)?;

    for part in 1..=PARTS {
        let count = pops * part / PARTS - pops * (part - 1) / PARTS;
        let work = |meter: &Meter| {
            let (mut buffer, mut watch) = (Vec::new(), meter.stopwatch());
            (0..count).try_for_each(|_| {
                let bytes = client.insert(&mut *connection, 1, &mut buffer, None)?;
                watch.time(|| client.delete_from(&mut *connection, 1, |_| 0))?;
                meter.count(1, bytes);
                meter.check()
            })
        };
        let name = format!("tenth/{part}");
        let result =
            instruments.measure(&name, Length::Ops(count), vec![Box::new(work)], observer)?;
        verify::table(&client, &mut *connection)?;
        results.push(result.clone());
        if !observer(Progress::Finished(&result)) {
            return Err(Error::Interrupted);
        }
    }
    Ok(())
}
