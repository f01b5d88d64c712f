//! What a checkpoint writes: leaves, the directory of them, and the root that points to it.

mod contents;
mod directory;
mod flush;
mod leaf;
mod leaf_writer;
mod root;

pub(crate) use contents::Contents;
pub(crate) use directory::{Directory, Leaves, decode_directory, encode_directory, objects_of};
pub(crate) use flush::Flush;
pub(crate) use leaf::{DEVICE_READ_HEAT, Leaf, SEEK_HEAT, SKIP_HEAT, superseded_bytes};
pub(crate) use leaf_writer::{Ascending, LeafWriter};
pub(crate) use root::{ROOT_FORMAT, Root, Stage};
