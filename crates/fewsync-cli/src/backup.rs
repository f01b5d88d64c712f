//! `backup`, `backups`, `dump` and `restore`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use fewsync::{Backup, Backups, Database, Timestamp};
use serde_json::{Value, json};

use crate::grid::Grid;
use crate::open::{Memory, Writing};
use crate::progress::spin;
use crate::units::{counted, size};
use crate::{Failure, Result};

fn backups_at(place: &Path) -> Result<Backups> {
    match place.to_str().filter(|place| place.contains("://")) {
        Some(url) => fewsync_remote::Bucket::open(url)
            .map(Backups::archive)
            .map_err(|cause| Failure::Usage(cause.to_string())),
        None if place == "-" => {
            Err(Failure::Usage("a backup is no stream; use dump for one".into()))
        }
        None => Ok(Backups::directory(place)),
    }
}

/// Add a backup of a database, which may be in use. It copies only what the last one lacks
#[derive(Args)]
#[command(after_help = "Examples:\n  fewsync backup places.db /mnt/backups/places --keep 7\n  \
                        fewsync backup places.db s3://bucket/places")]
pub struct TakeBackup {
    /// The database's directory
    db: PathBuf,
    /// A directory, or an object store as s3://BUCKET/PREFIX
    dest: PathBuf,
    /// Afterwards, remove all but the newest N backups [default: keep all]
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    #[command(flatten)]
    memory: Memory,
}

impl TakeBackup {
    pub fn run(self) -> Result {
        let (backups, db) = (backups_at(&self.dest)?, self.memory.open_read_only(&self.db)?);
        let Backup { number, bytes, copied_bytes, .. } = spin("copying", || db.backup(&backups))?;
        let removed = self.keep.map(|count| backups.keep_newest(count.get()));
        let out = &mut io::stdout();
        let printed =
            writeln!(out, "backup {number}: {}, copied {}", size(bytes), size(copied_bytes));
        let removed = removed.transpose()?.unwrap_or(0) as u64;
        if removed > 0 {
            writeln!(out, "removed {}", counted(removed, "older backup", "older backups"))?;
        }
        Ok(printed?)
    }
}

/// List the backups in a directory or an object store
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync backups /mnt/backups/places")]
pub struct ListBackups {
    /// A directory, or an object store as s3://BUCKET/PREFIX
    dest: PathBuf,
    /// First read all of the newest, and verify it
    #[arg(long)]
    verify: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn time_of(backup: &Backup) -> String {
    let seconds = backup.time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_secs();
    Timestamp::new(seconds as i64, 0).map(|time| time.to_string()).unwrap_or_default()
}

impl ListBackups {
    pub fn run(self) -> Result {
        let backups = backups_at(&self.dest)?;
        let numbers = backups.numbers()?;
        let Some(&newest) = numbers.last() else {
            let dest = self.dest.display();
            return Err(Failure::Other(format!("{dest}: there is no backup here")));
        };
        if self.verify {
            spin("verifying", || backups.verify(newest))?;
            crate::output::tell(format_args!("backup {newest} is verified"));
        }
        // A damaged one hides no other.
        let (sound, unreadable): (Vec<_>, Vec<_>) =
            numbers.into_iter().map(|number| backups.get(number)).partition(|read| read.is_ok());
        self.print(&Vec::from_iter(sound.into_iter().flatten()))?;
        Ok(unreadable.into_iter().try_for_each(|read| read.map(drop))?)
    }

    fn print(&self, all: &[Backup]) -> Result {
        let out = &mut io::stdout().lock();
        if self.json {
            let one = |backup: &Backup| {
                let Backup { number, bytes, copied_bytes, .. } = backup;
                json!({ "number": number, "time": time_of(backup), "bytes": bytes, "copied_bytes": copied_bytes })
            };
            return Ok(writeln!(
                out,
                "{:#}",
                json!({ "backups": Value::from_iter(all.iter().map(one)) })
            )?);
        }
        let mut grid =
            Grid::new([("number", true), ("time", false), ("size", true), ("copied", true)]);
        for backup in all {
            let Backup { number, bytes, copied_bytes, .. } = *backup;
            grid.push(out, [number.to_string(), time_of(backup), size(bytes), size(copied_bytes)])?;
        }
        Ok(grid.finish(out)?)
    }
}

/// Write a database to standard output, as a stream that every later version reads
#[derive(Args)]
#[command(after_help = "Example:\n  fewsync dump places.db > places.dump")]
pub struct Dump {
    /// The database's directory
    db: PathBuf,
    #[command(flatten)]
    memory: Memory,
}

/// Standard output, which notes whether its reader went away.
struct Pipe {
    is_closed: bool,
}

impl Pipe {
    fn note<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.inspect_err(|error| self.is_closed = error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.note(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.note(io::stdout().flush())
    }
}

impl Dump {
    pub fn run(self) -> Result {
        if io::stdout().is_terminal() {
            return Err(Failure::Usage("a dump is binary; send it to a file or a pipe".into()));
        }
        let (db, mut out) = (self.memory.open_read_only(&self.db)?, Pipe { is_closed: false });
        match db.snapshot().dump(&mut out) {
            Err(_) if out.is_closed => Err(Failure::ClosedPipe),
            dumped => Ok(dumped?),
        }
    }
}

/// Make a new database out of a backup or a dump, verifying all of it
#[derive(Args)]
#[command(after_help = "Examples:\n  fewsync restore /mnt/backups/places restored.db\n  \
                        fewsync restore - copy.db < places.dump")]
pub struct Restore {
    /// The directory or object store of the backups, or a dump: a file, or - for standard input
    #[arg(value_name = "SOURCE")]
    source: PathBuf,
    /// The new database's directory. One that holds a database is refused
    new: PathBuf,
    /// Which backup [default: the newest]
    #[arg(long, value_name = "N")]
    number: Option<u64>,
    #[command(flatten)]
    writing: Writing,
}

impl Restore {
    pub fn run(self) -> Result {
        let existed = self.new.exists();
        let restored = spin("restoring", || self.restore());
        if restored.is_err() && !existed {
            // This removes only an empty directory.
            let _ = fs::remove_dir(&self.new);
        }
        let db = restored?;
        let snapshot = db.snapshot();
        db.close()?;
        let tables = counted(snapshot.table_names().len() as u64, "table", "tables");
        let trees = counted(snapshot.tree_names().len() as u64, "tree", "trees");
        Ok(writeln!(io::stdout(), "restored {tables} and {trees} into {}", self.new.display())?)
    }

    fn restore(&self) -> Result<Database> {
        let (options, source, new) = (self.writing.options(), &self.source, &self.new);
        let is_stdin = source == "-";
        let is_dump = is_stdin || source.metadata().is_ok_and(|found| !found.is_dir());
        let usage = |message: &str| Err(Failure::Usage(message.into()));
        Ok(match self.number {
            Some(_) if is_dump => {
                return usage("--number chooses among backups, and this is a dump");
            }
            Some(number) => options.restore_number(&backups_at(source)?, number, new)?,
            None if is_stdin && io::stdin().is_terminal() => {
                return usage("send a dump to standard input, or name its file");
            }
            None if is_stdin => options.restore_dump(io::stdin().lock(), new)?,
            None if is_dump => {
                let named = |cause| Failure::Other(format!("{}: {cause}", source.display()));
                options.restore_dump(File::open(source).map_err(named)?, new)?
            }
            None => options.restore(&backups_at(source)?, new)?,
        })
    }
}
