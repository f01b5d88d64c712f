//! Which term wrote which part of the WAL.

use super::Term;
use crate::error::require;
use crate::{Lsn, Result};

/// With twenty bytes for each at worst, this many fit in a two-slot file.
pub(super) const MAX_TERMS: usize = 65_536;

/// Each term that had a leader, with the position where its WAL begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(pub Vec<(Term, Lsn)>);

impl History {
    /// Fails unless a leader of `term` can have it.
    pub(super) fn check(&self, term: Term) -> Result<()> {
        require!(
            self.last_term() == term && term > Term(0),
            "the term history does not end with term {term}"
        );
        let is_ordered =
            self.0.array_windows().all(|[older, newer]| older.0 < newer.0 && older.1 <= newer.1);
        require!(is_ordered, "the term history is out of order");
        Ok(())
    }

    /// Without the terms that begin after `end`.
    #[must_use]
    pub(crate) fn up_to(&self, end: Lsn) -> Self {
        Self(self.0.iter().copied().take_while(|(_, start)| *start <= end).collect())
    }

    pub(crate) fn last_term(&self) -> Term {
        self.0.last().map_or(Term(0), |(term, _)| *term)
    }

    pub(crate) fn first_start(&self) -> Lsn {
        self.0.first().map_or(Lsn::ZERO, |(_, start)| *start)
    }

    pub(crate) fn last_start(&self) -> Lsn {
        self.0.last().map_or(Lsn::ZERO, |(_, start)| *start)
    }

    /// How far a WAL with history `other`, which ends at `end`, is the same as this leader's.
    /// `None` if they share no term.
    pub(crate) fn common_end(&self, other: &Self, end: Lsn) -> Result<Option<Lsn>> {
        let mut shared = 0;
        for ((term, start), (_, other_start)) in
            self.0.iter().zip(&other.0).take_while(|(a, b)| a.0 == b.0)
        {
            require!(start == other_start, "term {term} begins at both {start} and {other_start}");
            shared += 1;
        }
        let next_start = |history: &Self| history.0.get(shared).map_or(end, |(_, start)| *start);
        Ok((shared > 0).then(|| next_start(self).min(next_start(other))))
    }
}
