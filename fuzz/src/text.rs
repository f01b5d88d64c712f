//! What users type or save: files for `load`, values and `--where`.

use std::io::Cursor;
use std::sync::LazyLock;

use fewsync::{ColumnType, Database, Migration, Result, Scan};
use fewsync_disk::SimDisk;
use fewsync_import::{
    LoadOptions, OnDuplicate, ReadOptions, Source, format_value, parse_condition, parse_value,
};

use crate::samples::{insert_typed, options, typed_schema};

/// Whether it ends well or not, a load leaves a sound table, with the rows that it counted.
pub fn load(input: &[u8]) {
    let Some((&[flags, column_type], file)) = input.split_first_chunk() else { return };
    let is_set = |bit: u8| flags >> bit & 1 == 1;
    let (mut reading, mut loading) = (ReadOptions::default(), LoadOptions::default());
    (reading.no_header, reading.no_quotes) = (is_set(0), is_set(1));
    (reading.row_names, reading.allow_repeated_names) = (is_set(2) && !is_set(0), is_set(3));
    if is_set(4) {
        (loading.key, loading.on_duplicate) = (vec!["a".into()], OnDuplicate::Skip);
    }
    loading.indexes.extend(is_set(5).then(|| vec!["b:desc".into()]));
    let declared = ColumnType::ALL.get(usize::from(column_type));
    loading.types.extend(declared.map(|declared| ("a".into(), *declared)));
    let start = ["", "a,b\n", "a;b\r\n", "{\"a\":"][usize::from(flags >> 6)];

    let file = Cursor::new([start.as_bytes(), file].concat());
    let Ok(source) = Source::new(file, &reading) else { return };
    let db = options(&SimDisk::new(1)).open("/db").expect("a new database opens");
    let loaded = fewsync_import::load(&db, "t", source, &loading, &mut |_| {});
    let checked = db.check().expect("the database is sound");
    if let Ok(summary) = loaded {
        assert_eq!(checked.rows, summary.rows);
    }
}

/// What is printed for a value reads back as that value.
pub fn values(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let printed = |text: &str, column_type| {
        let mut out = String::new();
        format_value(&parse_value(text, column_type).ok()?, &mut out);
        Some(out)
    };
    for &column_type in ColumnType::ALL {
        if let Some(first) = printed(&text, column_type) {
            assert_eq!(printed(&first, column_type).as_ref(), Some(&first), "{column_type}");
        }
    }
}

static TYPED: LazyLock<Database> = LazyLock::new(|| typed().expect("the sample is valid"));

fn typed() -> Result<Database> {
    let db = options(&SimDisk::new(1)).open("/db")?;
    db.alter(&Migration::new().create_table("typed", typed_schema()))?;
    insert_typed(&db, 1..100).map(|()| db)
}

/// Each byte from 128 on stands for one of these, so that random input is often a condition.
const PHRASES: &str = " AND | OR | NOT |(|)| IS NULL| IS NOT NULL| IN (| BETWEEN | LIKE 'a%'|,| = | <> | < | <= | > | >= \
    |b|b = false|m|m > -1.5|n|n = 3|d|'2026-01-02'|t|t = 'a'|'ab'|f|id|1|0.50|u";

/// A condition passes the same rows whichever index is read, and none that its negation passes.
pub fn conditions(input: &[u8]) {
    let phrases = Vec::from_iter(PHRASES.split('|'));
    let text = String::from_iter(input.iter().map(|&byte| match byte {
        0..128 => char::from(byte).to_string(),
        _ => phrases[usize::from(byte) % phrases.len()].into(),
    }));
    let table = TYPED.snapshot().table("typed").expect("it exists");
    let Ok((condition, _)) = parse_condition(&text, table.schema()) else { return };
    let ids = |scan: Scan<'_>| {
        let ids = table.scan(scan).ok()?.map(|row| row.and_then(|row| row.get("id")));
        let mut ids = ids.collect::<Result<Vec<i64>>>().expect("the rows are sound");
        ids.sort_unstable();
        Some(ids)
    };
    let passed = ids(Scan::matching(condition.clone()));
    for scan in [Scan::all(), Scan::index("by_name"), Scan::index("by_rest")] {
        assert_eq!(ids(scan.filter(condition.clone())), passed, "{text}");
    }
    if let (Some(passed), Some(failed)) = (passed, ids(Scan::matching(!condition))) {
        assert!(passed.iter().all(|id| !failed.contains(id)), "{text}");
    }
}
