//! `--where`, `--columns`, `--offset`, `--count` and descending indexes.

use fewsync::{ColumnType, Database, Schema};
use serde_json::json;

use crate::folder::Folder;

const ITEMS: &str = "id,name,unit price,sold
1,pen,1.5,true
2,pen_case,12.0,false
3,O'Neil,,
4,desk,250.0,true
";

fn items() -> Folder {
    let folder = Folder::new();
    folder.write("in", ITEMS);
    folder.ok("load db t in --key id --index name");
    folder
}

fn ids(folder: &Folder, flags: &str) -> String {
    folder.ok(&format!("scan db t --columns id {flags}")).lines().skip(1).collect()
}

#[test]
fn conditions_mean_what_they_do_in_sql() {
    let cases = [
        ("id = 2", "2"),
        ("id<>2 and ID != 3", "14"),
        ("\"unit price\" < 12", "1"),
        ("NOT \"unit price\" <= 12", "4"),
        ("-1.0 < id AND 3 >= id AND id >= +2", "23"),
        ("sold IS NULL", "3"),
        ("sold is not null", "124"),
        ("sold", "14"),
        ("NOT sold", "2"),
        ("sold = FALSE OR name = 'O''Neil'", "23"),
        ("name IN ('desk', 'pen')", "14"),
        ("\"unit price\" NOT IN (1.5)", "24"),
        ("id BETWEEN 2 AND 4 AND sold", "4"),
        ("\"unit price\" NOT BETWEEN 2 AND 20", "14"),
        ("name LIKE 'pen%'", "12"),
        (r"name NOT LIKE 'pen\_%'", "134"),
        ("id = 2 OR id = 1 AND sold", "12"),
        ("(id = 2 OR id = 1) AND sold", "1"),
        ("NOT (sold OR id > 3)", "2"),
    ];
    let folder = items();
    for (condition, expected) in cases {
        assert_eq!(ids(&folder, &format!("--where {condition}")), expected, "{condition}");
    }
    let (_, _, note) = folder.run("scan db t --where name > 10");
    assert!(note.contains("order of text"), "{note}");
}

#[test]
fn a_bad_condition_names_the_place_and_the_cause_and_deletes_nothing() {
    let (deep, long) = ("(".repeat(50_000), "sold OR ".repeat(13_000));
    let cases = [
        ("", "at its end: expected a column"),
        ("id = NULL", "at character 6 (NULL): no row passes a comparison with NULL; use IS NULL"),
        ("id NOT IN (1, null)", "IS NULL"),
        ("id = 1 name = 'a'", "at character 8 (name = 'a'): expected AND, OR or the end"),
        ("(id = 1", "at its end: expected AND, OR or )"),
        ("di = 1", "there is no column \"di\""),
        ("id = 'x'", "\"x\" does not fit the type integer"),
        ("id = ''", "blank text"),
        ("id = 2026-01-31", "single quotes"),
        ("name = pen", "single quotes"),
        ("name = 'pen", "never closed"),
        ("name = TRUE", "not boolean"),
        ("name LIKE '%pen'", "only a prefix"),
        ("name LIKE 'p_n%'", "only a prefix"),
        ("id LIKE '1%'", "LIKE is for text"),
        ("id", "expected =, "),
        (&deep, "limit of 100 levels"),
        (&long, "limit of 100000"),
    ];
    let folder = items();
    for (condition, expected) in cases {
        folder.fails(&format!("delete db t --where {condition}"), 2, expected);
    }
    folder.fails("delete db t 1 --where sold", 2, "cannot be used with");
    assert_eq!(folder.ok("scan db t --count"), "4\n");
}

#[test]
fn columns_offsets_and_counts() {
    let folder = items();
    assert_eq!(folder.ok("scan db t --columns Sold,id --offset 1 --limit 1"), "sold,id\nfalse,2\n");
    assert_eq!(ids(&folder, "--index name --reverse --offset 1 --where id < 4"), "13");
    assert_eq!(folder.ok("scan db t --count --where name LIKE 'pen%'"), "2\n");
    assert_eq!(folder.ok("scan db t --count --from 2 --where sold"), "1\n");
    assert_eq!(folder.ok("scan db t --count --offset 3 --limit 2"), "1\n");
    folder.fails("scan db t --columns id,di", 2, "there is no column \"di\"");
    folder.fails("scan db t --columns id,ID", 2, "twice");
}

#[test]
fn a_delete_takes_a_condition_with_bounds_or_in_batches() {
    let folder = items();
    assert_eq!(folder.ok("delete db t --from 2 --where \"unit price\" < 100"), "deleted 1 row\n");
    assert_eq!(ids(&folder, "--index name"), "341");

    let lines = (0..8000).map(|n| format!("{n},{}\n", n % 4));
    folder.write("many", "n,rest\n".to_owned() + &lines.collect::<String>());
    folder.ok("load db hidden many --index rest");
    let (code, out, said) = folder.run("delete db hidden --memory 1MiB --where rest <> 1");
    assert_eq!((code, &*out, said.contains("batches")), (0, "deleted 6000 rows\n", true));
    assert_eq!(folder.ok("scan db hidden --count --where rest = 1"), "2000\n");
    folder.ok("check db");
}

#[test]
fn an_index_column_may_descend() {
    let folder = items();
    for _ in 0..2 {
        folder.ok("load db t in --on-duplicate skip --index name:desc --index sold:DESC,id");
    }
    assert_eq!(
        ["name", "NAME:desc"].map(|it| ids(&folder, &format!("--index {it}"))),
        ["3412", "2143"]
    );
    assert_eq!(ids(&folder, "--index sold"), "1423");
    assert_eq!(folder.ok("stat db").matches("index: sold:desc,id").count(), 1);
    folder.fails("scan db t --index sold,id:desc", 1, "\"sold:desc,id\"");

    folder.write("in", "id,id:desc\n1,b\n2,c\n3,a\n");
    folder.ok("load other t in --index id:desc");
    assert_eq!(folder.ok("scan other t --columns id --index id:desc"), "id\n3\n1\n2\n");
}

#[test]
fn stat_shows_expiry_old_rows_and_the_schema_version() {
    let folder = Folder::new();
    let schema = Schema::new().nullable("until", ColumnType::Timestamp).expiry("until");
    let schema =
        schema.feed_old_rows(true).index(fewsync::Index::new("i", ["until"]).descending("until"));
    let db = Database::open(folder.path("db")).unwrap();
    db.transact(|txn| txn.create_table("t", schema.clone()).map(drop)).unwrap();
    db.close().unwrap();
    let text = folder.ok("stat db");
    for line in ["schema version  0\n", "expiry: until\n", "change feed: gives old rows\n"] {
        assert!(text.contains(line), "{text}");
    }
    let stat: serde_json::Value = serde_json::from_str(&folder.ok("stat db --json")).unwrap();
    let (version, table) = (&stat["schema_version"], &stat["tables"][0]);
    let shown =
        [version, &table["expiry"], &table["feed_old_rows"], &table["indexes"][0]["descending"]];
    assert_eq!(json!(shown), json!([0, "until", true, ["until"]]));
}
