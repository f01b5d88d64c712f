//! A `Uuid` as a key, where a `Bytes` column may hold its text or its 16 bytes.

use fewsync::ColumnType::{Bytes, Integer};
use fewsync::{Index, Scan, Schema, TableMut, Value};
use uuid::Uuid;

use crate::{assert_blames, rows, with_table};

fn id(number: u128) -> Uuid {
    Uuid::from_u128(number << 124 | 0xabc)
}

fn as_text(id: Uuid) -> Value {
    id.to_string().into()
}

fn as_bytes(id: Uuid) -> Value {
    id.as_bytes()[..].into()
}

fn numbers(table: &mut TableMut<'_>, scan: Scan<'_>) -> Vec<i64> {
    rows(table, scan).unwrap().iter().map(|row| row.get("n").unwrap()).collect()
}

fn pairs() -> Schema {
    Schema::new().column("a", Bytes).nullable("b", Bytes).column("n", Integer).key(["a", "b"])
}

#[test]
fn it_finds_its_row_in_either_form_of_each_column() {
    let forms = [as_text, as_bytes];
    for (a, b) in forms.into_iter().flat_map(|a| forms.map(|b| (a, b))) {
        with_table(pairs().index(Index::new("by_b", ["b"])), |table| {
            table.insert((a(id(1)), (), 0)).unwrap();
            for n in [2, 4, 12] {
                table.insert((a(id(1)), b(id(n)), n)).unwrap();
            }
            let row = table.get((id(1), id(4))).unwrap().unwrap();
            assert_eq!(row.decode::<(Uuid, Uuid, i64)>().unwrap(), (id(1), id(4), 4));
            let found = table.view().get_many([12, 3, 2].map(|n| (id(1), id(n)))).unwrap();
            let found = found.iter().map(|row| row.as_ref().map(|row| row.get("n").unwrap()));
            assert_eq!(found.collect::<Vec<_>>(), [Some(12), None, Some(2)]);

            assert_eq!(numbers(table, Scan::all().prefix(id(1))), [0, 2, 4, 12]);
            assert_eq!(numbers(table, Scan::all().after((id(1), id(2)))), [4, 12]);
            // No row has these bounds, so its neighbours show the form.
            assert_eq!(numbers(table, Scan::all().before((id(1), id(11)))), [0, 2, 4]);
            assert_eq!(numbers(table, Scan::index("by_b").from(id(3)).to(id(11))), [4]);

            assert!(table.delete((id(1), id(2))).unwrap());
            assert!(!table.delete((id(1), id(2))).unwrap());
            assert_eq!(table.delete_rows(Scan::index("by_b").prefix(id(4))).unwrap(), 1);
            assert_eq!(numbers(table, Scan::index("by_b")), [0, 12]);
        });
    }
}

#[test]
fn a_bound_that_is_stored_in_both_forms_is_refused() {
    with_table(pairs(), |table| {
        table.insert((as_text(id(1)), (), 1)).unwrap();
        table.insert((as_bytes(id(1)), (), 2)).unwrap();
        assert_blames(rows(table, Scan::all().prefix(id(1))), "a");
        assert_eq!(numbers(table, Scan::all().prefix(id(1).as_bytes())), [2]);
        assert_eq!(numbers(table, Scan::all().prefix(id(1).to_string().as_bytes())), [1]);
    });
}

#[test]
fn a_miss_takes_a_bounded_number_of_lookups() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i"];
    let schema = names.iter().fold(Schema::new(), |schema, name| schema.column(*name, Bytes));
    with_table(schema.key(names), |table| {
        table.insert([id(1); 9]).unwrap();
        assert!(table.view().get([id(1); 9]).unwrap().is_some());
        assert_blames(table.view().get([id(2); 9]), "i");
        assert_blames(table.get([id(2); 9]), "i");
    });
}
