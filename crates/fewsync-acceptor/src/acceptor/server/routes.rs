//! Neon's HTTP routes, with which a controller operates a quorum.

use std::fmt::Write;
use std::io::Read;
use std::sync::Arc;

use serde_json::{Value, json};

use super::json::{self, Members, PeerStatus, parse, timeline_id};
use crate::acceptor::push::message::Membership;
use crate::acceptor::push::{Acceptor, Id, Refusal, Snapshot, Term, TimelineId, Verdict};
use crate::events::Events;
use crate::net::http::{HttpClient, Request, Response, put_metric};
use crate::{Error, Lsn, Result};

const MAX_STATUS_BYTES: u64 = 8 << 20;
const MOST_PEERS: usize = 64;

pub(super) struct Routes {
    pub(super) acceptor: Arc<Acceptor>,
    pub(super) peers: HttpClient,
    pub(super) events: Events,
}

fn path_of(id: TimelineId) -> String {
    format!("/v1/tenant/{}/timeline/{}", id.tenant, id.timeline)
}

impl Routes {
    pub(super) fn answer(&self, request: &Request) -> Response {
        if !request.is_authorized {
            let message = "send the password as a bearer token, and not from a web page";
            return Response::Json(401, json!({ "msg": message }));
        }
        let (status, message) = match self.route(request) {
            Ok(response) => return response,
            Err(Refusal::NotFound(message)) => (404, message),
            Err(Refusal::Forbidden(message)) => (403, message),
            Err(Refusal::Conflict(message) | Refusal::Failed(Error::Refused(message))) => {
                (409, message)
            }
            Err(Refusal::Failed(Error::Protocol(message) | Error::Settings(message))) => {
                (400, message)
            }
            Err(Refusal::Failed(error)) => {
                self.events.warn(&error);
                (if matches!(error, Error::Network(_)) { 503 } else { 500 }, error.to_string())
            }
        };
        Response::Json(status, json!({ "msg": message }))
    }

    fn route(&self, request: &Request) -> Verdict<Response> {
        let (acceptor, method, body) = (&self.acceptor, &*request.method, &*request.body);
        let value = match (method, &Vec::from_iter(request.path.trim_matches('/').split('/'))[..]) {
            ("GET", ["metrics"]) => return Ok(Response::Text(200, self.metrics()?)),
            ("GET", ["v1", "status"]) => json!({ "id": acceptor.node().0 }),
            ("GET", ["v1", "utilization"]) => {
                json!({ "timeline_count": acceptor.timeline_ids()?.len() })
            }
            ("POST", ["v1", "tenant", "timeline"]) => {
                acceptor.create_timeline(&parse::<json::Create>(body)?.into_creation()?)?;
                Value::Null
            }
            ("POST", ["v1", "pull_timeline"]) => {
                json!({ "safekeeper_host": self.pull(parse(body)?)? })
            }
            ("DELETE", ["v1", "tenant", tenant]) => {
                let deleted = acceptor.delete_tenant(Id::parse(tenant)?)?.into_iter();
                Value::Object(
                    deleted
                        .map(|(id, existed)| (id.timeline.to_string(), self.deleted(id, existed)))
                        .collect(),
                )
            }
            (_, ["v1", "tenant", tenant, "timeline", timeline, rest @ ..]) => {
                return self.route_timeline(method, timeline_id(tenant, timeline)?, rest, body);
            }
            _ => return Err(no_route()),
        };
        Ok(Response::Json(200, value))
    }

    fn route_timeline(
        &self,
        method: &str,
        id: TimelineId,
        rest: &[&str],
        body: &[u8],
    ) -> Verdict<Response> {
        let acceptor = &self.acceptor;
        let value = match (method, rest) {
            ("GET", []) => {
                let (state, wal) = acceptor.existing(id)?.state()?;
                json::status(&state, &wal)
            }
            ("GET", ["snapshot", _]) => {
                let snapshot = Snapshot::of(acceptor.existing(id)?)?;
                return Ok(Response::Stream(Box::new(|sink| snapshot.send(sink))));
            }
            ("DELETE", []) => self.deleted(id, acceptor.delete_timeline(id)?),
            ("PUT", ["exclude"]) => {
                self.deleted(id, acceptor.exclude(id, &parse::<Members>(body)?.into())?)
            }
            ("PUT", ["membership"]) => {
                let (before, after, flush) =
                    acceptor.change_members(id, &parse::<Members>(body)?.into())?;
                if after.membership != before.membership {
                    self.events.tell(format_args!(
                        "{id}: generation {} begins",
                        after.membership.generation.0
                    ));
                }
                json!({
                    "previous_conf": Members::from(&before.membership),
                    "current_conf": Members::from(&after.membership),
                    "last_log_term": after.history.up_to(flush).last_term().0,
                    "flush_lsn": flush.to_string(),
                })
            }
            ("POST", ["term_bump"]) => {
                let (before, after) =
                    acceptor.raise_term(id, parse::<json::TermBump>(body)?.term.map(Term))?;
                json!({ "previous_term": before.0, "current_term": after.0 })
            }
            _ => return Err(no_route()),
        };
        Ok(Response::Json(200, value))
    }

    fn deleted(&self, id: TimelineId, existed: bool) -> Value {
        if existed {
            self.events.tell(format_args!("{id}: deleted"));
        }
        json!({ "dir_existed": existed })
    }

