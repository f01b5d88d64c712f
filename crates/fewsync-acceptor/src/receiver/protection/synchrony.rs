//! Whether a primary's commits wait for this receiver, and for nothing that is missing.

use serde::Deserialize;

use super::standby_names::StandbyNames;
use super::{ProblemKind, Protection, StreamInfo};
use crate::connect::Dialer;
use crate::error::quoted;
use crate::receiver::primary::Primary;
use crate::{Error, Result, Stopper};

/// Any role sees the senders' names. Only one with `pg_read_all_stats` sees their states.
const QUERY: &str = "set search_path = pg_catalog;
select current_setting('synchronous_standby_names'), current_setting('synchronous_commit'),
  (select coalesce(json_agg(sender), '[]') from
    (select pid, application_name, state, sync_state from pg_stat_replication) sender),
  (select count(*) from pg_db_role_setting, unnest(setconfig) setting
    where setting ~* '^synchronous_commit=(local|off|false|no|0)$'),
  (select source in ('default', 'configuration file', 'command line') from pg_settings
    where name = 'synchronous_commit')";

#[derive(Debug, Deserialize)]
struct Sender {
    pid: u32,
    application_name: String,
    state: Option<String>,
    sync_state: Option<String>,
}

/// What a primary says of its synchronous standbys.
#[derive(Debug)]
pub(crate) struct PrimaryView {
    names: String,
    level: String,
    /// A replication connection cannot ask for the rest. The error is that of an ordinary one.
    senders: Result<Vec<Sender>>,
    /// How many roles and databases have a weaker level of their own.
    exceptions: u64,
}

impl PrimaryView {
    pub(crate) fn ask(host: &Dialer, tries_sql: bool, stopper: Option<&Stopper>) -> Result<Self> {
        let host = host.for_purpose("check");
        let failure = match tries_sql.then(|| Self::ask_in_sql(&host, stopper)) {
            Some(Ok(view)) => return Ok(view),
            Some(Err(error)) => error,
            None => Error::Refused("it was refused a short while ago".into()),
        };
        let mut primary = Primary(host.connect(stopper)?);
        let (names, level) =
            (primary.show("synchronous_standby_names")?, primary.show("synchronous_commit")?);
        primary.0.say_goodbye();
        Ok(Self { names, level, senders: Err(failure), exceptions: 0 })
    }

    fn ask_in_sql(host: &Dialer, stopper: Option<&Stopper>) -> Result<Self> {
        let mut client = host.for_sql().connect(stopper)?;
        let row = client.row(QUERY);
        client.say_goodbye();
        let row = row?;
        let senders = serde_json::from_str(&row.get::<String>(2)?);
        let senders = senders.map_err(|cause| {
            Error::Protocol(format!("the list of standbys is malformed: {cause}"))
        })?;
        let mut level = row.get(1)?;
        // This role or database has a level of its own, which a replication connection does not get.
        if row.get::<String>(4)? != "t" {
            let mut primary = Primary(host.connect(stopper)?);
            level = primary.show("synchronous_commit")?;
            primary.0.say_goodbye();
        }
        Ok(Self { names: row.get(0)?, level, senders: Ok(senders), exceptions: row.get(3)? })
    }

    /// Whether the server will not have an ordinary connection of this role.
    pub(crate) fn refuses_sql(&self) -> bool {
        self.senders.as_ref().is_err_and(|error| {
            error.is_login_failure() || error.to_string().contains("the server said")
        })
    }

