//! What is written in the wire format is read back as it was.

use pgoutput::{Column, OwnedTuple, Relation, RelationId, Value};

#[test]
fn a_relation_is_read_back() {
    let column = |name, in_identity| Column { name, in_identity, type_oid: 23, type_modifier: -1 };
    for full_identity in [false, true] {
        let (id, columns) = (RelationId(1), vec![column(c"id", true), column(c"\xff", false)]);
        let relation =
            Relation { id, namespace: c"s", name: c"t", full_identity, columns, body: &[] };
        let body = &relation.to_bytes();
        assert_eq!(Relation::parse(body), Ok(Relation { body, ..relation }));
    }
}

#[test]
fn a_tuple_is_read_back() {
    let values = [Value::Text(b""), Value::Null, Value::Binary(b"\0\xff"), Value::Unchanged];
    let tuple = OwnedTuple::new(&values).expect("it fits");
    assert_eq!(tuple.as_tuple().column_count(), values.len());
    assert_eq!(Vec::from_iter(tuple.as_tuple().values()), values);
    assert_eq!(OwnedTuple::new(&vec![Value::Null; 1 << 16]), None);
}