    fn peer_status(&self, host: &str, id: TimelineId) -> Result<PeerStatus> {
        let ((code, answer), mut body) = (self.peers.get(host, &path_of(id))?, Vec::new());
        let failed = |cause: &dyn std::fmt::Display| Error::Network(format!("{host}: {cause}"));
        answer.take(MAX_STATUS_BYTES).read_to_end(&mut body).map_err(|cause| failed(&cause))?;
        if code != 200 {
            return Err(failed(&format_args!("it answered with {code}")));
        }
        parse(&body).map_err(|error| failed(&error))
    }

    /// The most advanced of the hosts, and the highest term and generation that any of them knows.
    fn choose_donor<'a>(
        &self,
        hosts: &'a [String],
        id: TimelineId,
    ) -> Result<(&'a str, Term, u32)> {
        crate::error::require!(
            (1..=MOST_PEERS).contains(&hosts.len()),
            "http_hosts must name 1 to {MOST_PEERS} peers"
        );
        let (mut ranked, mut failures, mut generation) = (Vec::new(), Vec::new(), 0);
        for host in hosts {
            match self.peer_status(host, id) {
                Ok(PeerStatus { mconf, acceptor_state: state, flush_lsn, commit_lsn }) => {
                    generation = generation.max(mconf.generation);
                    ranked.push((
                        state.epoch,
                        flush_lsn.parse::<Lsn>()?,
                        state.term,
                        commit_lsn.parse::<Lsn>()?,
                        &**host,
                    ));
                }
                Err(error @ Error::Settings(_)) => return Err(error),
                Err(error) => failures.push(error.to_string()),
            }
        }
        let term = Term(ranked.iter().map(|rank| rank.2).max().unwrap_or_default());
        match ranked.iter().max() {
            Some((.., host)) if failures.len() <= 1 => Ok((host, term, generation)),
            _ => Err(Error::Network(format!(
                "all peers but one must answer: {}",
                failures.join("; ")
            ))),
        }
    }

    /// Gives the peer that it pulled from, if it did.
    fn pull(&self, request: json::Pull) -> Verdict<Option<String>> {
        let (acceptor, id) =
            (&self.acceptor, timeline_id(&request.tenant_id, &request.timeline_id)?);
        let members = request.mconf.map(Membership::from);
        if members.as_ref().is_some_and(|members| !members.includes(acceptor.node())) {
            return Err(
                Error::Protocol(format!("node {} is not in mconf", acceptor.node().0)).into()
            );
        }
        let exists = acceptor.timeline(id, None)?.is_some();
        if let (true, Some(members)) = (exists, &members) {
            match acceptor.change_members(id, members) {
                Ok(_) | Err(Refusal::Conflict(_)) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        if exists && request.http_hosts.is_empty() {
            return Ok(None);
        }
        let (host, term, generation) = self.choose_donor(&request.http_hosts, id)?;
        if !exists && members.as_ref().is_some_and(|members| members.generation.0 < generation) {
            return Err(Refusal::Conflict(format!(
                "a peer is at the later generation {generation}"
            )));
        }
        let (code, mut snapshot) =
            self.peers.get(host, &format!("{}/snapshot/{}", path_of(id), acceptor.node().0))?;
        if code != 200 {
            return Err(Error::Network(format!(
                "{host} answered the request for a snapshot with {code}"
            ))
            .into());
        }
        let has_pulled = acceptor.pull_from(id, &mut snapshot, term, members.as_ref())?;
        if has_pulled {
            self.events.tell(format_args!("{id}: pulled from {host}"));
        }
        Ok(has_pulled.then(|| host.into()))
    }

    fn metrics(&self) -> Result<String> {
        let (mut page, counts) = (String::new(), self.acceptor.counts());
        let count = self.acceptor.timeline_ids()?.len() as u64;
        put_metric(&mut page, "safekeeper_timelines", "The timelines that are stored.", count);
        put_metric(
            &mut page,
            "safekeeper_syncs_total",
            "Syncs of files and of directories.",
            counts.syncs,
        );
        // One that has failed is being recovered, and the log says so.
        let open = Vec::from_iter(
            self.acceptor.open_timelines().iter().filter_map(|timeline| timeline.state().ok()),
        );
        let columns = [
            ("flush_lsn", "How far the WAL is durable."),
            ("commit_lsn", "How far a quorum has it."),
            ("peer_horizon_lsn", "How far every acceptor has it."),
            ("local_start_lsn", "Where the stored WAL begins."),
            ("acceptor_term", "The highest term that this node has heard of."),
        ];
        for (column, (name, help)) in columns.into_iter().enumerate() {
            let _ =
                writeln!(page, "# HELP safekeeper_{name} {help}\n# TYPE safekeeper_{name} gauge");
            for (state, wal) in &open {
                let value = [
                    wal.end.get(),
                    state.commit.get(),
                    state.horizon.get(),
                    wal.start.get(),
                    state.term.0,
                ][column];
                let TimelineId { tenant, timeline } = state.id;
                let _ = writeln!(
                    page,
                    "safekeeper_{name}{{tenant_id=\"{tenant}\",timeline_id=\"{timeline}\"}} {value}"
                );
            }
        }
        Ok(page)
    }
}

fn no_route() -> Refusal {
    Refusal::NotFound("there is no such route".into())
}
