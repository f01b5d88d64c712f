//! `wal check` and `wal abandon`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{ArgAction, Args};
use fewsync_acceptor::{Problem, Protection, abandon, check};
use serde_json::{Value, json};

use super::primary::Primary;
use crate::grid::printable;
use crate::progress::spin;
use crate::{Failure, Result, units};

/// Exit with 0 only if all the primary's commits would survive its loss now
#[derive(Args)]
#[command(
    disable_help_flag = true,
    after_help = "Example:\n  fewsync wal check -D /var/lib/wal -d 'host=db user=wal'"
)]
pub struct Check {
    /// The receiver's directory
    #[arg(short = 'D', long = "directory", value_name = "DIR")]
    dir: PathBuf,
    /// Only see that the files of the newest backup and its WAL are there, and do not read them
    #[arg(long)]
    quick: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print help
    #[arg(short = '?', long, action = ArgAction::Help)]
    help: (),
    #[command(flatten)]
    primary: Primary,
}

fn print(out: &mut impl Write, found: &Protection) -> io::Result<()> {
    if found.problems.is_empty() {
        writeln!(out, "protected: every commit would survive the primary")?;
    }
    for Problem { cause, remedy, .. } in &found.problems {
        writeln!(out, "not protected: {}\n  remedy: {}", printable(cause), printable(remedy))?;
    }
    found.notes.iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))
}

impl Check {
    pub fn run(self) -> Result {
        let primary = self.primary.options()?;
        let found = spin("checking", || check(&self.dir, &primary, self.quick))?;
        let printed = if self.json {
            let problem = |own: &Problem| json!({ "kind": own.kind.name(), "cause": own.cause, "remedy": own.remedy });
            let problems: Value = found.problems.iter().map(problem).collect();
            let all = json!({ "protected": found.problems.is_empty(), "problems": problems, "notes": found.notes });
            writeln!(io::stdout(), "{all:#}")
        } else {
            print(&mut io::stdout().lock(), &found)
        };
        // A closed pipe must not turn the answer into a yes.
        match found.problems.len() as u64 {
            0 => Ok(printed?),
            count => Err(Failure::Other(format!(
                "the check found {}",
                units::counted(count, "problem", "problems")
            ))),
        }
    }
}

/// Give up the commits that only one timeline has. No WAL is removed
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync wal abandon -D /var/lib/wal --timeline 1")]
pub struct Abandon {
    /// The receiver's directory
    #[arg(short = 'D', long = "directory", value_name = "DIR")]
    dir: PathBuf,
    /// If it is the current one, the receiver may then go back to a primary on another
    #[arg(long, value_name = "N")]
    timeline: u32,
}

impl Abandon {
    pub fn run(self) -> Result {
        let end = abandon(&self.dir, self.timeline)?;
        Ok(writeln!(
            io::stdout(),
            "gave up any commits that only timeline {} has, up to {end}",
            self.timeline
        )?)
    }
}
