//! `bench versus`.

use std::ffi::OsString;
use std::path::PathBuf;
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
    /// Run each engine twice: as it is, and with this flag of the benchmark
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    also_with: Option<String>,
    /// Run the first engine in this other build of the command
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    files: Files,
    /// The benchmark and its own flags
    #[arg(value_name = "BENCHMARK", required = true, trailing_var_arg = true)]
    benchmark: Vec<OsString>,
}

/// One column of the comparison.
struct Entrant<'a> {
    engine: &'a str,
    /// `None` for this program.
    program: Option<&'a PathBuf>,
    flag: Option<&'a str>,
}

impl Entrant<'_> {
    /// A URL may hold a password, so only its scheme is shown.
    fn label(&self) -> String {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || *c == '-';
        let name: String = self.engine.chars().take_while(is_plain).collect();
        let words = [self.program.map(|_| "baseline"), Some(&name), self.flag];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

impl Versus {
    pub fn run(self) -> Result {
        self.files.check()?;
        let has = |flag: &str| {
            let mut words = self.benchmark.iter().filter_map(|word| word.to_str());
            words.any(|word| word.split('=').next() == Some(flag))
        };
        let own_flags = ["--json", "--html", "--svg", "--rounds", "--also-with", "--baseline"];
        if let Some(flag) = own_flags.into_iter().find(|flag| has(flag)) {
            return Err(Failure::Usage(format!("put {flag} before the benchmark's name")));
        }
        // A URL in the wrong place would be repeated, with any password, by the run that refuses it.
        let is_url = |word: &OsString| word.to_string_lossy().contains("://");
        if self.engines.iter().any(String::is_empty) || self.benchmark.iter().any(is_url) {
            return Err(Failure::Usage(
                "give every engine in --engines, with a comma and no space between two".into(),
            ));
        }
        if self
            .also_with
            .as_ref()
            .is_some_and(|flag| !flag.starts_with("--") || flag.contains("://"))
        {
            return Err(Failure::Usage("--also-with takes one flag, such as --threads=8".into()));
        }
        let entrants = self.entrants();
        let rounds = Rounds::new(entrants.iter().map(Entrant::label), self.rounds);
        // An interrupt from the terminal reaches the child too, which cleans up and fails.
        watch(|observer| {
            rounds.run(&self.files, |case| {
                let (report, outcome) = self.run_child(&entrants[case])?;
                let goes_on = observer(fewsync_bench::Progress::Between(""));
                let stopped = (!goes_on).then(|| fewsync_bench::Error::Interrupted.into());
                Ok((report, outcome.and(stopped.map_or(Ok(()), Err))))
            })
        })
    }

    fn entrants(&self) -> Vec<Entrant<'_>> {
        let mut entrants = Vec::new();
        for (number, engine) in self.engines.iter().enumerate() {
            let program = self.baseline.as_ref().filter(|_| number == 0);
            entrants.push(Entrant { engine, program, flag: None });
            if let Some(flag) = &self.also_with {
                entrants.push(Entrant { engine, program, flag: Some(flag) });
            }
        }
        entrants
    }

    /// Each run has a process of its own, so that its peak memory is its own.
    fn run_child(&self, entrant: &Entrant<'_>) -> Result<(Report, Result)> {
        let cannot = |cause| Failure::Other(format!("cannot start a run: {cause}"));
        let json = tempfile::NamedTempFile::new().map_err(cannot)?;
        let program = match entrant.program {
            Some(program) => program.clone(),
            None => std::env::current_exe().map_err(cannot)?,
        };
        let status = Command::new(&program)
            .arg("bench")
            .args(&self.benchmark)
            .args(entrant.flag)
            .args(["--engine", entrant.engine, "--json"])
            .arg(json.path())
            .stdout(Stdio::null())
            .status()
            .map_err(|cause| {
                Failure::Other(format!("cannot start {}: {cause}", program.display()))
            })?;
        let failure = || match status.code() {
            Some(2) => Failure::Usage("the benchmark refused its flags".into()),
            _ => Failure::Other(format!("a run failed ({status})")),
        };
        let report =
            serde_json::from_reader(std::io::BufReader::new(json)).map_err(|_| failure())?;
        Ok((report, if status.success() { Ok(()) } else { Err(failure()) }))
    }
}
