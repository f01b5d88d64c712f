//! Sets up a whole recovery: picks the backup, proves the WAL, and fills a data directory.

mod drill;
mod plan;
mod settings;
mod unpack;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use plan::RecoveryPlan;
pub use settings::end_recovery;

use crate::{Lsn, Restore, Result, Stopper};

/// Where a recovery ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecoveryTarget {
    /// With the last stored record.
    #[default]
    End,
    /// Before the first transaction that ended after this time, by the server's clock.
    Time(SystemTime),
    /// With the last record that ends by this position.
    Lsn(Lsn),
    /// At the restore point that `pg_create_restore_point` gave this name.
    Name(String),
}

/// What to recover, and from where.
#[derive(Clone, Debug)]
#[must_use]
pub struct Recovery {
    sources: Restore,
    target: RecoveryTarget,
    timeline: Option<u32>,
    backup: Option<String>,
    tablespaces: Vec<(PathBuf, PathBuf)>,
    stopper: Stopper,
}

impl Recovery {
    /// To the end of the current timeline, from the newest backup that leads there.
    pub fn new(sources: Restore) -> Self {
        Self {
            sources,
            target: RecoveryTarget::End,
            timeline: None,
            backup: None,
            tablespaces: Vec::new(),
            stopper: Stopper::default(),
        }
    }

    /// Where to end.
    pub fn target(self, target: RecoveryTarget) -> Self {
        Self { target, ..self }
    }

    /// Follows this timeline, whatever commits that leaves behind on others.
    pub fn timeline(self, timeline: u32) -> Self {
        Self { timeline: Some(timeline), ..self }
    }

    /// Begins with the backup of this name.
    pub fn backup(self, name: impl Into<String>) -> Self {
        Self { backup: Some(name.into()), ..self }
    }

    /// Puts the tablespace that was in `old` in `new`.
    pub fn move_tablespace(mut self, old: impl AsRef<Path>, new: impl AsRef<Path>) -> Self {
        self.tablespaces.push((old.as_ref().into(), crate::absolute(new.as_ref())));
        self
    }

    /// What makes the plan's work remove its files and fail.
    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    /// Picks the backup, and checks every record from its start to the target. It writes nothing.
    pub fn plan(self) -> Result<RecoveryPlan> {
        RecoveryPlan::make(self)
    }

    fn check_stopper(&self) -> Result<()> {
        match self.stopper.is_stopped() {
            true => Err(crate::Error::Refused("the recovery was stopped".into())),
            false => Ok(()),
        }
    }
}
