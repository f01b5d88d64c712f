//! The stored form of a tree: leaves of runs, and the directory of them.

mod directory;
mod leaf;
mod writer;

pub(crate) use directory::{
    Directory, Leaves, decode_directory, encode_directory, has_short_bounds, objects_of,
};
pub(crate) use leaf::{
    DEVICE_READ_HEAT, FILTER_HEAT, Leaf, SEEK_HEAT, SKIP_HEAT, superseded_bytes,
};
pub(crate) use writer::{Ascending, LeafWriter};
