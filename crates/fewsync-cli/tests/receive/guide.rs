//! The commands of the operator's guide, and the service's unit.

use crate::*;

const GUIDE: &str = include_str!("../../../../docs/postgres.md");
const RUNBOOKS: &str = include_str!("../../../../docs/postgres-runbooks.md");

/// Runs the commands of `pages` in one shell, and gives the rows of their table. Any upgrade is to `new_bin`.
fn follow(release: Release, pages: &[&str], new_bin: &Path, initdb_flags: &str) -> String {
    let (site, text) = (Site::of(release, 1), pages.concat());
    let blocks: String =
        text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let primary = &site.primary;
    // The guide's pg_ctl takes the server's settings from its files.
    primary.configure(&[&format!("unix_socket_directories='{}'", primary.home.path().display())]);
    site.home.write(".pgpass", format!("*:*:*:{USER}:{PASSWORD}\n"));
    let ending = "kill $(jobs -p); pg_ctl stop --mode=immediate; pg_ctl stop --mode=immediate -D $STANDBY || true";
    let last = r#"psql -Atc "select string_agg(note, ', ') from drill" >notes"#;
    let script = format!("set -eux\ntrap 'set +e; {ending}' EXIT\n{blocks}{last}");
    let path = format!("{}:{}:/usr/bin:/bin", site.home.path().display(), primary.bin().display());
    let mut shell = site.home.command("timeout");
    primary
        .point_at(shell.args(["200", "bash", "-c", &script]))
        .env_remove("PGPASSWORD")
        .env("PATH", path);
    shell.env("PGDATA", primary.data()).env("WAL", site.path("wal")).env("WAL_PASSWORD", "sesame");
    shell.env("STANDBY", site.path("standby")).env("STANDBY_PORT", "5433").env("NEW_BIN", new_bin);
    shell.env("INITDB_FLAGS", format!("--no-locale --no-sync --wal-segsize=1 {initdb_flags}"));
    let mut running = site.spawn(&mut shell);
    assert!(running.child.wait().unwrap().success());
    fs::read_to_string(site.path("notes")).unwrap().trim().into()
}

const ALL_NOTES: &str =
    "the last commit, and the next, after the mistake, before the failover, after the failover";

fn bin_of(initdb: PathBuf) -> PathBuf {
    initdb.canonicalize().unwrap().with_file_name("")
}

#[test]
fn the_guide_and_the_runbooks_lose_no_commit() {
    assert_eq!(
        follow(Release::Usual, &[GUIDE, RUNBOOKS], &bin_of(program("initdb")), ""),
        ALL_NOTES
    );
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn nor_with_the_newest_release() {
    assert_eq!(
        follow(Release::Newest, &[GUIDE, RUNBOOKS], &bin_of(newest_program("initdb")), ""),
        ALL_NOTES
    );
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn nor_in_an_upgrade_to_the_newest_release() {
    let (upgrade, bin) =
        (RUNBOOKS.split_once("## A major upgrade").unwrap().1, bin_of(newest_program("initdb")));
    assert_eq!(
        follow(Release::Usual, &[GUIDE, upgrade], &bin, "--no-data-checksums"),
        "the last commit, and the next"
    );
}

#[test]
fn the_units_command_line_is_accepted() {
    let (site, unit) =
        (Site::new(), include_str!("../../../../deploy/fewsync-wal-receive.service"));
    let words = unit
        .lines()
        .find_map(|line| line.strip_prefix("ExecStart=/usr/local/bin/fewsync "))
        .unwrap();
    let words = words.replace("${STATE_DIRECTORY}", ".").replace("$FEWSYNC_FLAGS", "--keep-age 7d");
    let receiver = site.spawn(&mut site.fewsync(&words));
    receiver.await_line("streaming from");
    receiver.stop();
}
