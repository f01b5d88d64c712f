//! Tells which lists are bytes. That depends on their type, and never on their length or values.
//!
//! serde shows a serializer only the elements, so an empty `Vec<u8>` would look like any empty list.
//! The element type's name tells them apart; `TypeId` cannot, as the elements are borrowed.

use std::any::type_name;

/// Whether `T` is `u8`, or a reference to one. The compiler folds it to a constant.
#[inline(always)]
pub(super) fn is_u8<T: ?Sized>() -> bool {
    let name = type_name::<T>();
    name == type_name::<u8>() || name == type_name::<&u8>() || name == type_name::<&&u8>()
}

/// Whether `T` is serde_json's `Value`, whose numbers have no width to go by.
pub(super) fn is_json<T: ?Sized>() -> bool {
    type_name::<T>().trim_start_matches('&').starts_with("serde_json::")
}
