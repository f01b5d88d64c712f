//! `bench compare`.

use std::path::{Path, PathBuf};

use clap::Args;
use fewsync_bench::Labelled;

use super::results::Files;
use crate::{Failure, Result};

/// Show runs side by side, as ratios to the first
#[derive(Args)]
#[command(
    after_help = "Example:\n  fewsync bench compare mariadb.json fewsync.json --html compare.html"
)]
pub struct Compare {
    /// What `bench insert --json` wrote; a file's name is its run's label
    #[arg(value_name = "RUN.json", required = true)]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    files: Files,
}

impl Compare {
    pub fn run(self) -> Result {
        let runs = self.runs.iter().map(|path| self.read(path)).collect::<Result<Vec<_>>>()?;
        self.files.report_many(&runs)
    }

    fn read(&self, path: &Path) -> Result<Labelled> {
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
        let report = serde_json::from_reader(input).map_err(|cause| {
            failure(format!("it is not what `bench insert --json` writes: {cause}"))
        })?;
        let is_unique =
            self.runs.iter().filter(|other| other.file_stem() == path.file_stem()).count() == 1;
        let label = path.file_stem().filter(|_| is_unique).unwrap_or(path.as_os_str());
        Ok(Labelled::new(label.to_string_lossy(), report))
    }
}
