//! `bench versus`.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use clap::Args;
use fewsync_bench::Report;

use super::results::Files;
use super::rounds::Rounds;
use crate::progress::watch;
use crate::{Failure, Result};

/// Run a benchmark on several engines in turn, several times over, and compare the medians
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync bench versus --engines postgres://me@localhost/scratch,fewsync insert --rows 1M"
)]
pub struct Versus {
    /// What `--engine` takes, separated by commas; ratios are to the first
    #[arg(long, value_name = "ENGINES", value_delimiter = ',', required = true)]
    engines: Vec<String>,
    /// How many times each engine runs
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = Rounds::parser())]
    rounds: u16,
    #[command(flatten)]
    files: Files,
    /// The benchmark and its own flags
    #[arg(value_name = "BENCHMARK", required = true, trailing_var_arg = true)]
    benchmark: Vec<OsString>,
}

impl Versus {
    pub fn run(self) -> Result {
        self.files.check()?;
        let has = |flag: &str| {
            let mut words = self.benchmark.iter().filter_map(|word| word.to_str());
            words.any(|word| word.split('=').next() == Some(flag))
        };
        if let Some(flag) =
            ["--json", "--html", "--svg", "--rounds"].into_iter().find(|flag| has(flag))
        {
            return Err(Failure::Usage(format!("put {flag} before the benchmark's name")));
        }
        // A URL in the wrong place would be repeated, with any password, by the run that refuses it.
        let is_url = |word: &OsString| word.to_string_lossy().contains("://");
        if self.engines.iter().any(String::is_empty) || self.benchmark.iter().any(is_url) {
            return Err(Failure::Usage(
                "give every engine in --engines, with a comma and no space between two".into(),
            ));
        }
        // A URL may hold a password, so only its scheme is shown.
        let labels = self.engines.iter().map(|engine| {
            engine.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect()
        });
        let rounds = Rounds::new(labels, self.rounds);
        // An interrupt from the terminal reaches the child too, which cleans up and fails.
        watch(|observer| {
            rounds.run(&self.files, |case| {
                let (report, outcome) = self.run_child(&self.engines[case])?;
                let goes_on = observer(fewsync_bench::Progress::Between(""));
                let stopped = (!goes_on).then(|| fewsync_bench::Error::Interrupted.into());
                Ok((report, outcome.and(stopped.map_or(Ok(()), Err))))
            })
        })
    }

    /// Each run has a process of its own, so that its peak memory is its own.
    fn run_child(&self, engine: &str) -> Result<(Report, Result)> {
        let cannot = |cause| Failure::Other(format!("cannot start a run: {cause}"));
        let json = tempfile::NamedTempFile::new().map_err(cannot)?;
        let status = Command::new(std::env::current_exe().map_err(cannot)?)
            .arg("bench")
            .args(&self.benchmark)
            .args(["--engine", engine, "--json"])
            .arg(json.path())
            .stdout(Stdio::null())
            .status()
            .map_err(cannot)?;
        let failure = || match status.code() {
            Some(2) => Failure::Usage("the benchmark refused its flags".into()),
            _ => Failure::Other(format!("a run failed ({status})")),
        };
        let report =
            serde_json::from_reader(std::io::BufReader::new(json)).map_err(|_| failure())?;
        Ok((report, if status.success() { Ok(()) } else { Err(failure()) }))
    }
}
