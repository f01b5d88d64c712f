//! One acceptor through appends, cuts, removals, failed calls, process deaths and power cuts.

use fewsync_acceptor::Error;
use fewsync_disk::{ErrorKind, Fault};

use crate::*;

struct Model {
    disk: SimDisk,
    rng: fastrand::Rng,
    keep_bytes: Option<u64>,
    by_term: BTreeMap<Term, Wal>,
    voted: u64,
    /// The last acknowledgement, less what a later election may have cut.
    acknowledged: (Term, Lsn),
    commit: Lsn,
    cuts: u64,
}

type Checked<T> = std::result::Result<T, String>;

/// A planned fault ends one life of the acceptor. Any other error is a finding.
fn survive<T>(outcome: Result<T>) -> Checked<Option<T>> {
    match outcome {
        Err(Error::Store(error))
            if matches!(error.kind(), ErrorKind::Io | ErrorKind::Full | ErrorKind::SyncFailed) =>
        {
            Ok(None)
        }
        other => other.map(Some).map_err(|error| error.to_string()),
    }
}

macro_rules! attempt {
    ($outcome:expr) => {
        match survive($outcome)? {
            Some(value) => value,
            None => return Ok(Default::default()),
        }
    };
}

impl Model {
    fn options(&self) -> AcceptorOptions {
        AcceptorOptions { keep_bytes: self.keep_bytes, ..Default::default() }
    }

    /// Opens the timeline, wins a vote, and checks what is there.
    fn take_over(
        &self,
        disk: &SimDisk,
        acceptor: &Arc<Acceptor>,
    ) -> Checked<Option<(Caller, Vote, Wal)>> {
        let mut caller = attempt!(Caller::greet(acceptor));
        ensure!(caller.term >= self.voted, "the vote of term {} is forgotten", self.voted);
        let vote = attempt!(caller.vote(caller.term + 1));
        let last_term = vote.history.0.last().map_or(Term(0), |(term, _)| *term);
        ensure!((last_term, vote.flush) >= self.acknowledged, "{:?} is lost", self.acknowledged);
        let mut wal = Wal::new(ORIGIN);
        if last_term > Term(0) {
            wal = self.by_term[&last_term]
                .up_to(vote.flush)
                .ok_or("the WAL ends where no record does")?;
            let start = attempt!(status_on(&Volume::new(disk.clone()), &timeline_dir())).start_lsn;
            ensure!(start <= self.commit, "WAL that is not committed was removed");
            let stored = attempt!(acceptor.read(id(), start, Some(Term(caller.term))));
            ensure!(
                stored == wal.between(start, vote.flush),
                "the WAL is not that of term {last_term}"
            );
        }
        Ok(Some((caller, vote, wal)))
    }

    /// Cuts the power at each call since the last time. It comes before each new promise.
    fn cut_everywhere(&mut self) -> Checked<()> {
        self.cuts += self.disk.cut_at_each_moment(|disk| {
            let acceptor = open_with(disk, self.options()).map_err(|error| error.to_string())?;
            self.take_over(disk, &acceptor)?.map(drop).ok_or("it does not open".into())
        })?;
        Ok(())
    }

    fn lead(&mut self, acceptor: &Arc<Acceptor>) -> Checked<()> {
        let Some((mut caller, vote, wal)) = self.take_over(&self.disk, acceptor)? else {
            return Ok(());
        };
        self.cut_everywhere()?;
        self.voted = caller.term;

        let ends: Vec<_> = wal.ends.range(self.commit..).map(|(end, _)| *end).collect();
        let start = if self.rng.bool() { wal.end() } else { ends[self.rng.usize(..ends.len())] };
        let (term, wal) = (Term(caller.term), wal.up_to(start).unwrap());
        // A leader whose WAL is shorter takes back the rest.
        let inherited = vote.history.0.iter().rfind(|(_, begins)| *begins <= start);
        self.acknowledged = inherited.map_or(self.acknowledged, |(term, _)| (*term, start));
        self.by_term.insert(term, wal);
        attempt!(caller.elect(&vote.history, start));
        self.cut_everywhere()?;
        self.acknowledged = (term, start);
        (0..self.rng.usize(..14))
            .try_fold(true, |goes_on, _| Ok(goes_on && self.step(acceptor, &mut caller)?))
            .map(drop)
    }

