//! What a host program does to a whole process. A test that uses any of it runs [`alone`].
#![expect(unsafe_code, reason = "the standard library has no `fork`")]

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, kill_process, setrlimit, waitpid,
};

const IS_ALONE: &str = "FEWSYNC_TEST_IS_ALONE";

/// How long a forked child may take before it counts as hung.
const CHILD_SECONDS: u32 = 60;

/// Runs the calling test again in a process of its own, in an empty folder under `scratch`.
pub fn alone(scratch: &str, test: impl FnOnce()) {
    if std::env::var_os(IS_ALONE).is_some() {
        return test();
    }
    let (thread, folder) = (std::thread::current(), tempfile::tempdir_in(scratch).unwrap());
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", thread.name().unwrap(), "--nocapture"]).env(IS_ALONE, "1");
    let output = again.current_dir(&folder).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains(" 1 passed"), "{}\n{said}", output.status);
}

/// A forked process.
#[must_use]
pub struct Child(Pid);

/// Runs `work` in a forked child, on its copy of `inherited`. The parent gets its own back.
pub fn fork<T>(inherited: T, work: impl FnOnce(T)) -> (T, Child) {
    // SAFETY: the child runs only `work` and never returns. Strictly, the child of a threaded
    // program may only make async-signal-safe calls, but glibc's allocator supports more, and
    // what fewsync does beyond that is what these tests are for.
    let pid = unsafe { libc::fork() };
    assert!(pid >= 0, "{}", std::io::Error::last_os_error());
    if let Some(child) = Pid::from_raw(pid) {
        return (inherited, Child(child));
    }
    // SAFETY: it only sets a timer.
    unsafe { libc::alarm(CHILD_SECONDS) };
    let has_failed = catch_unwind(AssertUnwindSafe(|| work(inherited))).is_err();
    // SAFETY: it ends the process, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(has_failed.into()) }
}

impl Child {
    /// Waits for it, and fails if it panicked or hung.
    #[track_caller]
    pub fn join(self) {
        let (_, status) = waitpid(Some(self.0), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0), "signal {:?}", status.terminating_signal());
    }

    /// Kills it as `kill -9` does, and fails if it had already ended.
    #[track_caller]
    pub fn kill(self) {
        kill_process(self.0, Signal::KILL).unwrap();
        let (_, status) = waitpid(Some(self.0), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.terminating_signal(), Some(libc::SIGKILL), "{status:?}");
    }
}

/// A lowered limit, which is restored when this is dropped.
#[must_use]
pub struct Shortage {
    resource: Resource,
    before: Rlimit,
    _hoard: Vec<File>,
}

impl Shortage {
    fn of(resource: Resource, limit: u64) -> Self {
        let before = getrlimit(resource);
        setrlimit(resource, Rlimit { current: Some(limit), ..before }).unwrap();
        Self { resource, before, _hoard: Vec::new() }
    }

    /// Takes every free descriptor but `spare`.
    pub fn of_descriptors(spare: usize) -> Self {
        let mut shortage = Self::of(Resource::Nofile, 256);
        shortage._hoard.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
        shortage._hoard.truncate(shortage._hoard.len() - spare);
        shortage
    }

    /// Leaves `spare_bytes` of address space. Each new thread needs 2 MiB of that.
    pub fn of_memory(spare_bytes: u64) -> Self {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.split_once("VmSize:").unwrap().1.split_whitespace().next().unwrap();
        Self::of(Resource::As, size.parse::<u64>().unwrap() * 1024 + spare_bytes)
    }
}

impl Drop for Shortage {
    fn drop(&mut self) {
        setrlimit(self.resource, self.before).unwrap();
    }
}
