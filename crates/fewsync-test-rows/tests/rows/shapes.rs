//! Rows of several columns, in the shapes that serde's attributes give them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime};
use fewsync::ColumnType::{self, Bytes, Float, Integer, Text, Timestamp};
use fewsync::{Scan, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{assert_blames, rows, stored, with_table};

fn nullable(columns: &[(&str, ColumnType)]) -> Schema {
    columns.iter().fold(Schema::new(), |schema, (name, kind)| schema.nullable(*name, *kind))
}

#[track_caller]
fn assert_reads_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(schema: Schema, row: T) {
    assert_eq!(stored(schema, &row).decode::<T>().unwrap(), row);
}

#[test]
fn flattened_structs_may_mix_any_forms() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Times {
        day: NaiveDate,
        seen: SystemTime,
        local: Option<NaiveDateTime>,
        #[serde(rename(deserialize = "since"), alias = "start")]
        start: NaiveDateTime,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Rest {
        id: Uuid,
        raw: Vec<u8>,
        count: i64,
        ratio: f64,
        text: String,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Whole {
        due: NaiveDate,
        #[serde(flatten)]
        times: Times,
        #[serde(flatten)]
        rest: Rest,
    }
    let mut columns = [
        ("due", Timestamp),
        ("day", Timestamp),
        ("seen", Timestamp),
        ("local", Timestamp),
        ("start", Timestamp),
        ("id", Bytes),
        ("raw", Bytes),
        ("count", Float),
        ("ratio", Float),
        ("text", Bytes),
        ("unused", Timestamp),
    ];
    let day: NaiveDate = "2026-01-31".parse().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        rng.shuffle(&mut columns);
        let (seen, start) = (SystemTime::UNIX_EPOCH, day.into());
        let times = Times { day, seen, local: rng.bool().then_some(start), start };
        let rest = Rest { id: Uuid::max(), raw: vec![1], count: 3, ratio: 2.0, text: "é".into() };
        assert_reads_back(nullable(&columns), Whole { due: day, times, rest });
    }
}

#[test]
fn a_flattened_option_is_none_only_if_it_was_written_so() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Amount {
        Whole(i64),
        Real(f64),
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Payment {
        amount: Amount,
        #[serde(alias = "when")]
        day: NaiveDate,
        payer: Option<Uuid>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        receipt: Vec<u8>,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Retries {
        #[serde(default)]
        count: i64,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Audit {
        seen: SystemTime,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Order {
        due: NaiveDate,
        #[serde(flatten)]
        payment: Option<Payment>,
        #[serde(flatten)]
        audit: Audit,
        #[serde(flatten)]
        retries: Option<Retries>,
    }
    let mut columns = [
        ("due", Timestamp),
        ("amount", Float),
        ("day", Timestamp),
        ("payer", Bytes),
        ("receipt", Bytes),
        ("count", Float),
        ("seen", Timestamp),
        ("unused", Text),
    ];
    let day: NaiveDate = "2026-01-31".parse().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        rng.shuffle(&mut columns);
        let (payer, receipt) = (rng.bool().then(Uuid::max), vec![1; rng.usize(..2)]);
        let order = Order {
            due: day,
            payment: rng.bool().then_some(Payment {
                amount: Amount::Real(2.0),
                day,
                payer,
                receipt,
            }),
            audit: Audit { seen: SystemTime::UNIX_EPOCH },
            retries: rng.bool().then_some(Retries { count: 3 }),
        };
        let row = stored(nullable(&columns), &order);
        assert_eq!(row.decode::<Order>().unwrap(), order);
        assert_eq!(row.decode_partly::<Order>().unwrap(), order);
    }
}

#[test]
fn a_flattened_option_may_flatten_others() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Stamp {
        day: NaiveDate,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Review {
        by: Uuid,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        remark: String,
        #[serde(flatten)]
        stamp: Option<Stamp>,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Draft {
        #[serde(flatten)]
        review: Option<Review>,
    }
    let schema = || nullable(&[("day", Timestamp), ("remark", Text), ("by", Bytes)]);
    for stamp in [None, Some(Stamp { day: NaiveDate::default() })] {
        let review = Review { by: Uuid::max(), remark: String::new(), stamp };
        assert_reads_back(schema(), Draft { review: Some(review) });
    }
    assert_reads_back(schema(), Draft { review: None });
}

#[test]
fn an_untagged_enum_does_not_fall_to_a_variant_that_drops_a_value() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Task {
        Done { name: String, day: NaiveDate },
        Open { name: String },
    }
    let schema = || nullable(&[("name", Text), ("day", Timestamp)]);
    assert_reads_back(schema(), Task::Done { name: "a".into(), day: NaiveDate::default() });
    assert_reads_back(schema(), Task::Open { name: "a".into() });
}

#[test]
fn enums_may_have_their_tag_beside_the_content_or_none() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "tag", content = "raw")]
    enum Adjacent {
        Empty,
        Raw(Vec<u8>),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Named { tag: String },
        Raw { raw: Vec<u8>, day: NaiveDate },
    }
    let schema = || nullable(&[("raw", Bytes), ("tag", Text), ("day", Timestamp)]);
    assert_reads_back(schema(), Adjacent::Empty);
    assert_reads_back(schema(), Adjacent::Raw(vec![1]));
    assert_reads_back(schema(), Untagged::Named { tag: "a".into() });
    assert_reads_back(schema(), Untagged::Raw { raw: vec![1], day: NaiveDate::default() });
}

