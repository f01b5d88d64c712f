//! The commands of the operator's guide, and the service's unit.

use crate::*;

#[test]
fn the_guide_leads_through_a_disaster_and_back() {
    let (site, guide) = (Site::new(), include_str!("../../../../docs/postgres.md"));
    let blocks: Vec<_> =
        guide.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let primary = &site.primary;
    // The guide's pg_ctl takes the server's settings from its files.
    primary.configure(&[&format!("unix_socket_directories='{}'", primary.home.path().display())]);
    site.home.write(".pgpass", format!("*:*:*:{USER}:{PASSWORD}\n"));
    let script = format!("set -eu\ntrap 'kill $(jobs -p)' EXIT\n{}", blocks.concat());
    let path = format!("{}:{}:/usr/bin:/bin", site.home.path().display(), primary.bin().display());
    let mut shell = site.home.command("timeout");
    primary
        .point_at(shell.args(["100", "bash", "-c", &script]))
        .env_remove("PGPASSWORD")
        .env("PATH", path);
    shell
        .env("PGDATA", primary.data())
        .env("WAL", site.path("wal"))
        .env("BACKUP", site.path("backup"))
        .env("WAL_PASSWORD", "sesame");
    let mut running = site.spawn(&mut shell);
    assert!(running.child.wait().unwrap().success());
    assert_eq!(
        primary.sql("select string_agg(note, ', ') from drill"),
        "the last commit, and the next"
    );
    assert_eq!(site.status("wal")["timeline"], 2);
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
