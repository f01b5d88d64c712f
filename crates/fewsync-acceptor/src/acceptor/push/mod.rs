//! The acceptor of Neon's safekeeper protocol, without the network.

mod admin;
mod codec;
mod history;
mod ids;
pub(crate) mod message;
mod node;
mod pull;
mod rules;
mod session;
mod state;
mod timeline;

pub use admin::Creation;
pub(crate) use admin::{Refusal, Verdict};
pub use history::History;
pub(crate) use ids::Id;
pub use ids::{Term, TimelineId};
pub use node::{Acceptor, AcceptorOptions};
pub(crate) use pull::Snapshot;
pub use session::Session;
pub(crate) use state::State;
pub(crate) use timeline::Timeline;
