//! What becomes of a failure: it ends all writing, or it is reported and the work goes on.

use std::sync::Arc;

use fewsync_disk::BackgroundErrors;

use super::Throttle;
use crate::version::Versions;
use crate::{Error, ErrorKind, Result};

pub(crate) struct Failures {
    errors: Arc<BackgroundErrors<Error>>,
    throttle: Arc<Throttle>,
    versions: Arc<Versions>,
}

impl Failures {
    pub(crate) fn new(
        errors: &Arc<BackgroundErrors<Error>>,
        throttle: &Arc<Throttle>,
        versions: &Arc<Versions>,
    ) -> Self {
        Self {
            errors: Arc::clone(errors),
            throttle: Arc::clone(throttle),
            versions: Arc::clone(versions),
        }
    }

    /// Refuses all further writes, and gives the first cause.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.throttle.refuse(error)
    }

    /// Takes the outcome of work that no caller waits for, or that its caller can do without.
    /// An error is counted and logged, and `close` gives it too unless it is of a kind that passes.
    pub(crate) fn report<T>(&self, outcome: Result<T>) -> Option<T> {
        let error = match outcome {
            Ok(done) => return Some(done),
            Err(error) => error,
        };
        match error.kind() {
            // The work was not tried, and every write says why.
            ErrorKind::Closed | ErrorKind::ReadOnly => {}
            ErrorKind::Full => self.errors.note(&error),
            _ if error.is_shortage() => self.errors.note(&error),
            _ => self.errors.keep(error),
        }
        None
    }

    /// Runs `work` on one of the engine's threads. A panic may leave a change half made, so it ends all writing.
    pub(crate) fn guarded<T>(&self, who: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.errors.catch(who, work).inspect_err(|panic| {
            self.errors.keep(panic.clone());
            self.versions.abandon(panic);
            self.fail(panic.clone());
        })?
    }
}
