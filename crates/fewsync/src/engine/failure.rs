//! What becomes of a failure: it ends all writing, or it is reported and the work goes on.

use super::Engine;
use crate::{Error, ErrorKind, Result};

impl Engine {
    /// Refuses all further writes, and gives the first cause.
    pub(crate) fn fail(&self, error: Error) -> Error {
        let first = self.state.lock().refusal.get_or_insert(error).clone();
        self.announce_progress();
        first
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
            self.abandon(panic);
            self.fail(panic.clone());
        })?
    }
}
