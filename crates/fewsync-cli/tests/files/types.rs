//! UUIDs, decimals, unsigned integers, dates and JSON, in and out.

use crate::folder::Folder;

const TYPES: &str = "--types id=uuid,total=decimal,hash=unsigned,day=date,more=json";
const ORDERS: &str = r#"id,total,hash,day,more
00000000-0000-0000-0000-00000000000a,100.00,18446744073709551615,1969-12-31,"{""z"":[1.10,""a,b""],""a"":null}"
67e55044-10b1-426f-9247-bb680e5fe0c8,9.990,0,2026-01-31,"""text"""
ffffffff-ffff-ffff-ffff-ffffffffffff,-12345678901234567890.123456789,9,,
"#;

fn orders() -> Folder {
    let folder = Folder::new();
    folder.write("in", ORDERS);
    folder.ok(&format!("load db t in --key id --index total --index hash --index day {TYPES}"));
    folder
}

#[test]
fn what_scan_prints_loads_back_the_same() {
    let folder = orders();
    for format in ["csv", "jsonl"] {
        folder.write("out", folder.ok(&format!("scan db t --format {format}")));
        folder.ok(&format!("load db {format} out {TYPES}"));
        assert_eq!(folder.ok(&format!("scan db {format}")), ORDERS);
        // A table that has the types needs no flag.
        folder.ok("load db t out --on-duplicate replace");
        assert_eq!(folder.ok("scan db t"), ORDERS);
    }
    let first = folder.ok("scan db t --format jsonl --limit 1");
    let rest = r#""100.00","hash":18446744073709551615,"day":"1969-12-31","more":{"z":[1.10,"a,b"],"a":null}}"#;
    assert!(first.trim_end().ends_with(rest), "{first}");
    folder.ok("check db");
}

#[test]
fn keys_and_bounds_are_in_the_natural_order() {
    let folder = orders();
    let ids = |arguments: &str| -> String {
        folder.ok(arguments).lines().skip(1).map(|line| &line[..1]).collect()
    };
    assert_eq!(ids("get db t 67E5504410B1426F9247BB680E5FE0C8"), "6");
    assert_eq!(ids("scan db t --index total --from 9.99 --to 100"), "60");
    assert_eq!(ids("scan db t --index hash --from 1"), "f0");
    assert_eq!(ids("scan db t --index day --from 1900-01-01 --to 2026-01-30"), "0");
    assert_eq!(ids("scan db t --where total >= 9.99 AND hash > 9223372036854775808"), "0");
    assert_eq!(ids("scan db t --where day < '2026-01-31' OR more IS NULL"), "0f");
    assert_eq!(ids("scan db t --where id > '67e55044-10b1-426f-9247-bb680e5fe0c8'"), "f");
    assert_eq!(
        folder.ok("scan db t --index total --from 0 --columns total"),
        "total\n9.990\n100.00\n"
    );
    folder.fails("scan db t --where more = '1'", 2, "IS [NOT] NULL");
    folder.fails("get db t 67e55044", 2, "does not fit the type uuid");
}
