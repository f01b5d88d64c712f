//! The steps, in order.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::client::Client;
use super::queries::{Queries, Sample};
use super::settings::Work;
use super::writes::{self, LOAD_ROWS_PER_COMMIT, Pace, Role, Writers};
use super::{Connection, Engine, SecondaryIndex, Settings, Step, verify};
use crate::bare::WrittenFile;
use crate::machine::{self, Disk};
use crate::meter::{Instruments, Length, Worker};
use crate::{Error, Observer, Progress, Report, Result, StepResult, WriteRate};

const BACKGROUND_ROWS_PER_COMMIT: usize = 50;
const SLA: f64 = 0.95;

/// Runs the benchmark on an engine that has none of its tables. The report holds the steps that
/// finished, even if the run then failed.
pub fn run(
    engine: &dyn Engine,
    settings: &Settings,
    observer: &mut Observer<'_>,
) -> (Report, Result<()>) {
    let mut results = Vec::new();
    let outcome = settings.validate().and_then(|()| {
        let clients: Vec<_> =
            (1..=settings.clients).map(|number| Client::new(number, settings.seed)).collect();
        let seats =
            clients.iter().map(|client| Seat::new(engine, client)).collect::<Result<_>>()?;
        let instruments = Instruments {
            disk: engine.directory().and_then(Disk::under),
            engine: &|| engine.counts(),
        };
        Run { engine, settings, instruments, seats, observer, results: &mut results }.all_steps()
    });
    let workload = [
        ("rows", settings.rows.into()),
        ("clients", settings.clients.into()),
        ("write_seconds", settings.write_time.as_secs_f64().into()),
        ("query_seconds", settings.query_time.as_secs_f64().into()),
        ("settle_seconds", settings.settle_time.as_secs_f64().into()),
        ("seed", settings.seed.into()),
    ];
    conclude("insert", engine, workload, results, outcome)
}

/// Cleans up, and makes the report.
pub(super) fn conclude(
    benchmark: &str,
    engine: &dyn Engine,
    workload: impl IntoIterator<Item = (&'static str, Value)>,
    results: Vec<StepResult>,
    outcome: Result<()>,
) -> (Report, Result<()>) {
    let outcome = match (outcome, engine.clean_up()) {
        (Err(first), Err(second)) => Err(Error::Engine(format!("{first}; and {second}").into())),
        (outcome, cleaned) => outcome.and(cleaned),
    };
    let mut described = engine.settings();
    described.extend(workload.into_iter().map(|(name, value)| (name.into(), value)));
    let report = Report {
        format_version: Report::FORMAT_VERSION,
        benchmark: benchmark.into(),
        settings: described.into(),
        machine: machine::describe(engine.directory()),
        results,
        error: outcome.as_ref().err().map(Error::to_string),
    };
    (report, outcome)
}

/// A client and its three connections.
struct Seat<'a> {
    client: &'a Client,
    inserter: Box<dyn Connection + 'a>,
    deleter: Box<dyn Connection + 'a>,
    querier: Box<dyn Connection + 'a>,
    samples: Vec<Sample>,
}

impl<'a> Seat<'a> {
    fn new(engine: &'a dyn Engine, client: &'a Client) -> Result<Self> {
        let connect = || engine.connect(client.number);
        Ok(Self {
            client,
            inserter: connect()?,
            deleter: connect()?,
            querier: connect()?,
            samples: Vec::new(),
        })
    }
}

struct Run<'a, 'o> {
    engine: &'a dyn Engine,
    settings: &'a Settings,
    instruments: Instruments<'a>,
    seats: Vec<Seat<'a>>,
    observer: &'a mut Observer<'o>,
    results: &'a mut Vec<StepResult>,
}

impl Run<'_, '_> {
    fn all_steps(&mut self) -> Result<()> {
        if self.settings.steps.iter().any(|step| step.work == Work::DurableCommits) {
            // These connections write only in that step, and a refusal should come before the rest.
            self.seats.iter_mut().try_for_each(|seat| seat.querier.make_commits_durable())?;
        }
        let result = self.load()?;
        self.accept(result, Check::Table)?;
        let result = self.build_indexes()?;
        self.accept(result, Check::Everything)?;

        let steps: Vec<_> =
            Step::ALL.iter().filter(|step| self.settings.steps.contains(step)).collect();
        let mut settled = false;
        for (number, step) in steps.iter().enumerate() {
            let writes = matches!(step.work, Work::Churn { .. } | Work::DurableCommits);
            if !writes && step.work != Work::BareCommits && !std::mem::replace(&mut settled, true) {
                self.settle()?;
            }
            let result = self.mixed_step(**step)?;
            // A whole scan between two query steps would change what the second finds cached.
            self.accept(
                result,
                if writes || number + 1 == steps.len() {
                    Check::Everything
                } else {
                    Check::Samples
                },
            )?;
        }
        Ok(())
    }

