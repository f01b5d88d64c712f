//! Power cuts at every call of a workload, without running it again for each.

use super::SimDisk;

/// One recovery in this many is itself cut at each of its calls.
const NESTED_ONE_IN: u8 = 16;

impl SimDisk {
    /// From now on, remembers the disk as it is before each call that changes it.
    pub fn keep_moments(&self) {
        self.state.lock().moments = Some(Vec::new());
    }

    /// Records that the workload has acknowledged `number`, so that each later moment knows it.
    #[doc(hidden)]
    pub fn acknowledge(&self, label: &'static str, number: u64) {
        self.state.lock().acknowledged.insert(label, number);
    }

    /// The last number that was acknowledged under `label` before this moment, or zero.
    #[doc(hidden)]
    pub fn acknowledged(&self, label: &str) -> u64 {
        self.state.lock().acknowledged.get(label).copied().unwrap_or(0)
    }

    /// Cuts the power at each moment since the last call, on a copy, and gives that to `recover`.
    /// Gives the number of cuts, or the first failure with the number of its call.
    pub fn cut_at_each_moment(
        &self,
        mut recover: impl FnMut(&Self) -> Result<(), String>,
    ) -> Result<u64, String> {
        self.cut_each(&mut recover, true)
    }

    fn cut_each(
        &self,
        recover: &mut dyn FnMut(&Self) -> Result<(), String>,
        may_nest: bool,
    ) -> Result<u64, String> {
        let moments = self.state.lock().moments.as_mut().map(std::mem::take);
        moments.unwrap_or_default().into_iter().try_fold(0, |cuts, mut state| {
            let call = state.calls;
            state.rng = fastrand::Rng::with_seed(state.rng.u64(..) ^ call);
            state.moments = (may_nest && state.rng.u8(..NESTED_ONE_IN) == 0).then(Vec::new);
            let disk = Self::with(state);
            disk.cut_power();
            let nested = recover(&disk).and_then(|()| disk.cut_each(recover, false));
            Ok(cuts + 1 + nested.map_err(|wrong| format!("a cut before call {call}: {wrong}"))?)
        })
    }
}
