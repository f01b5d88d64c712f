//! Each serde form, in each shape of row and each type of column, is either refused by the column's
//! name, or reads back and finds its row as a key.

use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use fewsync::ColumnType::{
    self, Boolean, Bytes, Date, Decimal, Float, Integer, Json, Text, Timestamp, Unsigned,
};
use fewsync::{Index, Result, Row, Scan, Schema, TableMut, Value};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::{assert_blames, rows, stored, with_table};

const VALUES_PER_FORM: usize = 12;

trait Form: Serialize + DeserializeOwned + PartialEq + Debug + Clone {}
impl<T: Serialize + DeserializeOwned + PartialEq + Debug + Clone> Form for T {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Plain<T> {
    v: T,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Aliased<T> {
    #[serde(alias = "former")]
    v: Option<Newtype<T>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Newtype<T>(T);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    inner: Plain<T>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Optional<T> {
    #[serde(flatten)]
    inner: Option<Plain<T>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "tag")]
enum Tagged<T> {
    With { v: T },
}

/// `fits` are the types of column that take every value of `make`. The others must take none,
/// except JSON, which takes any that serde can write.
fn check<T: Form>(fits: &[ColumnType], make: impl Fn(&mut Rng) -> T) {
    check_json(&make);
    for &kind in ColumnType::ALL.iter().filter(|kind| **kind != Json) {
        let schema = Schema::new().column("v", kind).nullable("tag", Text).key(["v"]);
        let mut rng = Rng::with_seed(7);
        with_table(schema.index(Index::new("by_v", ["v"])), |table| {
            for _ in 0..VALUES_PER_FORM {
                let (v, fits) = (make(&mut rng), fits.contains(&kind));
                check_shapes(table, fits, &v);
                if fits {
                    check_key(table, &v);
                } else {
                    assert_blames(table.get((&v,)), "v");
                    assert_blames(table.delete_rows(Scan::all().prefix((&v,))), "v");
                }
            }
        });
        if fits.contains(&kind) {
            check_default(kind, &make(&mut rng));
        }
    }
}

fn check_json<T: Form>(make: impl Fn(&mut Rng) -> T) {
    let mut rng = Rng::with_seed(7);
    with_table(Schema::new().column("v", Json).nullable("tag", Text).key(["tag"]), |table| {
        for v in (0..VALUES_PER_FORM).map(|_| make(&mut rng)) {
            check_shapes(table, serde_json::to_string(&v).is_ok(), &v);
        }
    });
    let v = make(&mut rng);
    if serde_json::to_string(&v).is_ok() {
        check_default(Json, &v);
    }
}

fn check_shapes<T: Form>(table: &mut TableMut<'_>, fits: bool, v: &T) {
    check_row(table, fits, (v.clone(),));
    check_row(table, fits, Plain { v: v.clone() });
    check_row(table, fits, Aliased { v: Some(Newtype(v.clone())) });
    check_row(table, fits, Flattened { inner: Plain { v: v.clone() } });
    check_row(table, fits, Optional { inner: Some(Plain { v: v.clone() }) });
    check_row(table, fits, Tagged::With { v: v.clone() });
}

fn check_default<T: Form>(kind: ColumnType, v: &T) {
    let default = Value::of_type(kind, v).unwrap();
    let row = stored(Schema::new().column("id", Integer).defaulted("v", kind, default), (1,));
    assert_eq!(&row.get::<T>("v").unwrap(), v, "{kind}");
}

fn check_row<R: Form>(table: &mut TableMut<'_>, fits: bool, row: R) {
    let outcomes = [table.insert(&row), table.upsert(&row), table.replace(&row)];
    let kind = table.schema().columns[0].column_type;
    assert_eq!(
        outcomes.each_ref().map(Result::is_ok),
        [fits; 3],
        "{row:?} in {kind}: {outcomes:?}"
    );
    if fits {
        assert_eq!(only_row(table).decode::<R>().map_err(|e| e.to_string()), Ok(row), "{kind}");
        table.delete_rows(Scan::all()).unwrap();
    } else {
        outcomes.into_iter().for_each(|outcome| assert_blames(outcome, "v"));
    }
}

fn only_row(table: &mut TableMut<'_>) -> Row {
    let [row] = rows(table, Scan::all()).unwrap().try_into().unwrap();
    row
}

fn check_key<T: Form>(table: &mut TableMut<'_>, v: &T) {
    table.insert((v,)).unwrap();
    assert_eq!(&table.get(v).unwrap().unwrap().get::<T>("v").unwrap(), v);
    assert!(table.view().get_many([Plain { v }]).unwrap()[0].is_some(), "{v:?}");
    for scan in [Scan::all(), Scan::index("by_v")] {
        let bounded = [
            scan.clone().prefix(v),
            scan.clone().prefix((v,)),
            scan.clone().from(v).to(v),
            scan.clone().after(v),
            scan.before(v),
        ];
        let counts = bounded.map(|scan| rows(table, scan).unwrap().len());
        assert_eq!(counts, [1, 1, 1, 0, 0], "{v:?}");
    }
    assert!(table.delete(v).unwrap(), "{v:?}");
}

/// Often at midnight or on a whole second, where the printed forms differ.
fn instant(rng: &mut Rng) -> fewsync::Timestamp {
    let seconds = rng.i64(0..8_000_000_000);
    let (seconds, nanos) = match rng.u8(..3) {
        0 => (seconds - seconds % 86_400, 0),
        1 => (seconds, 0),
        _ => (seconds, rng.u32(..1_000_000_000)),
    };
    fewsync::Timestamp::new(seconds, nanos).unwrap()
}

/// Often empty, or valid as text.
fn bytes(rng: &mut Rng) -> Vec<u8> {
    let most = if rng.bool() { 127 } else { 255 };
    (0..rng.usize(..4)).map(|_| rng.u8(..=most) * rng.u8(..2)).collect()
}

const ANY_TIME: &[ColumnType] = &[Text, Bytes, Timestamp];
const ANY_DATE: &[ColumnType] = &[Text, Bytes, Timestamp, Date];

#[test]
fn numbers() {
    check(&[Integer, Float, Decimal], |rng| rng.i64(-1 << 53..0));
    check(&[Integer, Float, Decimal, Unsigned], |rng| rng.i64(0..1 << 53));
    check(&[Integer, Float, Decimal, Unsigned], |rng| rng.u16(..));
    check(&[Float, Decimal], |rng| f64::from(rng.i8(..)) / 2.0);
    check(&[Float, Decimal], Rng::f32);
    check(&[Float, Decimal], Rng::f64);
    check(&[Boolean], Rng::bool);
    check(&[Text, Bytes, Decimal], |rng| rust_decimal::Decimal::new(rng.i64(..), rng.u32(..9)));
    check(&[Unsigned, Decimal], |rng| rng.u64(1 << 63..));
    check(&[Text, Bytes, Decimal], |rng| {
        fewsync::Decimal::new(rng.i128(..) / 2, rng.u32(..=38)).unwrap()
    });
}

#[test]
fn text() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Colour {
        Red,
        Green,
    }
    check(&[Text, Bytes], |rng| String::from_utf8_lossy(&bytes(rng)).replace(char::is_numeric, ""));
    check(&[Text, Bytes], |rng| rng.char(..));
    check(&[Text, Bytes], |rng| if rng.bool() { Colour::Red } else { Colour::Green });
    check(&[Text, Bytes], |rng| Ipv4Addr::from(rng.u32(..)));
}

#[test]
fn lists() {
    check(&[Bytes], bytes);
    check(&[Bytes], |rng| [rng.u8(..), 0]);
    check(&[], |rng| bytes(rng).into_iter().map(u32::from).collect::<Vec<_>>());
    check(&[], |rng| vec![String::new(); rng.usize(..2)]);
}

#[test]
fn uuids() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Compact(#[serde(with = "uuid::serde::compact")] Uuid);
    let uuid = |rng: &mut Rng| Uuid::from_u128(rng.u128(..) >> rng.u32(..128));
    check(&[Text, Bytes, ColumnType::Uuid], uuid);
    check(&[Text, Bytes, ColumnType::Uuid], |rng| uuid(rng).braced());
    check(&[Bytes, ColumnType::Uuid], |rng| Compact(uuid(rng)));
}

#[test]
fn nested_values() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Named(String),
        Pair(u64, f64),
        Group { parts: Vec<Plain<Option<bool>>> },
    }
    check(&[], |rng| match rng.u8(..3) {
        0 => Shape::Named(rng.char(..).into()),
        1 => Shape::Pair(rng.u64(..), rng.f64() * 1e-200),
        _ => Shape::Group { parts: vec![Plain { v: rng.bool().then_some(true) }] },
    });
    check_json(|rng| json!({ "a": [rng.i64(..), null, { "b": rng.f64() }] }));
}

