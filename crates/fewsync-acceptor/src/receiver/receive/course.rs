//! Which of several servers to stream from, and whether one may be followed at all.

use crate::connect::{CANNOT_CONNECT, Dialer};
use crate::receiver::directory::{Catalog, WalFiles};
use crate::receiver::primary::{Primary, Server};
use crate::{Error, Result, Stopper};

/// What following a server would mean, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Course {
    /// It is of another cluster or history, or on a timeline that has been left for good.
    Refused,
    Standby,
    /// It is a primary that lacks commits which are stored here.
    Forks,
    Continues,
    /// It is the primary of a timeline that was left by mistake.
    Returns,
}

/// Whether the server is on an older timeline than the current one, or on one that was left.
pub(super) fn goes_back(catalog: &Catalog, server: &Server) -> bool {
    let (theirs, ours) = (server.identity.timeline, catalog.lineage.timeline);
    theirs < ours || (theirs > ours && catalog.end_of(theirs).is_some())
}

impl Course {
    pub(super) fn of(files: &WalFiles, server: &Server) -> Result<Self> {
        let catalog = &files.catalog;
        if server.identity.system_id != catalog.cluster.system_id
            || !server.lineage.agrees_with(&catalog.lineage)
        {
            return Ok(Self::Refused);
        }
        let goes_back = goes_back(catalog, server);
        if server.is_standby {
            return Ok(if goes_back { Self::Refused } else { Self::Standby });
        }
        // WAL that cannot be read may hold commits, and must not hold up a failover.
        let loses_commits = !matches!(files.first_commit_off(&server.lineage), Ok(None));
        if !goes_back {
            return Ok(if loses_commits { Self::Forks } else { Self::Continues });
        }
        // After a sound failover the old primary must find no standby, or there would be two.
        let left = files.abandoned(&catalog.lineage)?;
        let was_mistake = left.iter().any(|left| {
            !left.is_deliberate && server.lineage.leaves_at(left.timeline) >= left.first.end
        });
        let is_given_up = files.given_up()?.contains_key(&catalog.lineage.timeline);
        Ok(if !loses_commits && (was_mistake || is_given_up) {
            Self::Returns
        } else {
            Self::Refused
        })
    }
}

/// Connects to the best of the hosts. Of two that are equal, it takes the first.
pub(super) fn connect(
    dialer: &Dialer,
    files: Option<&WalFiles>,
    stopper: &Stopper,
) -> Result<(Dialer, Primary)> {
    if dialer.hosts() == 1 || dialer.wants_standby() {
        return Ok((dialer.clone(), Primary(dialer.connect(Some(stopper))?)));
    }
    let may_return = files.is_some_and(|files| files.catalog.has_abandoned_wal());
    let good_enough = if may_return { Course::Returns } else { Course::Continues };
    let (mut best, mut failures) = (None::<(Course, Dialer, Primary)>, Vec::new());
    for host in dialer.each_host() {
        let described = host
            .connect(Some(stopper))
            .map(Primary)
            .and_then(|mut primary| Ok((primary.describe()?, primary)));
        let (server, primary) = match described {
            Ok(described) => described,
            Err(error) if error.is_login_failure() && best.is_none() => return Err(error),
            Err(error) => {
                failures.push(error.to_string().trim_start_matches(CANNOT_CONNECT).to_owned());
                continue;
            }
        };
        let course = match files {
            Some(files) => Course::of(files, &server)?,
            None if server.is_standby => Course::Standby,
            None => Course::Continues,
        };
        let mut other = Some((course, host, primary));
        if best.as_ref().is_none_or(|best| course > best.0) {
            std::mem::swap(&mut best, &mut other);
        }
        if let Some((_, _, worse)) = other {
            worse.0.say_goodbye();
        }
        if course >= good_enough {
            break;
        }
    }
    let best = best.map(|(_, host, primary)| (host, primary));
    best.ok_or_else(|| Error::Network(format!("{CANNOT_CONNECT}{}", failures.join("; "))))
}