    /// Says whether the acceptor still works.
    fn step(&mut self, acceptor: &Acceptor, caller: &mut Caller) -> Checked<bool> {
        let (term, rng) = (Term(caller.term), &mut self.rng);
        let wal = self.by_term.get_mut(&term).unwrap();
        (0..rng.usize(1..6)).for_each(|_| _ = wal.add_random(rng));
        let to = if rng.u8(..4) == 0 {
            caller.sent + rng.u64(..wal.end() - caller.sent)
        } else {
            wal.end()
        };
        if rng.u8(..3) == 0 {
            self.commit = self.acknowledged.1;
        }
        if survive(caller.send(wal, to, self.commit))?.is_none() {
            return Ok(false);
        }
        match rng.u8(..6) {
            0 | 1 => {
                return acceptor
                    .maintain(rng.bool())
                    .into_iter()
                    .try_fold(true, |_, error| Ok(survive::<()>(Err(error))?.is_some()));
            }
            2 => {}
            _ => {
                let Some((flush, _)) = survive(caller.flush())? else { return Ok(false) };
                let whole = *wal.ends.range(..=to).next_back().unwrap().0;
                ensure!(
                    flush >= whole && wal.ends.contains_key(&flush),
                    "{flush} is acknowledged for {to}"
                );
                self.cut_everywhere()?;
                self.acknowledged = (term, flush);
            }
        }
        Ok(true)
    }

    fn live(&mut self, may_fail: bool) -> Checked<()> {
        let acceptor = attempt!(open_with(&self.disk, self.options()));
        for _ in 0..self.rng.usize(1..4) {
            if may_fail {
                let (soon, faults) = (
                    self.rng.u64(1..=4).pow(2) * 12,
                    [Fault::Halt, Fault::Halt, Fault::Io, Fault::Full],
                );
                self.disk.fail_after(self.rng.u64(..soon), faults[self.rng.usize(..faults.len())]);
            }
            self.lead(&acceptor)?;
        }
        if self.rng.u8(..5) == 0 {
            attempt!(acceptor.close());
        }
        Ok(())
    }
}

impl Model {
    fn new(seed: u64) -> Self {
        let (disk, mut rng) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
        disk.set_holes(seed % 5 != 1);
        disk.set_short_calls(seed.is_multiple_of(4));
        disk.set_direct_alignment([1, 512, 4096][rng.usize(..3)]);
        let (keep_bytes, acknowledged) = (rng.bool().then_some(0), (Term(0), Lsn::default()));
        Self {
            disk,
            rng,
            keep_bytes,
            by_term: BTreeMap::new(),
            voted: 0,
            acknowledged,
            commit: ORIGIN,
            cuts: 0,
        }
    }

    fn crash(&mut self) -> Checked<()> {
        self.cut_everywhere()?;
        if self.rng.u8(..3) == 0 {
            self.disk.kill_process()
        } else {
            self.disk.cut_power()
        }
        if self.voted > 0 {
            verify_on(&Volume::new(self.disk.clone()), &timeline_dir())
                .map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    /// Lives with random faults, and then one with none.
    fn run(&mut self, lives: usize) -> Checked<()> {
        (0..lives).try_for_each(|_| self.live(true).and_then(|()| self.crash()))?;
        let voted = self.voted;
        self.live(false)?;
        ensure!(self.voted > voted, "the acceptor does not work again");
        Ok(())
    }
}

fn run(seed: u64, omitted: &'static str) -> Checked<()> {
    let mut model = Model::new(seed);
    model.disk.omit_sync(omitted);
    model.run(8)
}

#[test]
fn a_cut_at_each_call_loses_nothing() {
    let cuts = |seed| {
        let mut model = Model::new(seed);
        model.disk.keep_moments();
        model.run(2).unwrap_or_else(|finding| panic!("seed {seed}: {finding}"));
        model.cuts
    };
    let cuts: u64 = seeds(2).map(cuts).sum();
    println!("the acceptor: {cuts} cuts");
    assert!(cuts > 20);
}

#[test]
fn whichever_call_fails_nothing_is_lost() {
    // Says whether the call came.
    let fail = |seed, calls, fault| {
        let mut model = Model::new(seed);
        model.disk.fail_after(calls, fault);
        let came = model.live(false).map(|()| model.disk.calls() > calls)?;
        model.crash().and_then(|()| model.run(0)).map(|()| came)
    };
    let mut runs = 0;
    for seed in seeds(1) {
        for fault in [Fault::Io, Fault::Full, Fault::Short, Fault::NoDescriptors] {
            let blame =
                |calls, finding| panic!("seed {seed}, {fault:?} at call {calls}: {finding}");
            runs += (0..)
                .take_while(|&calls| fail(seed, calls, fault).unwrap_or_else(|f| blame(calls, f)))
                .count();
        }
    }
    println!("the acceptor: {runs} failed calls");
    assert!(runs > 60);
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_abandoned_returns() {
    for seed in seeds(60) {
        run(seed, "").unwrap_or_else(|finding| panic!("seed {seed}: {finding}"));
    }
}

#[test]
fn each_sync_is_needed() {
    let sites = [
        "acceptor.create.name",
        "timeline.create.name",
        "wal.state",
        "wal.flush",
        "wal.segment",
        "wal.spares",
        "wal.recover",
        "wal.cut",
        "wal.erase",
        "wal.erase.names",
    ];
    for site in sites {
        assert!((0..500).any(|seed| run(seed, site).is_err()), "{site}");
    }
}