#[test]
fn what_a_row_left_out_is_left_out_again() {
    #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Sparse {
        a: i64,
        #[serde(default, alias = "old", skip_serializing_if = "Vec::is_empty")]
        raw: Vec<u8>,
    }
    let schema = || nullable(&[("a", Integer), ("b", Integer), ("raw", Bytes)]);
    assert_reads_back(schema(), Sparse::default());
    assert_reads_back(schema(), BTreeMap::from([("b".to_owned(), 1)]));
    assert_reads_back(schema(), (1, 2));
    assert_reads_back(schema(), vec![1]);
    assert_reads_back(schema(), Some((1, 2)));
}

#[test]
fn a_tuple_needs_each_column_that_is_required_or_asked_for() {
    with_table(nullable(&[("a", Integer)]).column("b", Integer).nullable("c", Text), |table| {
        table.insert((1, 2)).unwrap();
        let whole = rows(table, Scan::all()).unwrap().remove(0);
        let chosen = rows(table, Scan::all().columns(&["b", "c"])).unwrap().remove(0);
        for row in [whole, chosen] {
            assert!(row.decode::<(i64,)>().unwrap_err().to_string().contains("a tuple of 1"));
        }
    });
}

#[test]
fn a_bare_value_is_a_row_of_one_column() {
    let schema = |kind| nullable(&[("v", kind), ("other", Text)]);
    assert_reads_back(schema(Float), 5);
    assert_reads_back(schema(Integer), None::<i64>);
    assert_reads_back(schema(Bytes), Uuid::max());
    assert_reads_back(schema(Timestamp), SystemTime::UNIX_EPOCH + Duration::new(1, 2));
    assert_blames(stored(schema(Integer), 300).decode::<u8>(), "v");
}

#[test]
fn a_field_needs_a_column_under_one_of_its_names() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Renamed {
        #[serde(alias = "status", alias = "phase")]
        state: String,
        #[serde(alias = "remark")]
        note: Option<String>,
    }
    let row = stored(nullable(&[("status", Text), ("note", Text)]), ("new", "a"));
    let expected = Renamed { state: "new".into(), note: Some("a".into()) };
    assert_eq!(row.decode::<Renamed>().unwrap(), expected);

    let row = stored(nullable(&[("status", Text)]), ("new",));
    assert_blames(row.decode::<Renamed>(), "note");
    assert_eq!(row.decode_partly::<Renamed>().unwrap(), Renamed { note: None, ..expected });
}

#[test]
fn no_form_drops_part_of_a_value() {
    let columns = nullable(&[("n", Float), ("big", Float), ("at", Timestamp), ("raw", Bytes)]);
    let row = stored(columns, (0.5, 2_f64.powi(63), "2026-01-31T08:00:00Z", [255_u8]));
    assert_blames(row.get::<i64>("n"), "n");
    assert_blames(row.get::<i64>("big"), "big");
    assert_blames(row.get::<NaiveDate>("at"), "at");
    assert_blames(row.get::<String>("raw"), "raw");
    assert_blames(row.get::<[u8; 0]>("raw"), "raw");
}

#[test]
fn a_buffered_value_that_does_not_fit_names_its_column() {
    #[derive(Debug, Deserialize, Serialize)]
    struct Inner {
        raw: Vec<u8>,
        small: u8,
    }
    #[derive(Debug, Deserialize, Serialize)]
    struct Outer {
        #[serde(flatten)]
        inner: Inner,
    }
    let schema = || nullable(&[("raw", Bytes), ("small", Integer)]);
    assert_blames(stored(schema(), (b"a", 300)).decode::<Outer>(), "small");
    assert_blames(stored(schema(), ((), 1)).decode::<Outer>(), "raw");
}

#[test]
fn two_fields_cannot_share_a_column() {
    #[derive(Serialize)]
    struct Twice {
        id: i64,
        #[serde(flatten)]
        inner: BTreeMap<&'static str, i64>,
    }
    let row = Twice { id: 1, inner: [("id", 2)].into() };
    assert_blames(with_table(nullable(&[("id", Integer)]), |table| table.insert(row)), "id");
}

#[test]
fn a_timestamp_keeps_the_instant_and_text_keeps_the_offset() {
    let at = DateTime::parse_from_rfc3339("2026-03-01T00:30:00.000000001+05:30").unwrap();
    let row = stored(nullable(&[("instant", Timestamp), ("text", Text)]), (at, at));
    let (instant, text): (DateTime<FixedOffset>, DateTime<FixedOffset>) = row.decode().unwrap();
    assert_eq!(instant.to_rfc3339(), "2026-02-28T19:00:00.000000001+00:00");
    assert_eq!(text.to_rfc3339(), at.to_rfc3339());
}
