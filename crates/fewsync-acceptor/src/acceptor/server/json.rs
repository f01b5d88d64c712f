//! The bodies of Neon's HTTP API.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::acceptor::push::message::{Generation, Greeting, Member, Membership, NodeId};
use crate::acceptor::push::{Creation, Id, State, TimelineId};
use crate::error::require;
use crate::{Error, Lsn, Result};

const USUAL_SEGMENT_BYTES: u32 = 16 << 20;

pub(super) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|cause| Error::Protocol(format!("the body is malformed: {cause}")))
}

pub(super) fn timeline_id(tenant: &str, timeline: &str) -> Result<TimelineId> {
    Ok(TimelineId { tenant: Id::parse(tenant)?, timeline: Id::parse(timeline)? })
}

#[derive(Clone, Serialize, Deserialize)]
struct Node {
    id: u64,
    host: String,
    pg_port: u16,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Members {
    pub(super) generation: u32,
    members: Vec<Node>,
    new_members: Option<Vec<Node>>,
}

impl From<Members> for Membership {
    fn from(given: Members) -> Self {
        let member = |Node { id, host, pg_port }| Member { node: NodeId(id), host, port: pg_port };
        Self {
            generation: Generation(given.generation),
            members: given.members.into_iter().map(member).collect(),
            new_members: given.new_members.into_iter().flatten().map(member).collect(),
        }
    }
}

impl From<&Membership> for Members {
    fn from(own: &Membership) -> Self {
        let node =
            |own: &Member| Node { id: own.node.0, host: own.host.clone(), pg_port: own.port };
        Self {
            generation: own.generation.0,
            members: own.members.iter().map(node).collect(),
            new_members: Some(Vec::from_iter(own.new_members.iter().map(node)))
                .filter(|set| !set.is_empty()),
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Create {
    tenant_id: String,
    timeline_id: String,
    mconf: Members,
    pg_version: u32,
    start_lsn: String,
    system_id: Option<u64>,
    wal_seg_size: Option<u32>,
    commit_lsn: Option<String>,
}

impl Create {
    pub(super) fn into_creation(self) -> Result<Creation> {
        let start: Lsn = self.start_lsn.parse()?;
        let commit = self.commit_lsn.as_deref().map_or(Ok(start), str::parse)?;
        require!(
            commit == start,
            "a new timeline has no WAL, so its commit_lsn must be its start_lsn"
        );
        let greeting = Greeting {
            id: timeline_id(&self.tenant_id, &self.timeline_id)?,
            membership: self.mconf.into(),
            pg_version: self.pg_version,
            system_id: self.system_id.unwrap_or_default(),
            segment_bytes: self.wal_seg_size.unwrap_or(USUAL_SEGMENT_BYTES),
        };
        Ok(Creation { greeting, start })
    }
}

#[derive(Deserialize)]
pub(super) struct Pull {
    pub(super) tenant_id: String,
    pub(super) timeline_id: String,
    pub(super) http_hosts: Vec<String>,
    pub(super) mconf: Option<Members>,
}

#[derive(Deserialize)]
pub(super) struct TermBump {
    pub(super) term: Option<u64>,
}

/// What a pull needs of a peer's status.
#[derive(Deserialize)]
pub(super) struct PeerStatus {
    pub(super) mconf: Members,
    pub(super) acceptor_state: AcceptorState,
    pub(super) flush_lsn: String,
    pub(super) commit_lsn: String,
}

#[derive(Deserialize)]
pub(super) struct AcceptorState {
    pub(super) term: u64,
    /// The term that wrote the last WAL.
    pub(super) epoch: u64,
}

/// It has every field that Neon's has. Those of backups, pageservers and the broker are empty.
pub(super) fn status(state: &State, wal: &Range<Lsn>) -> Value {
    let history = state
        .history
        .0
        .iter()
        .map(|(term, start)| json!({ "term": term.0, "lsn": start.to_string() }));
    json!({
        "tenant_id": state.id.tenant.to_string(),
        "timeline_id": state.id.timeline.to_string(),
        "mconf": Members::from(&state.membership),
        "acceptor_state": {
            "term": state.term.0,
            "epoch": state.history.up_to(wal.end).last_term().0,
            "term_history": history.collect::<Value>(),
        },
        "pg_info": { "pg_version": state.pg_version, "system_id": state.system_id, "wal_seg_size": state.segment_bytes },
        "flush_lsn": wal.end.to_string(),
        "commit_lsn": state.commit.to_string(),
        "timeline_start_lsn": state.history.first_start().to_string(),
        "local_start_lsn": wal.start.to_string(),
        "backup_lsn": "0/0",
        "peer_horizon_lsn": state.horizon.to_string(),
        "remote_consistent_lsn": "0/0",
        "peers": [],
        "walsenders": [],
        "walreceivers": [],
    })
}
