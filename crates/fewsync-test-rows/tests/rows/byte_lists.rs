//! Lists as keys and bounds, where one may mean bytes or a value for each column.

use fewsync::ColumnType::{self, Bytes, Integer, Text};
use fewsync::{ErrorKind, Index, Scan, Schema, TableMut, Value};
use serde::Serialize;

use crate::{assert_blames, rows, with_table};

const TENANTS: [&[u8]; 5] = [&[], &[0], &[1], &[1, 0], &[2]];

fn schema(first: ColumnType) -> Schema {
    let columns = Schema::new().column("tenant", first).column("n", Integer);
    columns.key(["tenant", "n"]).index(Index::new("by_tenant", ["tenant"]))
}

fn orders() -> [Scan<'static>; 2] {
    [Scan::all(), Scan::index("by_tenant")]
}

/// `from`, `after`, `to`, `before` and `prefix`, by key and then by index.
fn scans(bound: &impl Serialize) -> impl Iterator<Item = Scan<'static>> {
    let bounds = [Scan::from, Scan::after, Scan::to, Scan::before, Scan::prefix];
    orders().into_iter().flat_map(move |order| bounds.map(|bounded| bounded(order.clone(), bound)))
}

fn numbers(table: &mut TableMut<'_>, scan: Scan<'_>) -> Vec<usize> {
    rows(table, scan).unwrap().iter().map(|row| row.get("n").unwrap()).collect()
}

/// Asserts that `bound` means the tenant at `place`, to scans and to deletes.
#[track_caller]
fn assert_means(bound: impl Serialize, place: usize) {
    let (next, end) = (place + 1, TENANTS.len());
    let expected = [place..end, next..end, 0..next, 0..place, place..next];
    with_table(schema(Bytes), |table| {
        for (scan, expected) in scans(&bound).zip(expected.iter().cycle()) {
            for (n, tenant) in TENANTS.iter().enumerate() {
                table.upsert((tenant, n)).unwrap();
            }
            assert_eq!(numbers(table, scan.clone()), Vec::from_iter(expected.clone()));
            table.delete_rows(scan).unwrap();
            let kept: Vec<_> = (0..end).filter(|n| !expected.contains(n)).collect();
            assert_eq!(numbers(table, Scan::all()), kept);
        }
    });
}

#[test]
fn a_bare_list_of_bytes_is_one_value_whatever_its_length() {
    for (place, tenant) in TENANTS.into_iter().enumerate() {
        assert_means(tenant, place);
        assert_means(Some(tenant.to_vec()), place);
        assert_means((tenant,), place);
    }
    assert_means(b"", 0);
    assert_means([1_u8], 2);
    assert_means([1_u8, 0], 3);
}

#[test]
fn empty_bytes_are_no_bound_on_another_type() {
    for kind in [Integer, Text] {
        with_table(schema(kind), |table| {
            for scan in scans(&Vec::<u8>::new()).chain(scans(b"")) {
                assert_blames(rows(table, scan.clone()), "tenant");
                assert_blames(table.delete_rows(scan), "tenant");
            }
            assert_blames(table.delete(Vec::<u8>::new()), "tenant");
        });
    }
}

#[test]
fn small_numbers_are_still_a_value_for_each_column() {
    with_table(schema(Integer), |table| {
        table.insert([1_u8, 2]).unwrap();
        table.insert((1_u8, 300)).unwrap();
        assert_eq!(numbers(table, Scan::all().prefix(vec![1_u8])), [2, 300]);
        assert_eq!(numbers(table, Scan::all().prefix((1_u8, 2_u8))), [2]);
        assert_eq!(numbers(table, Scan::all().prefix((1_u8, 300))), [300]);
        assert!(table.delete(vec![1_u8, 2]).unwrap());
    });
}

#[test]
fn a_bound_of_no_values_may_read_every_row_but_not_delete_them() {
    with_table(schema(Bytes), |table| {
        table.insert((b"a", 1)).unwrap();
        for order in orders() {
            let unbounded = [
                order.clone().prefix(Vec::<Value>::new()),
                order.clone().from(Vec::<String>::new()),
                order.to(Vec::<i64>::new()),
            ];
            for scan in unbounded {
                let error = table.delete_rows(scan.clone()).unwrap_err();
                assert_eq!((error.kind(), error.table()), (ErrorKind::Invalid, Some("t")));
                assert_eq!(numbers(table, scan), [1]);
            }
        }
    });
}

#[test]
fn a_list_of_another_type_is_never_bytes() {
    with_table(schema(Bytes), |table| {
        assert_blames(table.insert((1_u8, 2_u8)), "tenant");
        assert_blames(table.insert(([1_u32, 255], 1)), "tenant");
        assert_blames(table.insert(([Some(1_u8)], 1)), "tenant");
        assert_blames(table.insert(((1_u8, 2_i64), 1)), "tenant");
        assert_blames(table.insert((Vec::<Vec<u8>>::new(), 1)), "tenant");
        assert_blames(table.get((1_u8, 2_i64)), "tenant");
        for scan in scans(&vec![1_u32]) {
            assert_blames(table.delete_rows(scan), "tenant");
        }
    });
}

/// Release 0.1 took a `Vec<u32>` whose numbers were small, and stored it as bytes.
#[test]
fn bytes_still_read_as_wider_numbers() {
    let row = crate::stored(schema(Bytes), ([1_u8, 255], 1));
    assert_eq!(row.decode::<(Vec<u32>, i64)>().unwrap(), (vec![1, 255], 1));
}
