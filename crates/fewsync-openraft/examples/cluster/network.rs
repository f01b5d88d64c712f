//! Each call is one connection: a request in JSON, and then its reply.

use std::io;
use std::time::Duration;

use openraft::error::{InstallSnapshotError, RPCError, RaftError, RemoteError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetwork, RaftNetworkFactory};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::machine::Types;

const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Append(AppendEntriesRequest<Types>),
    Install(InstallSnapshotRequest<Types>),
    Vote(VoteRequest<u64>),
    Add(String),
    List,
}

pub async fn send(stream: &mut TcpStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    stream.shutdown().await
}

pub async fn receive<T: DeserializeOwned>(stream: &mut TcpStream) -> io::Result<T> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

pub async fn call<T: DeserializeOwned>(address: &str, request: &Request) -> io::Result<T> {
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        send(&mut stream, request).await?;
        receive(&mut stream).await
    };
    tokio::time::timeout(TIMEOUT, exchange).await?
}

/// The nodes' addresses, by id. They change from run to run, so the membership does not hold them.
pub struct Network(pub Vec<String>);

pub struct Peer {
    id: u64,
    address: String,
}

type Reply<T, E = openraft::error::Infallible> =
    Result<T, RPCError<u64, BasicNode, RaftError<u64, E>>>;

impl Peer {
    async fn call<T: DeserializeOwned, E: std::error::Error + Serialize + DeserializeOwned>(
        &self,
        request: Request,
    ) -> Reply<T, E> {
        let reply: Result<T, RaftError<u64, E>> =
            call(&self.address, &request).await.map_err(|error| Unreachable::new(&error))?;
        reply.map_err(|error| RemoteError::new(self.id, error).into())
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: u64, _: &BasicNode) -> Peer {
        Peer { id, address: self.0[id as usize].clone() }
    }
}

impl RaftNetwork<Types> for Peer {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Reply<AppendEntriesResponse<u64>> {
        self.call(Request::Append(request)).await
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<Types>,
        _: RPCOption,
    ) -> Reply<InstallSnapshotResponse<u64>, InstallSnapshotError> {
        self.call(Request::Install(request)).await
    }

    async fn vote(&mut self, request: VoteRequest<u64>, _: RPCOption) -> Reply<VoteResponse<u64>> {
        self.call(Request::Vote(request)).await
    }
}
