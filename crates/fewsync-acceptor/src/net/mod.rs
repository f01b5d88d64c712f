//! PostgreSQL's wire protocol, as far as replication needs it, and a little HTTP.

mod backend;
mod client;
mod gate;
pub(crate) mod http;
mod listener;
mod p521;
mod pace;
mod scram;
mod streaming;
mod tls;
mod transport;
mod trust;
mod wire;

pub(crate) use backend::Startup;
pub use client::Client;
pub(crate) use client::{Login, Row};
pub use gate::ListenOptions;
pub(crate) use gate::{Gate, Rules};
pub(crate) use listener::Listener;
pub(crate) use pace::Pace;
pub(crate) use streaming::{Fed, Feed, StreamEnd};
pub(crate) use tls::{Tls, read_identity};
pub use transport::Transport;
pub(crate) use transport::{Socket, Stream};
pub(crate) use trust::{Trust, is_untrusted, read_certificates};
pub(crate) use wire::{COPY_DATA, Wire};

const SSL_REQUEST: u32 = 80_877_103;
const PROTOCOL_3: u32 = 3 << 16;

/// Microseconds since 2000, as PostgreSQL counts.
pub(crate) fn timestamp() -> u64 {
    const SECONDS_TO_2000: u64 = 946_684_800;
    let epoch = std::time::UNIX_EPOCH + std::time::Duration::from_secs(SECONDS_TO_2000);
    epoch.elapsed().unwrap_or_default().as_micros() as u64
}

/// The pieces of `bytes` that each end with a zero.
fn strings(bytes: &[u8]) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
    bytes
        .split_inclusive(|byte| *byte == 0)
        .filter_map(|piece| piece.strip_suffix(&[0]))
        .map(String::from_utf8_lossy)
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.extend(text.bytes().filter(|byte| *byte != 0));
    out.push(0);
}

/// A slot's name goes into commands, so it is held to PostgreSQL's own rule.
pub(crate) fn check_slot_name(name: &str) -> crate::Result<()> {
    let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    if is_plain && (1..64).contains(&name.len()) {
        return Ok(());
    }
    Err(crate::Error::Settings(format!(
        "the slot name {} is not 1 to 63 lower-case letters, digits and underscores",
        crate::error::quoted(name)
    )))
}