    pub(crate) fn judge(&self, stream: &StreamInfo, found: &mut Protection) {
        let (names, own) = (StandbyNames::parse(&self.names), &stream.application_name);
        let setting = format!("synchronous_standby_names is {}", quoted(&self.names));
        let waits = !matches!(&*self.level, "local" | "off");
        match names.priority_of(own) {
            None => found.add(
                ProblemKind::NotSynchronous,
                format!("{setting}, so no commit waits for this receiver"),
                format!("put {} in it, and reload", quoted(own)),
            ),
            Some(_) if !waits => found.add(
                ProblemKind::NotSynchronous,
                format!(
                    "synchronous_commit is {}, so no commit waits for this receiver",
                    self.level
                ),
                "set it to on, and reload",
            ),
            Some(priority) => self.judge_listed(stream, &names, priority, found),
        }
        match &self.senders {
            Ok(senders) if waits && !names.names.is_empty() => {
                let connected = senders.iter().filter(|sender| sender.may_count(&names)).count();
                if connected < names.count {
                    let cause = format!("commits hang: {setting}, and only {connected} of those standbys can acknowledge");
                    found.add(ProblemKind::CommitsHang, cause, "start the others, or change the setting");
                }
            }
            Ok(_) => {}
            Err(error) => found.notes.push(format!(
                "two checks were skipped: whether a role or a database turns synchronous_commit off, and whether the other standbys are connected; they need a connection to a database, which failed: {error}"
            )),
        }
        if self.exceptions > 0 {
            found.add(
                ProblemKind::NotSynchronous,
                "a role or a database sets synchronous_commit to local or off, so its commits do not wait",
                "reset it, as psql's \\drds shows it; a session that can afford a loss may set it for itself",
            );
        }
    }

    /// For a receiver that is in the list.
    fn judge_listed(
        &self,
        stream: &StreamInfo,
        names: &StandbyNames,
        priority: usize,
        found: &mut Protection,
    ) {
        let (own, listed) = (&stream.application_name, names.names.len());
        let senders = self.senders.as_deref().unwrap_or_default();
        let others = || {
            senders
                .iter()
                .filter(|sender| sender.pid != stream.sender_pid && sender.may_count(names))
        };
        let is_twin = |other: &&Sender| {
            other.application_name.eq_ignore_ascii_case(own)
                || names.priority_of(&other.application_name) == Some(priority)
        };
        if let Some(twin) = others().find(is_twin) {
            found.add(
                ProblemKind::SharedName,
                format!(
                    "another standby, {} with the sender {}, can acknowledge commits in this receiver's place",
                    quoted(&twin.application_name),
                    twin.pid
                ),
                "give each its own application_name, and list them by name in synchronous_standby_names",
            );
        } else if self.senders.is_err() && names.names[priority] == "*" {
            let cause =
                "under the * in synchronous_standby_names, any standby can acknowledge commits";
            found.add(ProblemKind::NotSynchronous, cause, format!("list {} by name", quoted(own)));
        }
        if self.senders.is_ok() && senders.iter().all(|sender| sender.pid != stream.sender_pid) {
            let cause = format!(
                "the receiver streams from {}, and is not connected to this primary",
                stream.host
            );
            found.add(ProblemKind::NotStreaming, cause, "see the receiver's log");
        }
        // Without a list of the senders, all those that come first may be connected.
        let is_ahead =
            |other: &&Sender| names.priority_of(&other.application_name) < Some(priority);
        let ahead = if self.senders.is_ok() { others().filter(is_ahead).count() } else { priority };
        if !names.is_quorum && ahead >= names.count {
            let cause = "this receiver is only a potential synchronous standby: others come before it in synchronous_standby_names";
            found.add(ProblemKind::NotSynchronous, cause, format!("put {} first", quoted(own)));
        } else if names.is_quorum && names.count < listed {
            found.notes.push(format!(
                "commits wait for any {} of {listed} standbys, so a recovery needs {} of them",
                names.count,
                listed - names.count + 1
            ));
        }
        if self.level == "remote_apply" && !stream.reports_apply {
            let cause = "commits hang: synchronous_commit is remote_apply, and this receiver applies nothing";
            found.add(ProblemKind::CommitsHang, cause, "give it --report-apply");
        }
        let state = senders
            .iter()
            .find(|sender| sender.pid == stream.sender_pid)
            .and_then(|own| own.sync_state.as_deref());
        if let Some(state) =
            state.filter(|state| found.problems.is_empty() && !matches!(*state, "sync" | "quorum"))
        {
            found.add(
                ProblemKind::NotSynchronous,
                format!("the primary has this receiver as {state}"),
                "let it catch up",
            );
        }
    }
}

impl Sender {
    /// Whether the primary may take its word for a commit.
    fn may_count(&self, names: &StandbyNames) -> bool {
        let is_helper = ["fewsync check", "fewsync backup"].contains(&&*self.application_name);
        let is_streaming =
            self.state.as_deref().is_none_or(|state| !matches!(state, "startup" | "backup"));
        !is_helper && is_streaming && names.priority_of(&self.application_name).is_some()
    }
}
