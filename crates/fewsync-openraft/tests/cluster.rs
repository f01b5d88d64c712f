//! Kills and restarts the example's nodes under load, and finds every acknowledged write.

#[path = "../examples/cluster/cluster.rs"]
mod cluster;
#[path = "../examples/cluster/machine.rs"]
mod machine;
#[path = "../examples/cluster/network.rs"]
mod network;
#[path = "../examples/cluster/node.rs"]
mod node;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use cluster::{Cluster, NODES};

#[tokio::main]
async fn main() -> node::Outcome<()> {
    node::run_if_asked().await?;
    if std::env::args().any(|argument| argument == "--list") {
        return Ok(());
    }
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let mut cluster = Cluster::start(dir.path().into())?;
    let (mut client, acknowledged) = (cluster.client(), Arc::new(AtomicU64::new(0)));
    let count = Arc::clone(&acknowledged);
    let writer = tokio::spawn(async move {
        loop {
            client.add(count.load(SeqCst).to_string()).await.unwrap();
            count.fetch_add(1, SeqCst);
        }
    });
    // Enough for a snapshot and a purge, so a node that was down needs the snapshot.
    let progress = async || {
        let goal = acknowledged.load(SeqCst) + 150;
        while acknowledged.load(SeqCst) < goal {
            assert!(!writer.is_finished());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    for victims in [0..1, 1..2, NODES, 2..3, 0..2, NODES] {
        progress().await;
        victims.clone().for_each(|id| cluster.kill(id));
        if victims.clone().count() == 1 {
            progress().await;
        }
        victims.into_iter().try_for_each(|id| cluster.start_node(id))?;
    }
    let count = acknowledged.load(SeqCst);
    writer.abort();
    let items = cluster.client().list().await?;
    assert!((0..count).all(|number| items.contains(&number.to_string())));
    println!("all {count} acknowledged writes survived");
    Ok(())
}
