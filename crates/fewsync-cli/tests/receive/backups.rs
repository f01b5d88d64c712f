//! Taking, checking, expiring and uploading base backups.

use std::os::unix::fs::PermissionsExt;

use crate::*;

fn listed(site: &Site, sources: &str) -> Vec<String> {
    let all: Value =
        serde_json::from_str(&output_of(&mut site.bare(&format!("wal backups --json {sources}"))))
            .unwrap();
    all["backups"]
        .as_array()
        .unwrap()
        .iter()
        .map(|backup| backup["name"].as_str().unwrap().into())
        .collect()
}

fn a_backup_with_a_tablespace_is_restored_whole(release: Release) {
    let site = Site::of(release, 1);
    let _receiver = site.receive("");
    output_of(site.home.command("mkdir").arg("space"));
    let (old, new) = (site.path("space").display().to_string(), site.path("it's moved"));
    site.primary.sql(&format!("create tablespace space location '{old}'"));
    site.primary.sql("alter table t set tablespace space; insert into t values (1)");
    let names =
        ["lz4", "gzip:1", "none", "zstd"].map(|codec| site.take_backup(&format!("-Z {codec}")));
    assert_eq!(listed(&site, "-D wal"), names);
    assert_eq!(output_of(&mut site.bare("wal verify -D wal")).matches(": ok").count(), 4);
    insert(&site.primary, 2, 1500);

    let server = site.primary.without_data();
    assert_exit(&mut site.prepare(&server, "-D wal"), 1, "--tablespace-mapping");
    assert!(!server.data().exists());
    assert_exit(
        &mut site.prepare(&server, "-D wal -T /other=/place"),
        2,
        "no tablespace in /other",
    );
    let mut recover = site.prepare(&server, &format!("-D wal --backup {}", names[0]));
    output_of(recover.arg("-T").arg(format!("{old}={}", new.display())));
    output_of(server.tool("pg_verifybackup").arg("data"));
    assert_exit(&mut site.prepare(&server, "-D wal"), 1, "not empty");
    assert!(run_recovery(&server));
    assert_eq!(rows(&server), "1 2");
    assert_eq!(
        server.sql("select pg_tablespace_location(max(oid)) from pg_tablespace"),
        new.to_str().unwrap()
    );
    assert!(
        !fs::read_to_string(server.data().join("postgresql.auto.conf"))
            .unwrap()
            .contains("recover")
    );

    let drill = || {
        site.bare(&format!(
            "wal drill -D wal --scratch . --pg-bin {}",
            site.primary.bin().display()
        ))
    };
    assert_exit(&mut drill(), 0, "PostgreSQL replayed it up to");
    let is_left = |entry: fs::DirEntry| entry.file_name().to_string_lossy().contains("drill");
    assert!(
        !fs::read_dir(site.home.path()).unwrap().flatten().any(is_left)
            && site.status("wal")["timeline"] == 1
    );
    output_of(site.home.command("mkdir").arg("later"));
    site.primary
        .sql(&format!("create tablespace later location '{}'", site.path("later").display()));
    insert(&site.primary, 3, 1);
    assert_exit(&mut drill(), 1, "makes a tablespace");
}

#[test]
fn with_the_usual_release() {
    a_backup_with_a_tablespace_is_restored_whole(Release::Usual);
}

#[test]
#[ignore = "needs conda-forge; scripts/test-extra runs it"]
fn with_the_newest_release() {
    a_backup_with_a_tablespace_is_restored_whole(Release::Newest);
}

#[test]
fn damage_to_a_backup_is_named_and_another_copy_serves() {
    let site = Site::new();
    let url = format!("file://{}", site.path("archive").display());
    let receiver = site.receive(&format!("--upload {url}"));
    let name = site.take_backup("");
    receiver.await_line("uploaded backup");
    insert(&site.primary, 1, 1);
    let server = site.primary.without_data();
    for part in ["base.tar.zst.000000", "manifest", "record"] {
        let path = site.path(&format!("wal/backups/backup-{name}.{part}"));
        let sound = fs::read(&path).unwrap();
        let mut bytes = sound.clone();
        bytes[sound.len() / 2] ^= 1;
        fs::write(&path, bytes).unwrap();
        assert_exit(&mut site.bare("wal verify -D wal"), 1, &format!("backup-{name}"));
        assert_exit(&mut site.prepare(&server, "-D wal"), 1, "damaged");
        assert!(site.problems("").starts_with("damage") && !server.data().exists());
        if part.starts_with("base") {
            assert_eq!(rows(&site.recovered(&format!("-D wal --from {url}"))), "1");
        }
        fs::write(&path, sound).unwrap();
    }
    assert_eq!(site.problems(""), "");
}

