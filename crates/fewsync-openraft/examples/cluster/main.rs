//! Three Raft nodes on loopback, each a process, that keep a list of strings.
//!
//! ```sh
//! cargo run -p fewsync-openraft --example cluster -- my-cluster milk eggs
//! ```
//!
//! It adds its arguments to the list, kills the nodes, starts them again, and prints the list.

mod cluster;
mod machine;
mod network;
mod node;

use cluster::{Cluster, NODES};

#[tokio::main]
async fn main() -> node::Outcome<()> {
    node::run_if_asked().await?;
    let mut arguments = std::env::args().skip(1);
    let mut cluster =
        Cluster::start(arguments.next().ok_or("usage: cluster DIR [ITEM]...")?.into())?;
    for item in arguments {
        cluster.client().add(item).await?;
    }
    NODES.for_each(|id| cluster.kill(id));
    NODES.into_iter().try_for_each(|id| cluster.start_node(id))?;
    cluster.client().list().await?.iter().for_each(|item| println!("{item}"));
    Ok(())
}
