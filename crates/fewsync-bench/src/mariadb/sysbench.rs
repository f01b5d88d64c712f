//! Runs the program `sysbench` on a server, and measures the machine meanwhile.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::Value;

use super::StorageEngine;
use crate::insert::{Engine, MysqlServer};
use crate::machine::Disk;
use crate::meter::{Instruments, Length, Worker};
use crate::{Error, Latency, Observer, Result, StepResult, cases};

/// Two integers, and texts of 120 and 60 characters.
pub(super) const ROW_BYTES: usize = 188;

/// The reads come last, so that they meet what the writes have left.
pub(crate) const STEPS: [&str; 5] = [
    "oltp_update_index",
    "oltp_write_only",
    "oltp_read_write",
    "oltp_read_only",
    "oltp_point_select",
];

pub(super) struct Run<'a> {
    pub(super) server: &'a MysqlServer,
    pub(super) socket: PathBuf,
    pub(super) engine: StorageEngine,
    pub(super) rows: u64,
    pub(super) threads: u16,
    pub(super) time: Duration,
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|cause| Error::Setup(format!("cannot run sysbench: {cause}")))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        return Ok(text);
    }
    let cause = text.lines().find(|line| line.contains("FATAL")).unwrap_or_default();
    Err(Error::Engine(format!("sysbench failed ({}): {cause}", output.status).into()))
}

pub(super) fn check_installed() -> Result<()> {
    output_of(Command::new("sysbench").arg("--version")).map(drop)
}

/// The number after `label` in sysbench's summary.
fn figure(summary: &str, label: &str) -> Result<f64> {
    let rest = summary.lines().find_map(|line| line.trim_start().strip_prefix(label));
    rest.and_then(|rest| rest.split_whitespace().next()?.trim_end_matches('s').parse().ok())
        .ok_or_else(|| Error::Engine(format!("sysbench did not print {label:?}").into()))
}

impl Run<'_> {
    /// Gives the settings.
    pub(super) fn all_steps(
        &self,
        suffix: &str,
        results: &mut Vec<StepResult>,
        observer: &mut Observer<'_>,
    ) -> Result<Value> {
        cases::tell(observer, "loading sysbench's table")?;
        output_of(self.command("oltp_read_write").arg("prepare"))?;
        self.server.execute("analyze table sbtest1")?;
        // Reading everything also warms the cache.
        self.verify()?;
        for step in STEPS {
            let result = self.measure(step, &format!("{step}{suffix}"), observer)?;
            cases::record(result, results, observer)?;
        }
        cases::tell(observer, "checking the answers")?;
        self.verify()?;

        let mut settings = self.server.settings();
        settings.insert("rows".into(), self.rows.into());
        settings.insert("threads".into(), self.threads.into());
        settings.insert("seconds".into(), self.seconds().into());
        Ok(settings.into())
    }

    /// sysbench takes whole ones.
    fn seconds(&self) -> u64 {
        self.time.as_secs_f64().ceil() as u64
    }

    fn command(&self, step: &str) -> Command {
        let mut command = Command::new("sysbench");
        let mut socket = std::ffi::OsString::from("--mysql-socket=");
        socket.push(&self.socket);
        command.args([step, "--db-driver=mysql", "--mysql-user=root", "--mysql-db=bench"]);
        // By default most of its reads go to a hundredth of the rows, which any cache holds.
        command.arg(socket).args(["--rand-type=uniform", "--percentile=99"]);
        command.arg(format!("--mysql_storage_engine={}", self.engine.sql_name()));
        command.arg(format!("--table_size={}", self.rows));
        command
    }

    fn measure(&self, step: &str, name: &str, observer: &mut Observer<'_>) -> Result<StepResult> {
        let mut command = self.command(step);
        command.arg(format!("--threads={}", self.threads));
        command.arg(format!("--time={}", self.seconds())).arg("run");
        let summary = OnceLock::new();
        let worker: Worker<'_> = Box::new(|meter| {
            let text = output_of(&mut command)?;
            meter.count(figure(summary.get_or_init(|| text), "transactions:")? as u64, 0);
            Ok(())
        });
        let instruments = Instruments {
            disk: self.server.directory().and_then(Disk::under),
            engine: &|| self.server.counts(),
        };
        let result = instruments.measure(name, Length::Time(self.time), vec![worker], observer)?;
        let summary = summary.into_inner().unwrap_or_default();
        // Its own clock leaves out the time that it took to connect.
        let seconds = figure(&summary, "total time:")?;
        let micros = |label| figure(&summary, label).map(|millis| Some(millis * 1000.0));
        let (p99, max) = (micros("99th percentile:")?, micros("max:")?);
        Ok(StepResult {
            seconds,
            ops_per_second: result.ops as f64 / seconds,
            latency_us: Latency { p50: None, p99, p999: None, max },
            ops_by_second: Vec::new(),
            ..result
        })
    }

    /// Each transaction puts back the row that it deletes, so the table and its index keep every id.
    fn verify(&self) -> Result<()> {
        let read = |index| {
            let columns = "concat_ws(' ', count(*), sum(id), sum(crc32(concat(id, ' ', k))))";
            self.server.text(&format!("select {columns} from sbtest1 force index ({index})"))
        };
        let (table, index) = (read("primary")?, read("k_1")?);
        let ids =
            format!("{} {} ", self.rows, u128::from(self.rows) * u128::from(self.rows + 1) / 2);
        if table == index && table.starts_with(&ids) {
            return Ok(());
        }
        Err(Error::Wrong(format!(
            "sbtest1 should begin its count, sum and checksum with {ids}, \
             and has {table} in the table and {index} in the index"
        )))
    }
}
