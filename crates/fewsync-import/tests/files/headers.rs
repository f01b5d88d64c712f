//! No header or row is dropped as a title, and no title is taken for the header in silence.

use super::{Fixture, loaded};

/// The table and the notices.
fn told(input: &str) -> (String, String) {
    let mut fixture = Fixture::new();
    let table = fixture.load(input).unwrap_or_else(|error| panic!("{input:?}: {error}"));
    (table, fixture.notices)
}

#[test]
fn titles_are_skipped_with_a_note() {
    let comments = "#rate:,50\n".repeat(30) + "t,x,y\n1,2,3\n1,2,4\n";
    let cases = [
        (
            "Fleet,,,\nship,port,flag,\nAda,Kiel,de,\nBea,Cork,ie,sold\n",
            2,
            "ship:text port:text flag:text column_4:text\nAda|Kiel|de|\nBea|Cork|ie|sold",
        ),
        ("Harvest,,\ncrop,2019,2020\nrye,7,9\n", 2, "crop:text 2019:integer 2020:integer\nrye|7|9"),
        ("Fleet\nAll ports\nDraft\nship;tons\nAda;9\n", 4, "ship:text tons:integer\nAda|9"),
        (
            "Fleet,,,\nship,tons,,\nAda,9,old,red\nBea,7,,\n",
            2,
            "ship:text tons:integer column_3:text column_4:text\nAda|9|old|red\nBea|7||",
        ),
        (
            "Year,2020\n\nship,port,flag\nAda,Kiel,de\n",
            3,
            "ship:text port:text flag:text\nAda|Kiel|de",
        ),
        ("\"Fleet\rof 2020\"\rship,tons\rAda,9\r", 3, "ship:text tons:integer\nAda|9"),
        (&comments, 31, "t:integer x:integer y:integer\n1|2|3\n1|2|4"),
    ];
    for (input, line, expected) in cases {
        let (table, notices) = told(input);
        assert_eq!(table, expected);
        assert!(notices.contains(&format!("header is taken to be line {line},")), "{notices}");
    }
}

#[test]
fn a_header_that_names_only_some_columns_is_kept_with_all_its_rows() {
    let cases = [
        (
            "ship,tons,,\nAda,9,old,red\nBea,7,,\nCat,5,,\n",
            "ship:text tons:integer column_3:text column_4:text\nAda|9|old|red\nBea|7||\nCat|5||",
        ),
        (
            "ship,port,,\nAda,Kiel,old,red\nBea,Cork,,\n",
            "ship:text port:text column_3:text column_4:text\nAda|Kiel|old|red\nBea|Cork||",
        ),
        (
            "#,ship,\n1,Ada,old\n2,Bea,new\n",
            "#:integer ship:text column_3:text\n1|Ada|old\n2|Bea|new",
        ),
        (
            "ship,tons,\n\nAda,9,\n\nBea,7,old\n\nCat,5,\n",
            "ship:text tons:integer column_3:text\nAda|9|\nBea|7|old\nCat|5|",
        ),
    ];
    for (input, expected) in cases {
        assert_eq!(loaded(input), expected);
    }
}

#[test]
fn rows_that_grow_wider_are_an_error_at_the_first_of_them() {
    let input = "no,ship\n1,Ada\n2,Bea\n3,Cat,old,red\n4,Dot,new,tan\n5,Eve,old,tan\n";
    let error = Fixture::new().load(input).unwrap_err();
    assert!(error.starts_with("line 4: the row that begins \"3\" has 4 fields"), "{error}");
}

#[test]
fn a_first_line_of_data_is_refused() {
    for input in [
        "3/1/2020,8:00:00,0.5\n3/1/2020,9:00:00,NaN\n",
        "0,0,7\n4,5,6\n",
        "Ada,9\nBea,7\n",
        "1,2\n",
    ] {
        let error = Fixture::new().load(input).unwrap_err();
        assert!(error.starts_with("line 1:") && error.contains("--no-header"), "{error}");
    }
}

#[test]
fn a_header_in_doubt_is_refused() {
    let inputs = [
        "Run 7,by Ada\nt,volts\n1,2\n3,4\n",
        "Fleet,summer,\nship,port,tons\nAda,Kiel,9\n",
        "no,ship\n1,Ada\n\nport,depth,open\nKiel,9,true\nCork,7,false\n",
        "ship,port,\nAda,Kiel,\n\nBea,Cork,sold\nCat,Oslo,sold\n",
        "Ship name,\nAda,\nBea,\nCat,sold\nDot,sold\n",
        "ship,\nAda,sold\nBea,\nCat,\n",
        "captain\nLee, Ann\nWu, Bo\n",
    ];
    for input in inputs {
        let error = Fixture::new().load(input).unwrap_err();
        assert!(error.contains("could be the header") && error.contains("--skip-lines"), "{error}");
    }
}

#[test]
fn weaker_signs_get_a_note() {
    let cases = [
        ("Fleet\n\nship\nAda\nBea\n", "if that is the header, use --skip-lines 2"),
        ("Fleet,summer\nship,tons\nAda,9\n", "if that is the header, use --skip-lines 1"),
        ("Fleet\nship\nAda\n", "if that is the header, use --skip-lines 1"),
        ("Fleet, by port\nship,port\nAda,Kiel\n", "if that is the header, use --skip-lines 1"),
        ("Port,Kiel\nBy,Bo\n\nship,tons\nAda,9\n", "if that is the header, use --skip-lines 3"),
        ("Ada,Kiel\nBea,Cork\nCat,Kiel\n", "if it is data, use --no-header"),
        ("Ada,NA,Kiel\nBea,7,Cork\nCat,5,Oslo\n", "if it is data, use --no-header"),
        ("Ada,,Kiel\nBea,7,Cork\nCat,5,Oslo\n", "if it is data, use --no-header"),
        ("Ada,9,Kiel\n", "if it is data, use --no-header"),
        ("crop,2019,2020\nrye,1900,2000\noat,7,9\npea,5,3\n", "if it is data, use --no-header"),
        ("crop,25%,50%,75%\nrye,7,9,4\n", "if it is data, use --no-header"),
        ("crop,10,20,30\nrye,7,9,4\n", "if it is data, use --no-header"),
        (",0,1\n0,5,6\n1,7,8\n", "if it is data, use --no-header"),
    ];
    for (input, expected) in cases {
        let notices = told(input).1;
        assert!(notices.contains(expected), "{input:?}: {notices}");
    }
    assert_eq!(told("ship,port\nAda,Kiel\nBea,Cork\n").1, "");
    assert_eq!(told(",ship\n0,Ada\n1,Bea\n").1, "");
}

#[test]
fn repeated_names_are_numbered_past_those_that_the_header_has() {
    let mut fixture = Fixture::new();
    fixture.read.allow_repeated_names = true;
    assert_eq!(
        fixture.load("x,x,x_2,X,x\n1,2,3,4,5\n").unwrap(),
        "x:integer x_3:integer x_2:integer X:integer x_4:integer\n1|2|3|4|5"
    );
}

#[test]
fn two_columns_never_load_into_one() {
    for input in ["x,X\n1,2\n", "{\"x\":1,\"X\":2}\n"] {
        let mut fixture = Fixture::new();
        fixture.load("x\n0\n").unwrap();
        fixture.read.allow_repeated_names = true;
        let error = fixture.load(input).unwrap_err();
        assert!(error.contains("both match the table's column \"x\""), "{error}");
    }
}
