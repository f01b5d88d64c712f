//! What a run measured. In JSON, whatever could not be known is `null`.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One run of a benchmark.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// [`Report::FORMAT_VERSION`], when it was written.
    #[serde(default = "first_version")]
    pub format_version: u32,
    /// Which benchmark.
    pub benchmark: String,
    /// The workload's settings and the engine's.
    pub settings: Value,
    /// The processor, memory, kernel and disk.
    pub machine: Value,
    /// The steps that finished with right answers.
    pub results: Vec<StepResult>,
    /// Why the run stopped early, if it did.
    pub error: Option<String>,
}

impl Report {
    /// It rises only when an older program would misread a report. New fields do not raise it.
    pub const FORMAT_VERSION: u32 = 1;
}

fn first_version() -> u32 {
    1
}

/// One step.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepResult {
    /// Its name.
    pub name: String,
    /// Rows inserted or indexed, or queries answered.
    pub ops: u64,
    /// Its wall time.
    pub seconds: f64,
    /// The score.
    pub ops_per_second: f64,
    /// The rate of the inserted values themselves, for steps that are scored by inserts.
    pub mib_per_second: Option<f64>,
    /// Syncs, by the engine's count.
    pub syncs: Option<u64>,
    /// Bytes written, by the engine's count.
    pub bytes_written: Option<u64>,
    /// Bytes read, by the engine's count.
    pub bytes_read: Option<u64>,
    /// Of the statements that are scored.
    pub latency_us: Latency,
    /// The kernel's count for the whole disk.
    pub device: Device,
    /// Its costs, divided by `ops`.
    #[serde(default)]
    pub per_op: PerOp,
    /// The operations of each whole second.
    #[serde(default)]
    pub ops_by_second: Vec<u64>,
    /// User and system time of the whole machine, so the client's and a local server's.
    pub cpu_seconds: Option<f64>,
    /// The most memory that the engine's process has had resident so far.
    pub peak_resident_bytes: Option<u64>,
    /// The size of the engine's files at the end.
    pub disk_bytes: Option<u64>,
    /// How the writers of a query step kept up.
    pub background_writes: Option<WriteRate>,
    /// For a step whose operations are transactions.
    #[serde(default)]
    pub commits: Option<Commits>,
}

impl StepResult {
    /// False for a query step whose writers fell behind.
    pub fn is_comparable(&self) -> bool {
        self.background_writes.is_none_or(|writes| writes.sla_met)
    }

    /// The slowest whole second's operations, as a share of the median second's.
    pub fn steadiness(&self) -> Option<f64> {
        let mut seconds = self.ops_by_second.clone();
        seconds.sort_unstable();
        let share = *seconds.first()? as f64 / seconds[seconds.len() / 2] as f64;
        Some(share).filter(|share| share.is_finite())
    }
}

/// Response times in microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    pub p50: Option<f64>,
    /// The 99th percentile.
    pub p99: Option<f64>,
    /// The 99.9th percentile.
    pub p999: Option<f64>,
    /// The longest.
    pub max: Option<f64>,
}

impl Latency {
    pub(crate) fn of(nanoseconds: &Histogram<u64>) -> Self {
        let at = |quantile| {
            (!nanoseconds.is_empty())
                .then(|| nanoseconds.value_at_quantile(quantile) as f64 / 1000.0)
        };
        Self { p50: at(0.5), p99: at(0.99), p999: at(0.999), max: at(1.0) }
    }
}

/// A disk's traffic.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Device {
    /// Cache flushes.
    pub flushes: Option<u64>,
    /// Read requests.
    pub reads: Option<u64>,
    /// Write requests.
    pub writes: Option<u64>,
    /// Bytes in those reads.
    pub bytes_read: Option<u64>,
    /// Bytes in those writes.
    pub bytes_written: Option<u64>,
    /// The mean time of a write, queueing included.
    pub w_await_ms: Option<f64>,
}

/// What one operation cost the machine.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PerOp {
    /// Processor time in microseconds.
    pub cpu_us: Option<f64>,
    /// The device's cache flushes.
    pub flushes: Option<f64>,
    /// Its read requests.
    pub reads: Option<f64>,
    /// Its write requests.
    pub writes: Option<f64>,
    /// The bytes that it read.
    pub bytes_read: Option<f64>,
    /// The bytes that it wrote.
    pub bytes_written: Option<f64>,
}

impl PerOp {
    pub(crate) fn of(ops: u64, cpu_seconds: Option<f64>, device: &Device) -> Self {
        let divide = |total: Option<f64>| Some(total? / ops as f64).filter(|each| each.is_finite());
        let count = |total: Option<u64>| divide(total.map(|total| total as f64));
        Self {
            cpu_us: divide(cpu_seconds.map(|seconds| seconds * 1e6)),
            flushes: count(device.flushes),
            reads: count(device.reads),
            writes: count(device.writes),
            bytes_read: count(device.bytes_read),
            bytes_written: count(device.bytes_written),
        }
    }
}

/// The insert rate behind a query step, for all clients together.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WriteRate {
    /// Inserts that were asked for.
    pub target_per_second: f64,
    /// Inserts that were done.
    pub achieved_per_second: f64,
    /// Whether that is 95% of the target. If not, the step's score is not to be compared.
    pub sla_met: bool,
}

/// How a step's transactions fared.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Commits {
    /// The tries that met a deadlock or a conflict, and were made again.
    pub retries: u64,
    /// Commits for each sync, by the engine's count.
    pub per_sync: Option<f64>,
    /// Commits for each of the device's cache flushes.
    pub per_flush: Option<f64>,
}

impl Commits {
    pub(crate) fn of(step: &StepResult, retries: u64) -> Self {
        let per = |count: Option<u64>| {
            count.filter(|count| *count > 0).map(|count| step.ops as f64 / count as f64)
        };
        Self { retries, per_sync: per(step.syncs), per_flush: per(step.device.flushes) }
    }
}

/// An engine's own counters.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct EngineCounts {
    /// Syncs so far.
    pub syncs: Option<u64>,
    /// Bytes written so far.
    pub bytes_written: Option<u64>,
    /// Bytes read so far.
    pub bytes_read: Option<u64>,
    /// The size of its files now.
    pub disk_bytes: Option<u64>,
    /// The most memory that its process has had resident.
    pub peak_resident_bytes: Option<u64>,
}

impl EngineCounts {
    /// What can be seen from outside of an engine in this process, whose files are under `dir`.
    pub fn observed(dir: &std::path::Path) -> Self {
        Self {
            disk_bytes: crate::machine::directory_bytes(dir),
            peak_resident_bytes: crate::machine::peak_resident_bytes(std::process::id()),
            ..Self::default()
        }
    }
}
