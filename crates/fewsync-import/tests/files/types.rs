//! The types that are never guessed: UUID, decimal, unsigned, date and JSON.

use fewsync::ColumnType::{self, Date, Decimal, Integer, Json, Unsigned, Uuid};
use fewsync::Schema;
use fewsync_import::DecimalMark::Comma;

use super::{Fixture, loaded};

const ID: &str = "67e55044-10b1-426f-9247-bb680e5fe0c8";

fn declaring(column_type: ColumnType) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.options.types = vec![("v".into(), column_type)];
    fixture
}

#[test]
fn they_are_not_guessed() {
    let table = loaded(format!("a,b,c,d,e\n{ID},1.10,{},2026-01-31,[1]\n", u64::MAX));
    assert!(table.starts_with("a:text b:text c:text d:text e:text\n"), "{table}");
}

#[test]
fn a_field_loads_exactly_or_not_at_all() {
    let long = "12345678901234567890.123456789012345670";
    let cases = [
        (Uuid, "{67E55044-10B1-426F-9247-BB680E5FE0C8}", Some(ID)),
        (Uuid, &ID.replace('-', ""), Some(ID)),
        (Uuid, &ID[1..], None),
        (Decimal, &long[1..], Some(&long[1..])),
        (Decimal, &format!("{long}1"), None),
        (Decimal, " +1.50E2 ", Some("150")),
        (Unsigned, "18446744073709551615", Some("18446744073709551615")),
        (Unsigned, "18446744073709551616", None),
        (Unsigned, "-1", None),
        (Date, "2026-01-31 00:00:00", Some("2026-01-31")),
        (Date, "2026-01-31T00:00:01Z", None),
        (Date, "01/02/2026", None),
        (Json, "{ \"a\" : 1.10 }", Some("{\"a\":1.10}")),
        (Json, "{a:1}", None),
        (Json, "", Some("")),
    ];
    for (column_type, field, expected) in cases {
        match (declaring(column_type).load(format!("n\tv\n1\t{field}\n")), expected) {
            (Ok(table), Some(value)) => assert!(table.ends_with(&format!("|{value}")), "{table}"),
            (Err(error), None) => assert!(error.contains(&format!("the type {column_type} ("))),
            (outcome, _) => panic!("{field} as {column_type}: {outcome:?}"),
        }
    }
}

#[test]
fn json_lines_keep_their_digits_and_their_kinds() {
    let table = declaring(Decimal).load("{\"v\":0.10000000000000000001}\n{\"v\":\"2.50\"}");
    assert_eq!(table.unwrap(), "v:decimal\n0.10000000000000000001\n2.50");
    let values = ["[1, {\"a\": 1.10}]", "\"[1]\"", "\"\"", "7", "null"];
    let lines = values.map(|value| format!("{{\"v\":{value}}}\n")).concat();
    let table = declaring(Json).load(lines).unwrap();
    assert_eq!(table, "v:json\n[1,{\"a\":1.10}]\n\"[1]\"\n\"\"\n7\n");
}

#[test]
fn a_json_column_that_is_not_nullable_takes_null_as_a_value() {
    let mut fixture = Fixture::new();
    let schema = Schema::new().column("n", Integer).defaulted("v", Json, 0);
    fixture.db.transact(|txn| txn.create_table("t", schema.clone()).map(drop)).unwrap();
    let table = fixture.load("{\"n\":1,\"v\":null}\n{\"n\":2}").unwrap();
    assert_eq!(table, "n:integer v:json\n1|null\n2|0");
}

#[test]
fn a_decimal_mark_applies_and_is_advised() {
    let (mut fixture, input) = (declaring(Decimal), "n;v\n1;1.250,50\n");
    let error = fixture.load(input).unwrap_err();
    assert!(error.contains("--decimal-mark , --types v=decimal"), "{error}");
    fixture.read.decimal_mark = Some(Comma);
    assert_eq!(fixture.load(input).unwrap(), "n:integer v:decimal\n1|1250.50");
}
