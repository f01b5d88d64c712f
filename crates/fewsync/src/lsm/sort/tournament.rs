//! Merges many runs that share no key, through a tree of losers. Each key takes a few comparisons
//! and no unpredictable branch, where the sorted list of a [`Merge`](crate::lsm::memtable::Merge) would be
//! searched half way.

use std::hint::select_unpredictable;
use std::sync::Arc;

use crate::Result;
use crate::key::KeyRef;
use crate::lsm::leaves::Ascending;
use crate::lsm::run::{Content, Reading, Run, RunCursor};
use crate::range::{Direction, Edge};

/// A run that has ended has this prefix, and loses every tie.
const ENDED: u128 = u128::MAX;

pub(super) struct Tournament<'a> {
    /// `None` once it has ended.
    cursors: Vec<Option<RunCursor<'a>>>,
    /// The winner, and then each match's loser. Run `n` enters below node `(len + n) / 2`.
    nodes: Vec<Player>,
    end: Option<KeyRef<'a>>,
}

#[derive(Clone, Copy)]
struct Player {
    prefix: u128,
    run: usize,
}

impl<'a> Tournament<'a> {
    pub(super) fn new(runs: &'a [Arc<Run>], start: &[u8], end: Edge<'a>) -> Result<Self> {
        let mut cursors = Vec::new();
        for run in runs.iter().filter(|run| run.overlaps(start, end)) {
            let mut cursor = RunCursor::new(run, Reading::Bulk);
            cursors.push(cursor.seek(Some(start), Direction::Forward)?.then_some(cursor));
        }
        cursors.resize_with(cursors.len().max(1), || None);
        let nodes = vec![Player { prefix: ENDED, run: 0 }; cursors.len()];
        let mut tournament = Self { cursors, nodes, end: end.map(KeyRef::new) };
        tournament.nodes[0] = tournament.play(1);
        Ok(tournament)
    }

    /// Plays every match below `node`, and gives the winner.
    fn play(&mut self, node: usize) -> Player {
        if let Some(run) = node.checked_sub(self.cursors.len()) {
            return self.player(run);
        }
        let (left, right) = (self.play(2 * node), self.play(2 * node + 1));
        let left_wins = self.beats(left, right);
        self.nodes[node] = if left_wins { right } else { left };
        if left_wins { left } else { right }
    }

    #[inline(always)]
    fn player(&self, run: usize) -> Player {
        Player { prefix: self.cursors[run].as_ref().map_or(ENDED, RunCursor::prefix), run }
    }

    #[inline(always)]
    fn beats(&self, one: Player, other: Player) -> bool {
        if one.prefix == other.prefix {
            self.wins_tie(one.run, other.run)
        } else {
            one.prefix < other.prefix
        }
    }

    #[inline(never)]
    fn wins_tie(&self, one: usize, other: usize) -> bool {
        match (&self.cursors[one], &self.cursors[other]) {
            (Some(one), Some(other)) => one.key().compare(other.key()).is_lt(),
            (one, _) => one.is_some(),
        }
    }

    #[inline(always)]
    pub(super) fn winner(&self) -> Option<KeyRef<'_>> {
        let key = self.cursors[self.nodes[0].run].as_ref()?.key();
        self.end.is_none_or(|end| key.compare(end).is_lt()).then_some(key)
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<()> {
        let run = self.nodes[0].run;
        if let Some(cursor) = &mut self.cursors[run]
            && !cursor.step(Direction::Forward)?
        {
            self.cursors[run] = None;
        }
        let (mut winner, mut node) = (self.player(run), (self.cursors.len() + run) / 2);
        while node > 0 {
            let other = self.nodes[node];
            let upset = self.beats(other, winner);
            let pick = |one: Player, other: Player| Player {
                prefix: select_unpredictable(upset, one.prefix, other.prefix),
                run: select_unpredictable(upset, one.run, other.run),
            };
            (self.nodes[node], winner) = (pick(winner, other), pick(other, winner));
            node /= 2;
        }
        self.nodes[0] = winner;
        Ok(())
    }
}

impl Ascending for Tournament<'_> {
    fn is_over(&self) -> bool {
        self.winner().is_none()
    }

    #[inline(always)]
    fn drain(
        &mut self,
        mut visit: impl FnMut(KeyRef<'_>, Content<'_>) -> Result<bool>,
    ) -> Result<()> {
        while let Some(key) = self.winner() {
            let more = visit(key, Content::Inline(&[]))?;
            self.advance()?;
            if !more {
                break;
            }
        }
        Ok(())
    }
}
