//! Rounds of cuts. Each runs a workload, checks many cuts of it, and goes on from one of those, so
//! that later rounds cut a file system and a store that have recovered before.

use std::path::PathBuf;

use clap::Args;
use fastrand::Rng;

use crate::cuts::{self, FirstCut, Replay, Tearing};
use crate::image::Image;
use crate::machine::Machine;
use crate::workloads::{self, Commands};
use crate::{Result, Volume};

const CUTS_PER_ROUND: usize = 25;
const MOST_SAVED: usize = 5;

/// Cut the power under the engine, the log, the acceptor and the receiver, or under a command of your own
#[derive(Args)]
pub struct Cut {
    #[command(flatten)]
    volume: Volume,
    /// How many cuts to check
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    cuts: u32,
    /// Decides where to cut and what survives. The kernel's timing differs between runs all the same
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Never tear a 4 KiB page. Without a journal, ext4 does not survive that in its own metadata
    #[arg(long)]
    whole_pages: bool,
    /// Cut the durable file operations instead: rename, replace, create and remove
    #[arg(long, conflicts_with = "run")]
    files: bool,
    /// Cut a MariaDB server instead. scripts/mariadb powercut builds what that needs
    #[arg(long, conflicts_with_all = ["run", "files"])]
    mariadb: bool,
    /// A shell command that works in $DIR. Each line that it prints is an acknowledgement
    #[arg(long, requires = "check")]
    run: Option<String>,
    /// A shell command that exits with 0 if $DIR holds all that the file $ACKS acknowledges
    #[arg(long, requires = "run")]
    check: Option<String>,
    /// Where the first few images that fail are saved, with their acknowledgements
    #[arg(long, value_name = "DIR", default_value = "target/powercut")]
    keep: PathBuf,
}

/// A disk after a cut, and all that was acknowledged before it.
#[derive(Clone)]
struct Crashed {
    image: Image,
    acks: String,
}

#[derive(Default)]
struct Round {
    /// With what the check said.
    failed: Vec<(Crashed, String)>,
    /// One of those that passed.
    survivor: Option<Crashed>,
}

fn round(
    machine: &Machine,
    start: &Crashed,
    Commands { run, check, first_cut }: &Commands,
    cuts: usize,
    tearing: &Tearing,
    rng: &mut Rng,
) -> Result<Round> {
    let ran = machine.run(start.image.clone(), run, &start.acks)?;
    if !ran.passed {
        return Err(format!("the workload failed: {}", ran.said).into());
    }
    let places = cuts::choose(&ran.record, *first_cut, cuts, rng)
        .ok_or("the workload acknowledged nothing")?;
    let mut replay = Replay::new(&ran.record, start.image.clone(), start.acks.clone());
    let (mut round, chosen) = (Round::default(), rng.usize(cuts / 2..cuts));
    for (number, place) in places.into_iter().enumerate() {
        replay.advance_to(place);
        let crashed = Crashed { image: replay.cut(tearing, rng), acks: replay.acks.clone() };
        let checked = machine.run(crashed.image.clone(), check, &crashed.acks)?;
        if !checked.passed {
            round.failed.push((crashed, checked.said));
        } else if number <= chosen {
            round.survivor = Some(crashed);
        }
    }
    replay.advance_to(ran.record.len());
    if replay.whole() != ran.image {
        return Err("the record does not add up to what the disk held".into());
    }
    Ok(round)
}

impl Cut {
    pub fn run(self) -> Result<bool> {
        let (machine, mut rng) = (Machine::new(self.volume.fs), Rng::with_seed(self.seed));
        let fresh = Crashed { image: machine.format(self.volume.mib << 20)?, acks: String::new() };
        let name = self.volume.fs.name();
        let unit = if self.whole_pages { 4096 } else { 512 };
        let tearing = &Tearing { unit, superblock: self.volume.fs.superblock() };
        let caught =
            round(&machine, &fresh, &workloads::unsynced(), 6, tearing, &mut rng)?.failed.len();
        if caught == 0 {
            return Err(
                "a program that never syncs lost nothing, so this rig proves nothing here".into()
            );
        }
        println!("{name}: a program that never syncs failed {caught} of 6 cuts, as it should");

        let own = self.run.clone().zip(self.check.clone());
        let own = own.map(|(run, check)| Commands { run, check, first_cut: FirstCut::AtMount });
        let own =
            own.or(self.files.then(workloads::files)).or(self.mariadb.then(workloads::mariadb));
        let (mut start, mut failures, total) = (fresh.clone(), 0, self.cuts as usize);
        for (number, done) in (0..total).step_by(CUTS_PER_ROUND).enumerate() {
            let (commands, cuts) = (
                own.clone().unwrap_or_else(|| workloads::of_round(number)),
                CUTS_PER_ROUND.min(total - done),
            );
            let Round { failed, survivor } =
                round(&machine, &start, &commands, cuts, tearing, &mut rng)?;
            for (crashed, said) in failed {
                println!("{name}: round {number} failed a cut: {said}");
                if failures < MOST_SAVED {
                    self.save(&crashed)?;
                }
                failures += 1;
            }
            // Only the usual workloads know how to go on.
            start = survivor.filter(|_| own.is_none()).unwrap_or_else(|| fresh.clone());
        }
        println!("{name}: {failures} of {total} cuts lost something");
        Ok(failures == 0)
    }

    fn save(&self, crashed: &Crashed) -> Result {
        std::fs::create_dir_all(&self.keep)?;
        let dir = tempfile::Builder::new().prefix("cut-").tempdir_in(&self.keep)?.keep();
        crashed.image.save(&dir.join("image"))?;
        std::fs::write(dir.join("acks"), &crashed.acks)?;
        println!("its image and acknowledgements are in {}", dir.display());
        Ok(())
    }
}
