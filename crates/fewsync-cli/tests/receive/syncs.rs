//! The syncs that cannot run on the simulated disk, as `strace` sees them.

use crate::*;

/// Runs `fewsync` under `strace`, which lists each successful call that matches `calls`.
pub fn traced(site: &Site, calls: &str, flags: &str, arguments: &str) -> Command {
    let mut strace = site.home.command("strace");
    strace.args(["-f", "-y", "-z", "-s", "0", "-o", "trace", "-e", &format!("trace=/^({calls})")]);
    strace.args(flags.split_whitespace()).arg(site.path("fewsync"));
    site.primary.point_at(strace.args(arguments.split_whitespace()));
    strace
}

/// Each listed call's name, and its paths within the site's folder. Calls with none are left out.
fn calls(site: &Site) -> Vec<(String, Vec<String>)> {
    let home = site.home.path().display().to_string();
    let parse = |line: &str| {
        let (head, arguments) = line.split_once('(')?;
        let paths = arguments.split(['"', '<', '>']).filter_map(|word| word.strip_prefix(&home));
        let paths = Vec::from_iter(paths.map(|path| path.trim_start_matches('/').to_owned()));
        Some((head.split_whitespace().last()?.to_owned(), paths)).filter(|call| !call.1.is_empty())
    };
    fs::read_to_string(site.path("trace")).unwrap().lines().filter_map(parse).collect()
}

#[test]
fn a_recovery_syncs_each_directory_before_pg_control_and_after_it() {
    let site = Site::new();
    let _receiver = site.receive("");
    output_of(site.home.command("mkdir").arg("space"));
    let [old, new] = ["space", "moved"].map(|name| site.path(name).display().to_string());
    site.primary.sql(&format!("create tablespace space location '{old}'"));
    site.take_backup("");
    let recover = format!("wal recover -D wal --pgdata restored -T {old}={new}");

    for failing in [1, 4] {
        let fault = format!("-e inject=syncfs:error=EIO:when={failing}");
        assert_exit(&mut traced(&site, "syncfs", &fault, &recover), 1, "cannot sync");
        assert!(!site.path("restored").exists() && !site.path("moved").exists());
    }

    let changes = "p?write|copy_file_range|mkdir|symlink|rename|f?chmod|syncfs";
    output_of(&mut traced(&site, changes, "", &recover));
    let mut steps = Vec::from_iter(calls(&site).into_iter().map(|(call, paths)| match &*call {
        "syncfs" => format!("sync {}", paths[0]),
        _ if paths.iter().any(|path| path.ends_with("global/pg_control")) => "pg_control".into(),
        _ => "files".into(),
    }));
    steps.dedup();
    assert_eq!(
        steps,
        ["files", "sync restored", "sync moved", "pg_control", "sync restored", "sync moved"]
    );
}

#[test]
fn a_file_store_syncs_each_upload_before_its_rename_and_the_directory_after_it() {
    // A segment of this size is uploaded in parts, and the catalog in one piece.
    let site = Site::of(Release::Usual, 16);
    output_of(&mut site.fewsync("wal receive --create-slot -S wal"));
    insert(&site.primary, 1, 1);
    site.primary.sql("select pg_switch_wal()");
    insert(&site.primary, 2, 1);
    let (store, end) = (site.path("store/wal"), position(&site.primary));
    let receive = format!("wal receive -D wal -S wal --upload file://{} -E {end}", store.display());
    output_of(&mut traced(&site, "write|mkdir|rename|fsync", "", &receive));

    let mut calls = calls(&site);
    calls
        .retain(|(_, paths)| paths.iter().any(|path| path.is_empty() || path.starts_with("store")));
    let is_sync = |at: usize, path: &str| {
        calls.get(at).is_some_and(|(call, paths)| call == "fsync" && paths[0] == path)
    };
    let mut uploaded = Vec::new();
    for (at, (call, paths)) in calls.iter().enumerate() {
        if let (true, [.., draft, file]) = (call.starts_with("rename"), &paths[..]) {
            assert!(is_sync(at - 1, draft) && is_sync(at + 1, "store/wal"), "{file}: {calls:?}");
            uploaded.push(file.as_str());
        } else if call.starts_with("mkdir") {
            let parent = paths[paths.len() - 1].rsplit_once('/').map_or("", |(parent, _)| parent);
            assert!((at..calls.len()).any(|later| is_sync(later, parent)), "{calls:?}");
        }
    }
    let segment = format!("store/wal/{}", segments(&store)[0]);
    assert!(uploaded.contains(&&*segment) && uploaded.contains(&"store/wal/fewsync.catalog"));

    // The next process cannot know that the last one got as far as its sync.
    for reader in [receive, format!("wal backups --from file://{}", store.display())] {
        output_of(&mut traced(&site, "write|fsync", "", &reader));
        let first = self::calls(&site).into_iter().find(|(_, paths)| paths[0].starts_with("store"));
        assert_eq!(first, Some(("fsync".into(), vec!["store/wal".into()])), "{reader}");
    }
}
