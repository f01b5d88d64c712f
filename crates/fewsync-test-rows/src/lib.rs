//! The tests of rows as serde types are in `tests`. They are a package of their own so that they can
//! be built without optimisation, which would take minutes over so many types.