#[test]
fn standard_times() {
    let duration = |at: fewsync::Timestamp| Duration::new(at.seconds() as u64, at.nanos());
    check(&[Timestamp], instant);
    check(&[Timestamp], |rng| SystemTime::UNIX_EPOCH + duration(instant(rng)));
    check(&[], |rng| SystemTime::UNIX_EPOCH - Duration::from_secs(rng.u64(1..1000)));
    check(&[], |rng| duration(instant(rng)));
}

#[test]
fn chrono_times() {
    let utc = |rng: &mut Rng| {
        let at = instant(rng);
        chrono::DateTime::from_timestamp(at.seconds(), at.nanos()).unwrap()
    };
    let zone = |rng: &mut Rng| chrono::FixedOffset::east_opt(rng.i32(-48..48) * 900).unwrap();
    check(ANY_TIME, utc);
    check(ANY_TIME, |rng| utc(rng).with_timezone(&zone(rng)));
    check(ANY_TIME, |rng| utc(rng).naive_utc());
    check(ANY_DATE, |rng| utc(rng).date_naive());
    check(&[Text, Bytes], |rng| utc(rng).time());
}

#[test]
fn jiff_times() {
    let utc = |rng: &mut Rng| instant(rng).to_string().parse::<jiff::Timestamp>().unwrap();
    let zoned = |rng: &mut Rng| utc(rng).to_zoned(jiff::tz::TimeZone::fixed(jiff::tz::offset(2)));
    check(ANY_TIME, utc);
    check(ANY_TIME, |rng| zoned(rng).datetime());
    check(ANY_DATE, |rng| zoned(rng).date());
    check(&[Text, Bytes], zoned);
}

