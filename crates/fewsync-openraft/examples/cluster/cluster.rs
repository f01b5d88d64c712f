//! Starts and kills the nodes, and talks to whichever leads.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::TcpListener;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::network::{Request, call};
use crate::node::{FLAG, Outcome};

pub const NODES: Range<u64> = 0..3;

pub struct Cluster {
    dir: PathBuf,
    /// They stay open here, so that a node gets its address back when it starts again.
    listeners: Vec<TcpListener>,
    addresses: Vec<String>,
    running: BTreeMap<u64, Child>,
}

impl Cluster {
    pub fn start(dir: PathBuf) -> io::Result<Self> {
        let listeners =
            NODES.map(|_| TcpListener::bind("127.0.0.1:0")).collect::<io::Result<Vec<_>>>()?;
        let addresses = listeners.iter().map(|listener| Ok(listener.local_addr()?.to_string()));
        let addresses = addresses.collect::<io::Result<_>>()?;
        let mut cluster = Self { dir, listeners, addresses, running: BTreeMap::new() };
        NODES.into_iter().try_for_each(|id| cluster.start_node(id))?;
        Ok(cluster)
    }

    pub fn start_node(&mut self, id: u64) -> io::Result<()> {
        self.kill(id);
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(FLAG).arg(&self.dir).arg(id.to_string()).args(&self.addresses);
        command.stdin(OwnedFd::from(self.listeners[id as usize].try_clone()?));
        self.running.insert(id, command.spawn()?);
        Ok(())
    }

    /// With `SIGKILL`, so the node has no chance to tidy up.
    pub fn kill(&mut self, id: u64) {
        if let Some(mut node) = self.running.remove(&id) {
            let _ = node.kill();
            let _ = node.wait();
        }
    }

    pub fn client(&self) -> Client {
        Client { addresses: self.addresses.clone(), leader: 0 }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        NODES.for_each(|id| self.kill(id));
    }
}

pub struct Client {
    addresses: Vec<String>,
    leader: usize,
}

impl Client {
    /// Returns once a majority has the item durably.
    pub async fn add(&mut self, item: String) -> Outcome<()> {
        self.ask_leader::<bool>(Request::Add(item)).await.map(drop)
    }

    pub async fn list(&mut self) -> Outcome<BTreeSet<String>> {
        self.ask_leader(Request::List).await
    }

    async fn ask_leader<T: DeserializeOwned>(&mut self, request: Request) -> Outcome<T> {
        let deadline = Instant::now() + Duration::from_secs(120);
        while Instant::now() < deadline {
            if let Ok(Some(reply)) = call(&self.addresses[self.leader], &request).await {
                return Ok(reply);
            }
            self.leader = (self.leader + 1) % self.addresses.len();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err("no node became the leader".into())
    }
}
