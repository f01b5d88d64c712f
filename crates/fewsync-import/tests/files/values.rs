//! Markers of null, decimal marks, and columns that only `types` can announce.

use fewsync::ColumnType;
use fewsync_import::DecimalMark::{Comma, Point};

use super::Fixture;

#[test]
fn markers_are_null_in_every_column_but_not_in_the_header() {
    let mut fixture = Fixture::new();
    fixture.read.nulls = vec!["NA".into(), "-999".into()];
    let table = fixture.load("n,NA\n1, NA \n\"NA\",NAB\n-999,NA\n").unwrap();
    assert_eq!(table, "n:integer NA:text\n1|\n|NAB\n|");
    assert!(fixture.load("{\"n\":-999,\"NA\":\"NA\"}").unwrap().ends_with("\n|\n|"));

    let mut fixture = Fixture::new();
    (fixture.read.nulls, fixture.read.no_header) = (vec!["NA".into()], true);
    assert_eq!(fixture.load("1,NA\n").unwrap(), "column_1:integer column_2:text\n1|");
}

#[test]
fn thousands_are_read_only_in_declared_columns() {
    let mut fixture = Fixture::new();
    fixture.read.decimal_mark = Some(Comma);
    fixture.options.types = vec![("c".into(), ColumnType::Integer)];
    let table = fixture.load("a;b;c;d\n2,5;1.500;1.500;x,y\n").unwrap();
    assert_eq!(table, "a:float b:text c:integer d:text\n2.5|1.500|1500|x,y");
    assert!(fixture.load("{\"a\":1.125}").unwrap().ends_with("\n1.125|||"));
}

#[test]
fn marks_of_thousands_must_stand_where_they_belong() {
    let cases = [
        (Point, "-1,234,567.5", Some("-1234567.5")),
        (Point, "12,34,567", Some("1234567.0")),
        (Comma, "1\u{a0}234,50", Some("1234.5")),
        (Point, "1,5", None),
        (Point, "0,500", None),
        (Point, "1.234,5", None),
        (Comma, "1.5", None),
        (Comma, "1,2,3", None),
    ];
    for (mark, text, expected) in cases {
        let mut fixture = Fixture::new();
        fixture.read.decimal_mark = Some(mark);
        fixture.options.types = vec![("x".into(), ColumnType::Float)];
        match (fixture.load(format!("x\n\"{text}\"\n")), expected) {
            (Ok(table), Some(number)) => assert_eq!(table, format!("x:float\n{number}")),
            (Err(error), None) => assert!(error.contains("does not fit"), "{error}"),
            (outcome, _) => panic!("{text}: {outcome:?}"),
        }
    }
}

#[test]
fn a_decimal_comma_is_not_taken_for_the_separator() {
    let mut fixture = Fixture::new();
    (fixture.read.decimal_mark, fixture.read.no_header) = (Some(Comma), true);
    assert_eq!(fixture.load("1,5;2,5\n").unwrap(), "column_1:float column_2:float\n1.5|2.5");
}

#[test]
fn commas_that_could_be_decimal_marks_leave_the_separator_in_doubt() {
    let mut fixture = Fixture::new();
    fixture.read.no_header = true;
    let input = "1,5;2,5\n3,25;4,5\n";
    assert!(fixture.load(input).unwrap_err().contains("choose with --separator"));
    fixture.read.separator = Some(b';');
    assert_eq!(fixture.load(input).unwrap(), "column_1:text column_2:text\n1,5|2,5\n3,25|4,5");

    let mut fixture = Fixture::new();
    fixture.read.no_header = true;
    assert!(fixture.load("1,red;tan,5\n").unwrap().ends_with("\n1|red;tan|5"));
}

#[test]
fn the_flags_in_a_note_fit_the_values() {
    let cases = [
        ("1.250\n12.500", "--decimal-mark . --types x=float or --decimal-mark , --types x=integer"),
        ("1.250\n0.500", "with --types x=float"),
        ("1.50\n7", "with --types x=float"),
        ("#N/A\n5\n#DIV/0!\n7", "with --null '#N/A' --null '#DIV/0!' --types x=integer"),
    ];
    for (values, flags) in cases {
        let mut fixture = Fixture::new();
        fixture.load(format!("x\n{values}\n")).unwrap();
        assert!(fixture.notices.ends_with(flags), "{}", fixture.notices);
    }
}

#[test]
fn a_declared_key_that_never_comes_is_told() {
    let mut fixture = Fixture::new();
    fixture.options.types = vec![("typo".into(), ColumnType::Integer)];
    assert!(fixture.load("{\"a\":1}\n").unwrap_err().contains("no column \"typo\""));
    fixture.load(format!("{{\"a\":\"{}\"}}\n", "x".repeat(1000)).repeat(5000)).unwrap();
    assert!(fixture.notices.contains("no object has the key \"typo\""), "{}", fixture.notices);
}