    fn load(&mut self) -> Result<StepResult> {
        let rows = self.settings.rows;
        let workers = self.seats.iter_mut().map(|seat| -> Worker<'_> {
            Box::new(move |meter| {
                seat.inserter.create_table()?;
                writes::load(seat.client, &mut *seat.inserter, rows, meter)
            })
        });
        let length = Length::Ops(rows * self.settings.clients as u64);
        self.instruments.measure("l.i0", length, workers.collect(), self.observer)
    }

    fn build_indexes(&mut self) -> Result<StepResult> {
        let workers = self.seats.iter_mut().map(|seat| -> Worker<'_> {
            Box::new(move |meter| {
                seat.client.insert(
                    &mut *seat.inserter,
                    LOAD_ROWS_PER_COMMIT,
                    &mut Vec::new(),
                    None,
                )?;
                meter.stopwatch().time(|| seat.inserter.create_indexes())?;
                meter.count(seat.client.keys().surely.count() as u64, 0);
                Ok(())
            })
        });
        self.instruments.measure("l.x", Length::Unknown, workers.collect(), self.observer)
    }

    fn commit_barely(&mut self, name: &str) -> Result<StepResult> {
        let (file, time) =
            (WrittenFile::create(&self.settings.bare_dir)?, self.settings.query_time);
        let instruments =
            Instruments { disk: Disk::under(&self.settings.bare_dir), engine: &Default::default };
        let worker: Worker<'_> = Box::new(|meter| file.commit_pages(time, meter));
        instruments.measure(name, Length::Time(time), vec![worker], self.observer)
    }

    fn commit_durably(&mut self, name: &str) -> Result<StepResult> {
        let time = self.settings.query_time;
        let workers = self.seats.iter_mut().map(|seat| -> Worker<'_> {
            Box::new(move |meter| writes::commit_rows(seat.client, &mut *seat.querier, time, meter))
        });
        self.instruments.measure(name, Length::Time(time), workers.collect(), self.observer)
    }

    fn mixed_step(&mut self, step: Step) -> Result<StepResult> {
        let (rows_per_commit, pace, time) = match step.work {
            Work::Churn { rows_per_commit } => {
                (rows_per_commit, Pace::For(self.settings.write_time), self.settings.write_time)
            }
            Work::BareCommits => return self.commit_barely(step.name()),
            Work::DurableCommits => return self.commit_durably(step.name()),
            Work::Ranges { inserts_per_second }
            | Work::ColdRanges { inserts_per_second }
            | Work::Points { inserts_per_second } => {
                let rows = self.settings.query_time.as_secs_f64() * inserts_per_second as f64;
                let rounds = (rows / BACKGROUND_ROWS_PER_COMMIT as f64).ceil() as u64;
                (
                    BACKGROUND_ROWS_PER_COMMIT,
                    Pace::Limited { rounds, inserts_per_second },
                    self.settings.query_time,
                )
            }
        };
        let all_writers: Vec<_> = self
            .seats
            .iter()
            .map(|seat| Writers::new(seat.client, rows_per_commit, pace))
            .collect();
        let mut workers: Vec<Worker<'_>> = Vec::new();
        for (seat, writers) in self.seats.iter_mut().zip(&all_writers) {
            let Seat { client, inserter, deleter, querier, samples } = seat;
            if self.engine.overlaps_writes() {
                workers.push(Box::new(|meter| {
                    writers.work(&[Role::Inserter], &mut **inserter, meter)
                }));
                workers
                    .push(Box::new(|meter| writers.work(&[Role::Deleter], &mut **deleter, meter)));
            } else {
                let both = &[Role::Inserter, Role::Deleter];
                workers.push(Box::new(|meter| writers.work(both, &mut **inserter, meter)));
            }
            let rng = fastrand::Rng::with_seed(client.seed ^ self.results.len() as u64);
            let queries = Queries { client, writers, rng };
            match step.work {
                Work::Churn { .. } | Work::BareCommits | Work::DurableCommits => {}
                Work::Ranges { .. } | Work::ColdRanges { .. } => {
                    let cold = matches!(step.work, Work::ColdRanges { .. });
                    workers.push(Box::new(move |meter| {
                        queries.ranges(cold, &mut **querier, samples, meter)
                    }));
                }
                Work::Points { .. } => {
                    workers.push(Box::new(|meter| queries.points(&mut **querier, meter)))
                }
            }
        }
        let mut result =
            self.instruments.measure(step.name(), Length::Time(time), workers, self.observer)?;
        if let Pace::Limited { rounds, inserts_per_second } = pace {
            let clients = self.settings.clients as f64;
            let target = inserts_per_second as f64 * clients;
            let achieved = rounds as f64 * rows_per_commit as f64 * clients / result.seconds;
            result.background_writes = Some(WriteRate {
                target_per_second: target,
                achieved_per_second: achieved,
                sla_met: achieved >= SLA * target,
            });
        }
        Ok(result)
    }

    fn settle(&mut self) -> Result<()> {
        self.tell(Progress::Between("settling"))?;
        self.engine.settle()?;
        let end = Instant::now() + self.settings.settle_time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.min(Duration::from_millis(200)));
            self.tell(Progress::Between("settling"))?;
        }
        Ok(())
    }

    /// Records a step once its answers have proved right.
    fn accept(&mut self, result: StepResult, check: Check) -> Result<()> {
        self.tell(Progress::Between("checking the answers"))?;
        for seat in &mut self.seats {
            verify::samples(seat.client, &std::mem::take(&mut seat.samples))?;
            let Seat { client, deleter, querier, .. } = seat;
            let (one, others) = SecondaryIndex::ALL.split_at(1);
            std::thread::scope(|scope| {
                let others = (check == Check::Everything)
                    .then(|| scope.spawn(|| verify::indexes(client, others, &mut **deleter)));
                if check >= Check::Table {
                    verify::table(client, &mut **querier)?;
                }
                others.map_or(Ok(()), |others| {
                    verify::indexes(client, one, &mut **querier)?;
                    others.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
            })?;
        }
        self.results.push(result.clone());
        self.tell(Progress::Finished(&result))
    }

    fn tell(&mut self, progress: Progress<'_>) -> Result<()> {
        if (self.observer)(progress) { Ok(()) } else { Err(Error::Interrupted) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Check {
    Samples,
    Table,
    Everything,
}
