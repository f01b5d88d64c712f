//! `completions` and `man`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::{Cli, Failure, Result};

/// Print completions for a shell
#[derive(Args)]
#[command(after_help = "Example:\n  \
    fewsync completions bash > ~/.local/share/bash-completion/completions/fewsync")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "fewsync", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

/// Print the manual page, or write one for each command
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync man --dir ~/.local/share/man/man1")]
pub struct Man {
    /// Write fewsync.1, fewsync-load.1 and the rest here
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Result {
        let command = Cli::command().disable_help_subcommand(true);
        let Some(dir) = self.dir else {
            return Ok(clap_mangen::Man::new(command).render(&mut io::stdout().lock())?);
        };
        std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(command, &dir))
            .map_err(|cause| Failure::Other(format!("{}: {cause}", dir.display())))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, Parser};

    use super::*;

    /// Each line of the help's examples must be a valid use of that very command.
    fn check_examples(command: &Command, path: &str) {
        if command.has_subcommands() {
            let check =
                |inner: &Command| check_examples(inner, &format!("{path} {}", inner.get_name()));
            command.get_subcommands().for_each(check);
        }
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let uses: Vec<_> =
            help.lines().filter_map(|line| Some(&line[line.find(path)?..])).collect();
        assert!(!uses.is_empty(), "{path} has no example");
        for line in uses {
            // One that is the value of a setting ends with that value's quote.
            let words = shlex::split(line).or_else(|| shlex::split(line.strip_suffix('\'')?));
            let words = words.unwrap_or_else(|| panic!("{line}: a quote is open")).into_iter();
            let words = words.take_while(|word| !["<", ">", "|"].contains(&word.as_str()));
            if let Err(error) = Cli::try_parse_from(words) {
                panic!("{line}: {error}");
            }
        }
    }

    #[test]
    fn each_command_has_an_example_that_parses() {
        check_examples(&Cli::command(), "fewsync");
    }
}
