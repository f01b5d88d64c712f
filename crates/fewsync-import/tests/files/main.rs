//! Files as people save them load like clean ones, or fail with a message that names the cause.

mod encodings;
mod headers;
mod types;
mod values;

use std::io::{Cursor, Read};

use fewsync::{ColumnType, Database, Options, Scan};
use fewsync_disk::{SimDisk, Volume};
use fewsync_import::{Event, LoadOptions, OnDuplicate, ReadOptions, Source, format_value, load};

const CLEAN: &str = "id,name,price\n1,\"Zoë, €\",2.5\n2,Bo,\n3,,-0.25\n";
const LOADED: &str = "id:integer name:text price:float\n1|Zoë, €|2.5\n2|Bo|\n3||-0.25";

struct Fixture {
    db: Database,
    read: ReadOptions,
    options: LoadOptions,
    notices: String,
    commits: Vec<u64>,
}

impl Fixture {
    fn new() -> Self {
        let db = Options::new().volume(Volume::new(SimDisk::new(1))).open("/db").unwrap();
        Self {
            db,
            read: ReadOptions::default(),
            options: LoadOptions::default(),
            notices: String::new(),
            commits: Vec::new(),
        }
    }

    fn load(&mut self, input: impl AsRef<[u8]>) -> Result<String, String> {
        self.load_from(Cursor::new(input.as_ref().to_vec()))
    }

    fn load_from(&mut self, input: impl Read + Send + 'static) -> Result<String, String> {
        let source = Source::new(input, &self.read).map_err(|error| error.to_string())?;
        let loaded = load(&self.db, "t", source, &self.options, &mut |event| match event {
            Event::Notice(notice) => self.notices += notice,
            Event::Committed(summary) => self.commits.push(summary.rows),
            _ => {}
        });
        loaded.map(|_| self.dump()).map_err(|error| error.to_string())
    }

    fn dump(&self) -> String {
        let table = self.db.snapshot().table("t").unwrap();
        let columns: Vec<_> = table
            .schema()
            .columns
            .iter()
            .map(|c| format!("{}:{}", c.name, c.column_type))
            .collect();
        let mut out = columns.join(" ");
        for row in table.scan(Scan::all()).unwrap() {
            for (number, value) in row.unwrap().values().unwrap().iter().enumerate() {
                out.push(if number == 0 { '\n' } else { '|' });
                format_value(value, &mut out);
            }
        }
        out
    }
}

