//! A client's two writing connections: one inserts, one deletes, and they stay close together.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Connection;
use super::client::Client;
use crate::Result;
use crate::meter::Meter;

pub(super) const LOAD_ROWS_PER_COMMIT: usize = 100;

/// The depth of the original's two statement queues.
const MAX_LEAD: u64 = 8;
const ROUNDS_PER_CURSOR_READ: u64 = 1001;

#[derive(Clone, Copy)]
pub(super) enum Pace {
    /// As fast as possible, and scored.
    For(Duration),
    /// This many rounds, in bursts that make this rate.
    Limited { rounds: u64, inserts_per_second: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Inserter,
    Deleter,
}

pub(super) struct Writers<'a> {
    client: &'a Client,
    rows_per_commit: usize,
    pace: Pace,
    /// So that the deleter of a tiny table always has rows to delete.
    max_lead: u64,
    rounds: Mutex<Rounds>,
    advanced: Condvar,
}

/// By [`Role`].
struct Rounds {
    begun: [u64; 2],
    done: [u64; 2],
    total: u64,
    working: usize,
}

pub(super) fn load(
    client: &Client,
    connection: &mut dyn Connection,
    rows: u64,
    meter: &Meter,
) -> Result<()> {
    let (mut buffer, mut watch) = (Vec::new(), meter.stopwatch());
    for done in (0..rows).step_by(LOAD_ROWS_PER_COMMIT) {
        meter.check()?;
        let count = (rows - done).min(LOAD_ROWS_PER_COMMIT as u64);
        meter.count(
            count,
            client.insert(connection, count as usize, &mut buffer, Some(&mut watch))?,
        );
    }
    Ok(())
}

/// Inserts one row at a time, each durably.
pub(super) fn commit_rows(
    client: &Client,
    connection: &mut dyn Connection,
    time: Duration,
    meter: &Meter,
) -> Result<()> {
    let (mut buffer, mut watch, began) = (Vec::new(), meter.stopwatch(), Instant::now());
    loop {
        meter.count(1, client.insert(connection, 1, &mut buffer, Some(&mut watch))?);
        meter.check()?;
        if began.elapsed() >= time {
            return Ok(());
        }
    }
}

impl<'a> Writers<'a> {
    pub(super) fn new(client: &'a Client, rows_per_commit: usize, pace: Pace) -> Self {
        let rows = client.keys().surely.count();
        let total = if let Pace::Limited { rounds, .. } = pace { rounds } else { u64::MAX };
        Self {
            client,
            rows_per_commit,
            pace,
            max_lead: ((rows / rows_per_commit) as u64 - 1).min(MAX_LEAD),
            rounds: Mutex::new(Rounds { begun: [0; 2], done: [0; 2], total, working: 2 }),
            advanced: Condvar::new(),
        }
    }

    pub(super) fn are_done(&self) -> bool {
        self.rounds.lock().working == 0
    }

    /// Plays one of the two roles, or both in turn.
    pub(super) fn work(
        &self,
        roles: &[Role],
        connection: &mut dyn Connection,
        meter: &Meter,
    ) -> Result<()> {
        let scored = matches!(self.pace, Pace::For(_));
        let (mut buffer, mut watch) = (Vec::new(), meter.stopwatch());
        let (began, mut burst_began) = (Instant::now(), Instant::now());
        'rounds: for round in 0u64.. {
            for role in roles {
                if !self.begin_round(*role, began, meter)? {
                    break 'rounds;
                }
                if *role == Role::Inserter {
                    let bytes = self.client.insert(
                        connection,
                        self.rows_per_commit,
                        &mut buffer,
                        scored.then_some(&mut watch),
                    )?;
                    if scored {
                        meter.count(self.rows_per_commit as u64, bytes);
                    }
                } else {
                    if round % ROUNDS_PER_CURSOR_READ == 0 {
                        self.reread_cursor(connection)?;
                    }
                    self.client.delete(connection, self.rows_per_commit)?;
                }
                self.end_round(*role);
            }
            self.throttle(round + 1, &mut burst_began);
        }
        self.rounds.lock().working -= roles.len();
        Ok(())
    }

    /// Says whether there is another round.
    fn begin_round(&self, role: Role, began: Instant, meter: &Meter) -> Result<bool> {
        let (own, other) = (role as usize, 1 - role as usize);
        let mut rounds = self.rounds.lock();
        loop {
            meter.check()?;
            if matches!(self.pace, Pace::For(time) if began.elapsed() >= time) {
                rounds.total = rounds.begun[own].max(rounds.begun[other]).max(1);
            }
            if rounds.begun[own] >= rounds.total {
                return Ok(false);
            }
            if rounds.begun[own] < rounds.done[other] + self.max_lead {
                rounds.begun[own] += 1;
                return Ok(true);
            }
            self.advanced.wait_for(&mut rounds, Duration::from_millis(100));
        }
    }

    fn end_round(&self, role: Role) {
        let (own, other) = (role as usize, 1 - role as usize);
        let mut rounds = self.rounds.lock();
        rounds.done[own] += 1;
        // Waking the other for a single round would cost more than some engines' rounds do.
        if rounds.done[other] <= rounds.done[own] + self.max_lead / 2 {
            self.advanced.notify_one();
        }
    }

    fn reread_cursor(&self, connection: &mut dyn Connection) -> Result<()> {
        let (found, cursor) = (connection.first_key()?, self.client.keys().surely.start);
        if found != Some(cursor) {
            return Err(self
                .client
                .wrong(format_args!("the smallest key is {found:?}, not {cursor}")));
        }
        Ok(())
    }

    /// Sleeps out the second after each burst. Time that was lost is never made up.
    fn throttle(&self, done: u64, burst_began: &mut Instant) {
        let Pace::Limited { rounds, inserts_per_second } = self.pace else { return };
        let burst = inserts_per_second.div_ceil(self.rows_per_commit as u64);
        if done.is_multiple_of(burst) || done == rounds {
            let period = Duration::from_secs_f64(((done - 1) % burst + 1) as f64 / burst as f64);
            if burst_began.elapsed() < period.mul_f64(0.95) {
                std::thread::sleep(period.saturating_sub(burst_began.elapsed()));
            }
            *burst_began = Instant::now();
        }
    }
}
