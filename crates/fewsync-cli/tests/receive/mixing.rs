//! A seeded mix of commits, crashes, promotions, retention and recoveries, on real servers.

use std::collections::BTreeSet;

use crate::*;

struct Mix {
    site: Site,
    /// The place of the next primary.
    spare: Postgres,
    receiver: Option<Running>,
    rng: fastrand::Rng,
    acknowledged: BTreeSet<i32>,
    next_row: i32,
}

impl Mix {
    fn restart_receiver(&mut self) {
        self.receiver = None;
        let hosts = hosts(&[&self.site.primary, &self.spare]);
        let flags = format!(
            "wal receive -D wal -S wal {hosts} --keep-backups 2 -Z {}",
            ["none", "lz4"][self.rng.usize(..2)]
        );
        self.receiver = Some(self.site.spawn(&mut self.site.fewsync(&flags)));
    }

    fn commit(&mut self) {
        self.next_row += 1;
        insert(&self.site.primary, self.next_row, [0, 0, 300, 1500][self.rng.usize(..4)]);
        self.acknowledged.insert(self.next_row);
    }

    #[track_caller]
    fn assert_all_commits_are_on_the_primary(&self) {
        let found =
            BTreeSet::from_iter(rows(&self.site.primary).split(' ').map(|n| n.parse().unwrap()));
        assert_eq!(found, self.acknowledged);
    }

    fn recover(&mut self, target: &str) {
        self.site.destroy_primary();
        if self.rng.bool() {
            self.restart_receiver();
        }
        output_of(&mut self.site.prepare(&self.site.primary, &format!("-D wal {target}")));
        assert!(run_recovery(&self.site.primary));
        self.assert_all_commits_are_on_the_primary();
    }

    fn recover_to_a_time(&mut self) {
        let (time, kept) =
            (self.site.primary.sql("select now()").replace(' ', "T"), self.acknowledged.clone());
        self.commit();
        self.acknowledged = kept;
        self.recover(&format!("--target-time {time}"));
    }

    /// The standby never streams. With the receiver for its archive, it is promoted with every commit.
    fn fail_over(&mut self, has_archive: bool) {
        output_of(
            self.site
                .primary
                .tool("pg_basebackup")
                .args(["-c", "fast", "-N", "-D"])
                .arg(self.spare.data()),
        );
        let command =
            if has_archive { self.site.restore_command("-D ~/wal") } else { String::new() };
        start_standby(&self.spare, &[&format!("restore_command='{command}'")]);
        self.commit();
        let timeline = self.site.status("wal")["timeline"].clone();
        self.site.destroy_primary();
        self.spare.control(&["promote"]);
        std::mem::swap(&mut self.site.primary, &mut self.spare);
        if has_archive {
            return self.assert_all_commits_are_on_the_primary();
        }
        await_sync(&self.site.primary, 1);
        assert!(self.site.problems("").contains("abandoned_commits"));
        assert_exit(
            &mut self.site.bare("wal recover -D wal --dry-run"),
            1,
            &format!("give --timeline {timeline}"),
        );
        self.recover(&format!("--timeline {timeline}"));
    }

    fn step(&mut self, kind: u8) {
        match kind {
            0 => self.restart_receiver(),
            1 => {
                self.site.primary.control(&["restart", "-m", "immediate"]);
                self.assert_all_commits_are_on_the_primary();
            }
            2 | 3 => drop(self.site.take_backup("-Z lz4")),
            4 => self.recover(""),
            5 => self.recover_to_a_time(),
            _ => self.fail_over(kind == 6),
        }
        self.commit();
    }
}

fn mix(seed: u64, release: Release) {
    let site = Site::of(release, 1);
    let (spare, receiver, rng) =
        (site.primary.without_data(), Some(site.receive("")), fastrand::Rng::with_seed(seed));
    let mut mix = Mix { site, spare, receiver, rng, acknowledged: BTreeSet::new(), next_row: 0 };
    mix.restart_receiver();
    mix.step(2);
    let mut kinds = Vec::from_iter((0..8).chain([2]));
    kinds.extend([(); 3].map(|()| mix.rng.u8(..8)));
    mix.rng.shuffle(&mut kinds);
    for kind in kinds.into_iter().chain([4]) {
        println!("seed {seed}: step of kind {kind}");
        mix.step(kind);
    }
    output_of(&mut mix.site.bare("wal verify -D wal"));
}

#[test]
fn each_recovery_has_every_acknowledged_commit_or_says_why_not() {
    fewsync_disk::seeds(1).for_each(|seed| mix(seed, Release::Usual));
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn and_so_with_the_newest_release() {
    fewsync_disk::seeds(1).for_each(|seed| mix(seed + 1000, Release::Newest));
}
