//! What maintenance does for read-only openings beside a writer, on either side.

use super::{Maintenance, Parts, RootFile};
use crate::version::Version;

impl Parts {
    /// Frees what readers have let go of. If it cannot tell, it withholds all that is freed, and reports that.
    pub(crate) fn look_for_leases(&self) {
        self.failures.report(self.store().look_for_leases());
    }

    /// The same, if any lease could have ended since the last look.
    pub(super) fn look_for_ended_leases(&self) {
        if self.store().has_leases() {
            self.look_for_leases();
            self.store().note_free_bytes();
        }
    }
}

impl Maintenance {
    /// In a read-only opening, puts the writer's newer root in place of the old. `rooted` is what it holds.
    pub(crate) fn follow_root(&self, root: RootFile, rooted: &Version) {
        self.parts.throttle.replace_base(rooted.base.clone());
        self.parts.throttle.note_root(root.root().log_start);
        self.work.lock().root = root;
    }
}
