//! What a JSON column takes, stores and refuses.

use std::collections::BTreeMap;

use fewsync::ColumnType::{Integer, Json};
use fewsync::limits::MAX_JSON_DEPTH;
use fewsync::{ErrorKind, Scan, Schema, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::{assert_blames, rows, stored, with_table};

fn schema() -> Schema {
    Schema::new().column("id", Integer).nullable("v", Json).key(["id"])
}

fn value_of(v: impl Serialize) -> Value {
    stored(schema(), (1, v)).values().unwrap().remove(1)
}

fn text(json: &str) -> Value {
    Value::Json(json.into())
}

#[test]
fn none_is_null_and_json_has_a_null_of_its_own() {
    assert_eq!([value_of(None::<u8>), value_of(Value::Null)], [Value::Null, Value::Null]);
    assert_eq!([value_of(json!(null)), value_of([None::<u8>])], ["null", "[null]"].map(text));
    for given in [None, Some(json!(null)), Some(json!([null]))] {
        assert_eq!(stored(schema(), (1, &given)).decode::<(i64, _)>().unwrap(), (1, given));
    }
    let row = stored(schema(), json!({ "id": 1, "v": null }));
    assert_eq!(row.decode::<(i64, Option<Vec<u8>>)>().unwrap(), (1, None));
    with_table(Schema::new().column("v", Json), |table| {
        assert_blames(table.insert((None::<u8>,)), "v");
    });
}

#[test]
fn strings_are_quoted_and_json_text_keeps_its_digits() {
    assert_eq!(value_of("[1]"), text(r#""[1]""#));
    let (given, kept) = ("{ \"z\": 1.10,\n \"a\": 1e400 }", r#"{"z":1.10,"a":1e400}"#);
    assert_eq!(value_of(text(given)), text(kept));
    let row = stored(schema(), (1, RawValue::from_string(given.into()).unwrap()));
    assert_eq!(row.get::<&RawValue>("v").unwrap().get(), kept);
    assert_eq!(serde_json::to_string(&row.values().unwrap()).unwrap(), format!("[1,{kept}]"));
    let bare = stored(Schema::new().column("v", Json), "a\"b");
    assert_eq!(bare.decode::<String>().unwrap(), "a\"b");
}

#[test]
fn wide_integers_and_map_keys_read_back() {
    let numbers = (u64::MAX, i128::MIN, BTreeMap::from([(-1, u128::MAX)]));
    assert_eq!(stored(schema(), (1, &numbers)).decode::<(i64, _)>().unwrap(), (1, numbers));
    assert_eq!(stored(schema(), (1, u128::MAX)).get::<u128>("v").unwrap(), u128::MAX);
}

#[test]
fn what_would_not_read_back_is_refused() {
    with_table(schema(), |table| {
        assert_blames(table.insert((1, f64::NAN)), "v");
        assert_blames(table.insert((1, [Some(f32::INFINITY)])), "v");
        assert_blames(table.insert((1, BTreeMap::from([((1, 2), 3)]))), "v");
        assert_blames(table.insert((1, text("{"))), "v");
        assert!(rows(table, Scan::all()).unwrap().is_empty());
    });
    let unfit = Schema::new().defaulted("v", Json, text("{"));
    assert_blames(crate::open().write().unwrap().create_table("t", unfit), "v");
}

#[test]
fn nesting_is_limited_to_what_reads_back() {
    /// It nests without end.
    struct Endless;
    impl Serialize for Endless {
        fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
            out.serialize_newtype_variant("Endless", 0, "In", self)
        }
    }
    let deepest = (0..MAX_JSON_DEPTH).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(stored(schema(), (1, &deepest)).get::<serde_json::Value>("v").unwrap(), deepest);
    with_table(schema(), |table| {
        for refused in [table.insert((1, [&deepest])), table.insert((1, Endless))] {
            let error = refused.unwrap_err();
            assert_eq!((error.kind(), error.column()), (ErrorKind::Limit, Some("v")));
        }
    });
}

#[test]
fn fields_reach_the_column_by_name() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Reversed {
        v: Vec<String>,
        id: i64,
    }
    let row = Reversed { v: vec!["a".into()], id: 1 };
    with_table(schema(), |table| {
        table.insert(&row).unwrap();
        table.insert(json!({ "v": ["a"], "id": 2 })).unwrap();
        // A whole row serves as its own key.
        assert_eq!(table.get(&row).unwrap().unwrap().decode::<Reversed>().unwrap(), row);
        assert_eq!(table.get(2).unwrap().unwrap().get::<Vec<String>>("v").unwrap(), row.v);
        assert_blames(table.get(2).unwrap().unwrap().get::<Vec<u8>>("v"), "v");
    });
}
