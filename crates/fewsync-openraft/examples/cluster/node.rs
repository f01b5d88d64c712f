//! One node, as a process of its own.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::os::unix::process::parent_id;
use std::path::Path;
use std::time::Duration;

use fewsync_openraft::LogStore;
use openraft::{Config, Raft, SnapshotPolicy};
use tokio::net::{TcpListener, TcpStream};

use crate::cluster::NODES;
use crate::machine::{Machine, Types};
use crate::network::{Network, Request, receive, send};

pub type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const FLAG: &str = "--node";

/// Serves for ever if the arguments are `--node DIR ID ADDRESS...`. Standard input is the listener.
pub async fn run_if_asked() -> Outcome<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [flag, dir, id, addresses @ ..] = &arguments[..] else { return Ok(()) };
    if flag != FLAG {
        return Ok(());
    }
    let (dir, parent) = (Path::new(dir).join(id), parent_id());
    let config = Config {
        heartbeat_interval: 100,
        election_timeout_min: 300,
        election_timeout_max: 600,
        install_snapshot_timeout: 1000,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(100),
        max_in_snapshot_log_to_keep: 20,
        ..Config::default()
    };
    let (log, machine) = (LogStore::open(&dir)?, Machine::open(dir.join("snapshot.json"))?);
    let network = Network(addresses.into());
    let raft =
        Raft::new(id.parse()?, config.validate()?.into(), network, log, machine.clone()).await?;
    if id == "0" && !raft.is_initialized().await? {
        raft.initialize(BTreeSet::from_iter(NODES)).await?;
    }

    let listener = std::net::TcpListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    while parent_id() == parent {
        if let Ok(Ok((stream, _))) =
            tokio::time::timeout(Duration::from_secs(1), listener.accept()).await
        {
            tokio::spawn(answer(stream, raft.clone(), machine.clone()));
        }
        raft.metrics().borrow().running_state.clone()?;
    }
    Err("the cluster's process has ended".into())
}

async fn answer(mut stream: TcpStream, raft: Raft<Types>, machine: Machine) -> std::io::Result<()> {
    let stream = &mut stream;
    match receive(stream).await? {
        Request::Append(request) => send(stream, &raft.append_entries(request).await).await,
        Request::Install(request) => send(stream, &raft.install_snapshot(request).await).await,
        Request::Vote(request) => send(stream, &raft.vote(request).await).await,
        Request::Add(item) => send(stream, &raft.client_write(item).await.ok().map(|_| true)).await,
        Request::List => {
            let items =
                raft.ensure_linearizable().await.ok().map(|_| machine.applied().items.clone());
            send(stream, &items).await
        }
    }
}
