//! `pg_receivewal` and the receiver take turns in one directory.

use crate::*;

/// Commits a row, and runs a tool until it has that. `pg_receivewal` stops only beyond its end.
fn catch_up(site: &Site, n: i32, mut tool: Command, flags: &str) {
    insert(&site.primary, n, 1700);
    let end = position(&site.primary);
    insert(&site.primary, -n, 1);
    output_of(
        tool.arg("-D")
            .arg(site.path("wal"))
            .args(["-S", "wal", "-n", "-E", &end.to_string()])
            .args(flags.split_whitespace()),
    );
}

fn take_turns(flags: &str, suffix: &str) {
    let site = Site::new();
    output_of(&mut site.fewsync("wal receive --create-slot -S wal"));
    output_of(site.home.command("mkdir").arg("wal"));
    let backup = site.back_up();
    for n in [1, 3] {
        catch_up(&site, n, site.primary.tool("pg_receivewal"), flags);
        catch_up(&site, n + 1, site.fewsync("wal receive"), flags);
        let names = segments(&site.path("wal"));
        let (last, finished) = names.split_last().unwrap();
        assert!(
            &last[24..] == ".partial" && finished.iter().all(|name| &name[24..] == suffix),
            "{names:?}"
        );
    }
    site.recover(&backup, "-D ~/wal");
    assert!(rows(&backup).ends_with("-1 1 2 3 4"));
}

#[test]
fn plain() {
    take_turns("", "");
}

#[test]
fn with_gzip() {
    take_turns("-Z 5", ".gz");
}

#[test]
fn with_lz4() {
    take_turns("--compress=lz4", ".lz4");
}

#[test]
fn a_directory_that_only_pg_receivewal_wrote_is_restored_whole() {
    let site = Site::new();
    output_of(&mut site.fewsync("wal receive --create-slot -S wal"));
    output_of(site.home.command("mkdir").arg("wal"));
    let backup = site.back_up();
    catch_up(&site, 1, site.primary.tool("pg_receivewal"), "");
    site.recover(&backup, "-D ~/wal");
    assert!(rows(&backup).ends_with('1'));
}

#[test]
fn a_compressed_unfinished_segment_is_unpacked_to_its_last_commit() {
    let site = Site::new();
    output_of(&mut site.fewsync("wal receive --create-slot -S wal"));
    output_of(site.home.command("mkdir").arg("wal"));
    let backup = site.back_up();
    catch_up(&site, 1, site.primary.tool("pg_receivewal"), "-Z gzip");
    site.destroy_primary();
    assert_exit(
        &mut site.bare("wal restore -D wal 00000002.history out"),
        STOP_RECOVERY,
        "once to unpack",
    );
    assert_exit(&mut site.fewsync("wal receive -D wal -n"), 1, "cannot connect");
    site.recover(&backup, "-D ~/wal");
    assert_eq!(rows(&backup), "-1 1");
}

#[test]
fn it_never_goes_back_into_a_finished_segment() {
    let site = Site::new();
    output_of(&mut site.fewsync("wal receive --create-slot -S wal"));
    output_of(site.home.command("mkdir").arg("wal"));
    catch_up(&site, 1, site.primary.tool("pg_receivewal"), "");
    // Now the WAL ends inside a record, whose beginning the primary no longer has.
    let partial = segments(&site.path("wal")).pop().unwrap();
    fs::remove_file(site.path("wal").join(&partial)).unwrap();
    let pg_wal = site.primary.data().join("pg_wal");
    segments(&pg_wal)
        .iter()
        .filter(|name| name[..] < partial[..24])
        .for_each(|name| fs::remove_file(pg_wal.join(name)).unwrap());
    catch_up(&site, 2, site.fewsync("wal receive"), "");
    output_of(&mut site.bare("wal verify -D wal"));
}
