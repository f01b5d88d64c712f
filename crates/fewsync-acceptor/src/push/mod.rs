//! The acceptor of Neon's safekeeper protocol, without the network.

mod acceptor;
mod codec;
mod history;
mod ids;
pub(crate) mod message;
mod rules;
mod session;
mod state;
mod timeline;

pub use acceptor::{Acceptor, AcceptorOptions};
pub use history::History;
pub(crate) use ids::Id;
pub use ids::{Term, TimelineId};
pub use session::Session;
pub(crate) use state::State;
pub(crate) use timeline::Timeline;
