//! The durable file operations. Each step makes a file, renames it, replaces another and removes an old one.

use std::fs;

use fewsync_disk::{
    durable_create, durable_create_dir_all, durable_remove, durable_rename, durable_replace,
};

use super::{Setting, ensure, payload};
use crate::Result;

const STEPS: u64 = 100;
const KEPT: u64 = 5;

fn content(number: u64) -> Vec<u8> {
    [&number.to_le_bytes()[..], &payload(number, 200_000)].concat()
}

pub(super) fn run(setting: &Setting) -> Result {
    let dir_of = |number: u64| setting.dir.join(format!("{}/files", number / 10));
    let path_of = |number: u64| dir_of(number).join(number.to_string());
    let (latest, done) = (setting.dir.join("latest"), setting.acknowledged("files"));
    for number in 1..=done {
        // The step that was cut short may have removed one more.
        let is_right = match fs::read(path_of(number)) {
            Ok(bytes) => number + KEPT > done && bytes == content(number),
            Err(_) => number + KEPT <= done + 1,
        };
        ensure(is_right, format_args!("file {number} is wrong after step {done}"))?;
    }
    let is_current = |bytes: Vec<u8>| [done, done + 1].map(content).contains(&bytes);
    ensure(done == 0 || fs::read(&latest).is_ok_and(is_current), "the replaced file is wrong")?;
    if setting.only_checks {
        return Ok(());
    }

    for number in done + 1..=STEPS {
        let new = setting.dir.join("new");
        durable_create_dir_all(dir_of(number))?;
        durable_create(&new, content(number))?;
        durable_rename(&new, path_of(number))?;
        durable_replace(&latest, content(number))?;
        if number > KEPT {
            durable_remove(path_of(number - KEPT))?;
        }
        println!("files {number}");
    }
    Ok(())
}