#[test]
fn a_schedule_takes_them_and_retention_keeps_just_their_wal_here_and_in_the_archive() {
    let site = Site::new();
    let url = format!("file://{}", site.path("archive").display());
    let flags = format!(
        "--upload {url} --backup-every 1h --keep-backups 2 --keep-size 0 -Z lz4 --listen 127.0.0.1:0"
    );
    let receiver = site.receive(&flags);
    let first = receiver.await_line("took backup");
    let kept = [1, 2].map(|n| {
        insert(&site.primary, n, 2500);
        site.take_backup("")
    });
    insert(&site.primary, 3, 1);
    assert!(first.starts_with(receiver.await_line("Z backup ").split(' ').next().unwrap()));
    let label = |server: &Postgres| fs::read_to_string(server.data().join("backup_label")).unwrap();
    let server = site.primary.without_data();
    output_of(&mut site.prepare(
        &server,
        &format!("--from postgres://127.0.0.1:{} --backup {}", receiver.port(), kept[0]),
    ));
    for dir in ["wal", "archive"] {
        wait_until("older WAL is removed", || {
            label(&server).contains(&segments(&site.path(dir))[0][..24])
        });
    }
    assert_eq!(
        [listed(&site, "-D wal"), listed(&site, &format!("--from {url}"))],
        [kept.clone(), kept]
    );
    assert!(run_recovery(&server));
    assert_eq!(rows(&server), "1 2 3");
    receiver.stop();
    assert_eq!(rows(&site.recovered(&format!("--from {url} --accept-loss"))), "1 2");

    // The window begins before all of them, so none expires. Then it begins after all of them.
    let end = position(&site.primary);
    for (window, count) in [("1h", 2), ("1ms", 1)] {
        output_of(
            &mut site
                .fewsync(&format!("wal receive -D wal -S wal -E {end} --keep-window {window}")),
        );
        assert_eq!(listed(&site, "-D wal").len(), count);
    }
}

#[test]
fn one_expires_while_the_receiver_looks_for_wal_to_remove() {
    let site = Site::new();
    let receiver = site.receive("");
    let [_, newest] = [1, 2].map(|n| {
        insert(&site.primary, n, 2500);
        site.take_backup("")
    });
    receiver.stop();
    // Both tasks try the lock of the backups in their last round, and the delay makes them overlap.
    let end = position(&site.primary);
    let receive = format!("wal receive -D wal -S wal -E {end} --keep-backups 1");
    output_of(&mut syncs::traced(&site, "flock", "-e inject=flock:delay_exit=300ms", &receive));
    assert_eq!(listed(&site, "-D wal"), [newest]);
}

#[test]
fn one_that_cannot_finish_leaves_nothing() {
    let (site, other) = (Site::new(), Site::new());
    let _receiver = site.receive("");
    assert_exit(other.primary.point_at(&mut site.bare("wal backup -D wal")), 1, "another cluster");
    let mut slow = site.spawn(&mut site.fewsync("wal backup -D wal --max-rate 1MiB"));
    let files = || fs::read_dir(site.path("wal/backups")).map_or(0, Iterator::count);
    wait_until("it has begun", || files() > 0);
    assert_exit(&mut site.fewsync("wal backup -D wal"), 1, "another backup");
    slow.signal(Signal::INT);
    assert!(!slow.child.wait().unwrap().success() && files() == 0);
    assert_exit(
        &mut site.prepare(&other.primary.without_data(), "-D wal"),
        1,
        "there is no backup",
    );
}

#[test]
fn a_cluster_with_group_access_shares_its_files() {
    let site = Site::new();
    site.primary.control(&["stop"]);
    fs::set_permissions(site.primary.data(), fs::Permissions::from_mode(0o750)).unwrap();
    output_of(site.home.command("chmod").args(["-R", "g+rX"]).arg(site.primary.data()));
    site.primary.control(&["start"]);
    let _receiver = site.receive("");
    site.take_backup("");
    let server = site.primary.without_data();
    output_of(&mut site.prepare(&server, "-D wal"));
    let mut find = site.home.command("find");
    find.arg("wal").arg(server.data()).args(["!", "-perm", "750", "!", "-perm", "640"]);
    assert_eq!(output_of(&mut find), "");
}
