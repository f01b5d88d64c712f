//! `bench compare`.

use std::path::{Path, PathBuf};

use clap::Args;
use fewsync_bench::{Labelled, Report};
use serde_json::{Value, from_value};

use super::results::Files;
use crate::{Failure, Result};

/// Show runs side by side, as ratios to the first
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync bench compare mariadb.json fewsync.json --html compare.html"
)]
pub struct Compare {
    /// What any benchmark's --json wrote; the file's name labels a single run
    #[arg(value_name = "RUN.json", required = true)]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    files: Files,
}

impl Compare {
    pub fn run(self) -> Result {
        let runs = self.runs.iter().map(|path| self.read(path)).collect::<Result<Vec<_>>>()?;
        self.files.report_many(&runs.concat())
    }

    fn read(&self, path: &Path) -> Result<Vec<Labelled>> {
        let failure = |cause: String| Failure::Other(format!("{}: {cause}", path.display()));
        let file =
            std::fs::File::open(path).map_err(|cause| failure(format!("cannot read: {cause}")))?;
        let mut input = std::io::BufReader::new(file);
        // Some editors save a byte-order mark.
        if std::io::BufRead::fill_buf(&mut input)
            .is_ok_and(|start| start.starts_with("\u{feff}".as_bytes()))
        {
            std::io::BufRead::consume(&mut input, 3);
        }
        let foreign =
            |cause| failure(format!("it is not what `bench insert --json` writes: {cause}"));
        let mut saved: Value = serde_json::from_reader(input).map_err(foreign)?;
        let known = Report::FORMAT_VERSION;
        if let Some(newer) = saved["format_version"].as_u64().filter(|found| *found > known.into())
        {
            return Err(failure(format!(
                "it has format version {newer}, and this fewsync reads only up to {known}"
            )));
        }
        if let Some(Value::Array(runs)) = saved.get_mut("runs").map(Value::take) {
            let read = |mut run: Value| {
                let mut field = |name| run.get_mut(name).map(Value::take).unwrap_or_default();
                let label: String = from_value(field("label"))?;
                let mut labelled = Labelled::new(label, from_value(field("report"))?);
                labelled.rounds = from_value::<Option<_>>(field("rounds"))?.unwrap_or_default();
                Ok(labelled)
            };
            return runs.into_iter().map(read).collect::<serde_json::Result<_>>().map_err(foreign);
        }
        let report = from_value(saved).map_err(foreign)?;
        let is_unique =
            self.runs.iter().filter(|other| other.file_stem() == path.file_stem()).count() == 1;
        let label = path.file_stem().filter(|_| is_unique).unwrap_or(path.as_os_str());
        Ok(vec![Labelled::new(label.to_string_lossy(), report)])
    }
}
