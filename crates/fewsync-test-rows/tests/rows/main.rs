//! Rows and keys as serde types, and the errors about them.

mod byte_lists;
mod errors;
mod json;
mod orders;
mod round_trip;
mod shapes;
mod uuid_keys;

use fewsync::{Database, ErrorKind, Options, Result, Row, Scan, Schema, TableMut};
use fewsync_disk::{SimDisk, Volume};
use serde::Serialize;

fn open() -> Database {
    let options = Options::new().volume(Volume::new(SimDisk::new(1)));
    options.memory_bytes(1 << 20).background_threads(false).open("/db").unwrap()
}

/// Gives `work` a new table named `t`.
fn with_table<T>(schema: Schema, work: impl FnOnce(&mut TableMut<'_>) -> T) -> T {
    work(&mut open().write().unwrap().create_table("t", schema).unwrap())
}

fn rows(table: &mut TableMut<'_>, scan: Scan<'_>) -> Result<Vec<Row>> {
    table.view().scan(scan)?.collect()
}

/// `row` as it comes back from a table of its own.
fn stored(schema: Schema, row: impl Serialize) -> Row {
    with_table(schema, |table| {
        table.insert(row).unwrap();
        rows(table, Scan::all()).unwrap().remove(0)
    })
}

/// Asserts that this column of `t` is blamed, in the fields and in the message.
#[track_caller]
fn assert_blames<T>(outcome: Result<T>, column: &str) {
    let error = outcome.err().expect("it should have failed");
    assert_eq!(
        (error.kind(), error.table(), error.column()),
        (ErrorKind::Invalid, Some("t"), Some(column)),
        "{error}"
    );
    assert!(error.to_string().contains(&format!("{column:?}")), "{error}");
}
