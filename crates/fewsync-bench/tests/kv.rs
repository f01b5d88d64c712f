//! A right engine passes the checks of `bench kv` and `bench table`, and a wrong one fails them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fewsync_bench::insert::Embedded;
use fewsync_bench::kv::{self, KvEngine, Phase, Reader, Settings, Visit, Writer};
use fewsync_bench::{EngineCounts, Error, Observer, Report, Result, scratch_dir};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    /// The put of this number is lost.
    LosesAPut(u64),
    KeepsWhatIsRemoved,
    EndsScansEarly,
    FindsNothing,
}

/// It has no tables of its own, so the benchmark keeps those in its map.
struct Flawed {
    engine: Embedded,
    flaw: Flaw,
    puts: AtomicU64,
}

impl KvEngine for Flawed {
    fn settings(&self) -> serde_json::Map<String, serde_json::Value> {
        self.engine.settings()
    }

    fn write(
        &self,
        durable: bool,
        work: &mut dyn FnMut(&mut dyn Writer) -> Result<()>,
    ) -> Result<()> {
        self.engine.write(durable, &mut |writer| work(&mut Through(self, writer)))
    }

    fn read(&self, work: &mut dyn FnMut(&mut dyn Reader) -> Result<()>) -> Result<()> {
        self.engine.read(&mut |reader| work(&mut Through(self, reader)))
    }

    fn counts(&self) -> EngineCounts {
        self.engine.counts()
    }
}

struct Through<'a, T: ?Sized>(&'a Flawed, &'a mut T);

impl<T: Writer + ?Sized> Writer for Through<'_, T> {
    fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let is_lost = self.0.flaw == Flaw::LosesAPut(self.0.puts.fetch_add(1, Relaxed));
        if is_lost { Ok(()) } else { self.1.put(key, value) }
    }

    fn remove(&mut self, key: &[u8]) -> Result<()> {
        if self.0.flaw == Flaw::KeepsWhatIsRemoved { Ok(()) } else { self.1.remove(key) }
    }
}

impl<T: Reader + ?Sized> Reader for Through<'_, T> {
    fn get(&mut self, key: &[u8], visit: Visit<'_>) -> Result<()> {
        if self.0.flaw == Flaw::FindsNothing { Ok(()) } else { self.1.get(key, visit) }
    }

    fn scan(&mut self, from: &[u8], limit: usize, visit: Visit<'_>) -> Result<()> {
        self.1.scan(from, if self.0.flaw == Flaw::EndsScansEarly { 9 } else { limit }, visit)
    }
}

type Workload = fn(&dyn KvEngine, &Settings, &mut Observer<'_>) -> (Report, Result<()>);

/// With no flaw at all, the engine is fewsync itself.
fn run(workload: Workload, flaw: Option<Flaw>) -> Result<Vec<String>> {
    let scratch = scratch_dir(env!("CARGO_TARGET_TMPDIR").as_ref())?;
    let mut settings = Settings::default();
    (settings.rows, settings.time) = (400, Duration::from_millis(5));
    // The flawed runs load in batches, of which the last is short.
    settings.batch = flaw.map(|_| 150);
    let engine = Embedded::with_defaults(scratch.path())?;
    // The map is there from its first write.
    engine.write(false, &mut |_| Ok(()))?;
    let (report, outcome) = match flaw {
        None => workload(&engine, &settings, &mut |_| true),
        Some(flaw) => workload(&Flawed { engine, flaw, puts: 0.into() }, &settings, &mut |_| true),
    };
    assert!(report.results.iter().all(|step| step.ops > 0));
    outcome.map(|()| report.results.into_iter().map(|step| step.name).collect())
}

#[test]
fn a_right_engine_finishes_every_step() {
    for flaw in [None, Some(Flaw::None)] {
        assert_eq!(run(kv::run, flaw).unwrap().len(), 1 + Phase::ALL.len());
        assert_eq!(
            run(kv::table::run, flaw).unwrap(),
            ["table/load", "table/insert", "table/update"]
        );
    }
}

#[test]
fn each_flaw_is_a_wrong_answer() {
    let both = [Flaw::LosesAPut(7), Flaw::LosesAPut(403), Flaw::EndsScansEarly, Flaw::FindsNothing];
    let runs =
        both.into_iter().flat_map(|flaw| [(kv::run as Workload, flaw), (kv::table::run, flaw)]);
    for (workload, flaw) in runs.chain([(kv::run as Workload, Flaw::KeepsWhatIsRemoved)]) {
        let outcome = run(workload, Some(flaw));
        assert!(matches!(outcome, Err(Error::Wrong(_))), "{flaw:?}: {outcome:?}");
    }
}