#[test]
fn time_crate_times() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Rfc3339(#[serde(with = "time::serde::rfc3339")] time::OffsetDateTime);
    let utc = |rng: &mut Rng| {
        let at = instant(rng);
        time::OffsetDateTime::UNIX_EPOCH + Duration::new(at.seconds() as u64, at.nanos())
    };
    check(ANY_TIME, |rng| Rfc3339(utc(rng)));
    check(ANY_DATE, |rng| utc(rng).date());
    check(ANY_TIME, |rng| {
        let at = utc(rng);
        at.date().with_time(at.time())
    });
    check(&[Text, Bytes], utc);
}

/// A JSON value takes any form, so it reads what the column holds, whatever it was before.
#[test]
fn json_values() {
    let cases = [
        (json!(5), Integer, json!(5)),
        (json!(5), Float, json!(5.0)),
        (json!(0.5), Float, json!(0.5)),
        (json!(true), Boolean, json!(true)),
        (json!("a"), Text, json!("a")),
        (json!("a"), Bytes, json!([97])),
        (json!([]), Bytes, json!([])),
        (json!([0, 255]), Bytes, json!([0, 255])),
        (json!("2026-01-31"), Timestamp, json!("2026-01-31T00:00:00Z")),
    ];
    for (given, kind, read) in cases {
        with_table(Schema::new().column("v", kind).key(["v"]), |table| {
            table.insert(json!({ "v": given })).unwrap();
            for key in [&given, &read] {
                let row = table.get((key,)).unwrap().unwrap();
                assert_eq!(row.decode::<serde_json::Value>().unwrap(), json!({ "v": read }));
            }
            assert_blames(table.insert(json!({ "v": [256] })), "v");
            assert_blames(table.insert(json!({ "v": { "nested": 1 } })), "v");
        });
    }
}