fn loaded(input: impl AsRef<[u8]>) -> String {
    Fixture::new().load(input).unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// More than is examined for types.
fn many_rows() -> String {
    format!("n,pad\n{}", format!("1,{}\n", "x".repeat(997)).repeat(5000))
}

#[test]
fn every_way_to_save_a_file_gives_the_same_table() {
    let marked = format!("\u{feff}{CLEAN}");
    let texts = [
        CLEAN.into(),
        marked.clone(),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\n\n  \n,,\n"),
        CLEAN.replace('\n', ",\n"),
        "id;name;price\n1;Zoë, €;2.5\n2;Bo;\n3;;-0.25\n".into(),
        "id\tname\tprice\n1\tZoë, €\t2.5\n2\tBo\t\n3\t\t-0.25\n".into(),
        "sep=|\nid|name|price\n1|Zoë, €|2.5\n2|Bo|\n3||-0.25\n".into(),
        "id, name, price\n1, \"Zoë, €\", 2.5\n2, Bo, \n3, , -0.25\n".into(),
        "\"id\",\"name\",\"price\"\n\"1\",\"Zoë, €\",\"2.5\"\n\"2\",\"Bo\",\"\"\n\"3\",\"\",\"-0.25\"\n".into(),
        CLEAN.replace("id,name,price", " id ,name  , price").replace("2.5", " 2.5e0 "),
        format!("Price list\n{CLEAN}"),
        format!("Price list,,\n,,\n{CLEAN}"),
        format!("Prices, by name\nExported:,today\n\n{CLEAN}"),
        "{\"id\":1,\"name\":\"Zoë, €\",\"price\":2.50}\r\n\n{\"NAME\":\"Bo\",\"id\":2}\n{\"id\":3,\"name\":null,\"price\":-25e-2}".into(),
    ];
    let encoded = [
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        b"id,name,price\n1,\"Zo\xeb, \x80\",2.5\n2,Bo,\n3,,-0.25\n".to_vec(),
    ];
    for input in texts.map(String::into_bytes).into_iter().chain(encoded) {
        assert_eq!(Fixture::new().load(&input).as_deref(), Ok(LOADED), "{}", input.escape_ascii());
    }
}

#[test]
fn text_is_kept_exactly() {
    let input = "a,b\r\n\"one \r\n\"\"two\"\"\nthree\", padded \r\n5\" nail,x\r\n";
    assert_eq!(loaded(input), "a:text b:text\none \r\n\"two\"\nthree| padded \n5\" nail|x");
    assert_eq!(loaded("a\tb\n\"Hi\" she said\t1\n"), "a:text b:integer\n\"Hi\" she said|1");
    assert_eq!(loaded("name\nAda\nBo; Cy\nDi\nEd\n"), "name:text\nAda\nBo; Cy\nDi\nEd");
    assert_eq!(loaded("a,b\n\"\",2\n3,\n"), "a:text b:integer\n|2\n3|");
    assert_eq!(loaded("a,b\n1,\"\"\n2,3"), "a:integer b:text\n1|\n2|3");
    assert_eq!(loaded("{\"a\":\"\",\"b\":\" \"}"), "a:text b:text\n| ");
    assert_eq!(loaded(",value\n0,a\n1,b\n"), "column_1:integer value:text\n0|a\n1|b");
    assert_eq!(loaded("{\"a\":[1, {\"b\":2}],\"n\":\"7\"}"), "a:text n:text\n[1, {\"b\":2}]|7");
}

#[test]
fn a_number_is_inferred_only_where_nothing_is_lost() {
    let texts = [
        "00501",
        "+15551234",
        "1.10",
        "12E4",
        "-0",
        "1.",
        ".5",
        "NaN",
        "1,000",
        "9223372036854775808",
        "0.12345678901234567890",
        "2026-01-31",
    ];
    for text in texts {
        assert_eq!(loaded(format!("a,b\n\"{text}\",x\n")), format!("a:text b:text\n{text}|x"));
    }
    let typed = [
        ("-9223372036854775808", "integer"),
        ("0", "integer"),
        ("12.0", "float"),
        ("0.00001", "float"),
        ("0.30000000000000004", "float"),
        ("true", "boolean"),
        ("2026-01-31T08:15:00Z", "timestamp"),
    ];
    for (text, kind) in typed {
        assert_eq!(loaded(format!("a\n{text}\n")), format!("a:{kind}\n{text}"));
    }
    assert_eq!(loaded("a\n9007199254740993\n0.5\n"), "a:text\n9007199254740993\n0.5");
}

#[test]
fn guesses_are_told() {
    let mut fixture = Fixture::new();
    fixture.load(b"Title\nzip,city\n10001,Gen\xe8ve\n00501,x\nTotal,2\n").unwrap();
    for expected in [
        "header is taken to be line 2",
        "\"00501\" on line 4",
        "windows-1252",
        "line 5 looks like a total",
    ] {
        assert!(fixture.notices.contains(expected), "{}", fixture.notices);
    }
}

#[test]
fn declared_types_convert() {
    let mut fixture = Fixture::new();
    let types = [
        ColumnType::Integer,
        ColumnType::Float,
        ColumnType::Boolean,
        ColumnType::Timestamp,
        ColumnType::Bytes,
    ];
    fixture.options.types =
        ["A", "b ", "c", "d", "e"].map(String::from).into_iter().zip(types).collect();
    let dump = fixture.load("a,b,c,d,e\n007,1.10,Yes,2026-01-31 08:15,\\x00FF\n").unwrap();
    assert!(dump.ends_with("\n7|1.1|true|2026-01-31T08:15:00Z|\\x00ff"), "{dump}");
}

#[test]
fn what_is_ambiguous_or_malformed_is_named() {
    let cases: [(&[u8], &str); 17] = [
        (b"", "it is empty"),
        (
            b"a,b\n1,2\n\n3\n4,5\n",
            "line 4: the row that begins \"3\" has 1 field, and the header has 2",
        ),
        (b"a,b\r\n\"x\r\ny\",2\r\n1,2,3\r\n", "line 4: the row that begins \"1\" has 3 fields"),
        (b"a,b\nx,y,z\nu,v,w\n", "line 2: the row that begins \"x\" has 3 fields"),
        (b"a,b\n1,\"open\n2,x\n", "line 2: a quote is opened and never closed"),
        (b"\"a\"\t\"b\"\n\"1\"\t\"x\"\n\"2\"\t\"y", "line 3: a quote is opened and never closed"),
        (b"a\tb\n\"1\"\t\"x", "line 2: a quote is opened and never closed"),
        (b"a,b\n1,\"x\"y\n", "line 2: text follows a closing quote"),
        (b"a,A\n1,2\n", "columns 1 and 2 are both named"),
        (b"a,b;c\n1,2;3\n", "--separator"),
        (b"a,b\n\xc3\xa9,1\n\xe9,2\n", "line 3: this is not UTF-8"),
        (b"\xff\xfea\0\n\0\x00\xd8", "line 2: this is not UTF-16LE"),
        (b"PK\x03\x04rest", "Excel"),
        (b"[\n {\"a\": 1}\n]", "one JSON array"),
        (b"{\"a\":1}\n{\"a\":2},\n", "line 2: trailing characters"),
        (b"{\"a\":1,\"a\":2}\n", "line 1: the key \"a\" is there twice"),
        (b"{\"a\":1}\n7\n", "line 2: invalid type"),
    ];
    for (input, expected) in cases {
        let mut fixture = Fixture::new();
        let error = fixture.load(input).unwrap_err();
        assert!(error.contains(expected), "{error}");
        assert_eq!(fixture.db.snapshot().table_names(), [""; 0]);
    }
}

#[test]
fn a_late_misfit_names_its_line_column_and_remedy_and_leaves_whole_batches() {
    for (value, remedy) in
        [("1.5", "--types n=float"), ("007", "--types n=text"), ("many", "--types n=text")]
    {
        let mut fixture = Fixture::new();
        fixture.options.batch_rows = 2000.try_into().ok();
        let error = fixture.load(format!("{}{value},x\n", many_rows())).unwrap_err();
        assert!(error.starts_with("line 5002: column \"n\"") && error.contains(remedy), "{error}");
        assert_eq!(fixture.commits, [2000, 4000]);
        assert_eq!(fixture.db.check().unwrap().rows, 4000);
    }
}

#[test]
fn encodings_hold_beyond_the_start() {
    let legacy = [many_rows().as_bytes(), b"2,caf\xe9\n"].concat();
    let wide = utf16(&format!("\u{feff}{}2,café\n", many_rows()), u16::to_le_bytes);
    for input in [legacy, wide] {
        let mut fixture = Fixture::new();
        assert!(fixture.load(input).unwrap().ends_with("\n2|café"));
        assert!(fixture.commits.len() > 1 && fixture.commits.ends_with(&[5001]));
    }
}

#[test]
fn an_endless_record_is_refused() {
    for start in ["a,b\n1,\"", "{\"a\":1}\n"] {
        let error =
            Fixture::new().load_from(start.as_bytes().chain(std::io::repeat(b'x'))).unwrap_err();
        assert!(error.starts_with("line 2:") && error.contains("over the limit"), "{error}");
    }
}

#[test]
fn an_endless_row_of_separators_is_refused() {
    let error = Fixture::new().load_from(b"a,b\n1,2\n".chain(std::io::repeat(b','))).unwrap_err();
    assert!(error.contains("line 3: a record is over the limit of 65536 fields"), "{error}");
}

#[test]
fn a_first_object_may_be_longer_than_what_is_examined() {
    let text = "x".repeat(5 << 20);
    assert!(
        loaded(format!("\n{{\"a\":\"{text}\"}}\n{{\"a\":\"y\"}}")) == format!("a:text\n{text}\ny")
    );
    let (object, table) = (format!("{{\"a\":\"{text}\"}}"), format!("a:text\n{text}"));
    assert!(loaded(format!("\n{object}")) == table);
    let mut fixture = Fixture::new();
    fixture.read.skip_lines = Some(1);
    assert!(fixture.load(format!("{{\"title\":1}}\n{object}\n")).unwrap() == table);
}

#[test]
fn a_missing_key_gives_the_default_wherever_it_is_and_a_null_does_not() {
    let mut fixture = Fixture::new();
    let mut schema = fewsync::Schema::new()
        .column("id", ColumnType::Integer)
        .nullable("x", ColumnType::Integer)
        .key(["id"]);
    schema.columns[1].default = Some(7.into());
    let mut txn = fixture.db.write().unwrap();
    txn.create_table("t", schema).unwrap();
    txn.commit().unwrap();
    let table = fixture.load("{\"id\":1}\n{\"id\":2,\"x\":null}\n{\"id\":3}");
    assert_eq!(table.unwrap(), "id:integer x:integer\n1|7\n2|\n3|7");
}

#[test]
fn a_second_file_is_matched_by_column_name() {
    let mut fixture = Fixture::new();
    fixture.options.key = vec!["ID".into()];
    fixture.load(CLEAN).unwrap();
    fixture.options.indexes = vec![vec!["Price".into()]];
    assert_eq!(fixture.load("PRICE, Id\n1.50, 4\n").unwrap(), format!("{LOADED}\n4||1.5"));
    assert_eq!(fixture.db.check().unwrap().indexes, 1);
    assert!(fixture.load("id,colour\n5,red\n").unwrap_err().contains("no column \"colour\""));
    assert!(
        fixture.load("name\nno key\n").unwrap_err().contains("line 2: table \"t\", column \"id\"")
    );
    fixture.options.key = vec!["name".into()];
    assert!(fixture.load(CLEAN).unwrap_err().contains("already has the key \"id\""));
}

#[test]
fn duplicates_stop_or_are_skipped_or_replace() {
    let outcome = |on_duplicate| {
        let mut fixture = Fixture::new();
        fixture.options.key = vec!["k".into()];
        fixture.options.unique = vec![vec!["u".into()]];
        fixture.options.on_duplicate = on_duplicate;
        fixture.load("k,u\n1,a\n2,b\n1,c\n3,b\n")
    };
    assert!(
        outcome(OnDuplicate::Error)
            .unwrap_err()
            .starts_with("line 4: table \"t\" already has a row with k = 1")
    );
    assert_eq!(outcome(OnDuplicate::Skip).unwrap(), "k:integer u:text\n1|a\n2|b");
    assert_eq!(outcome(OnDuplicate::Replace).unwrap(), "k:integer u:text\n1|c\n3|b");
}

#[test]
fn options_override_detection() {
    let mut fixture = Fixture::new();
    (fixture.read.separator, fixture.read.skip_lines, fixture.read.no_header) =
        (Some(b';'), Some(1), true);
    assert_eq!(fixture.load("\"junk\n1,2;3\n").unwrap(), "column_1:text column_2:integer\n1,2|3");
    assert_eq!(loaded("only,header\n"), "only:text header:text");
}
