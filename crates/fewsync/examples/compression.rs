//! Measures what each codec costs and gains on your own text. Each paragraph becomes a row.
//!
//! ```sh
//! cargo run --release -p fewsync --features zstd --example compression < book.txt
//! ```

use std::io::Read;
use std::time::Instant;

use fewsync::{ColumnType, Compression, Durability, Options, Result, Scan, Schema};

const ROUNDS: usize = 5;
const LOOKUPS: usize = 30_000;

/// Far less than the text, so that reads come from the device.
const MEMORY_BYTES: usize = 8 << 20;

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work().map(|()| began.elapsed().as_secs_f64())
}

/// The size in MB, the MB a second of a load and of a scan, and lookups a second.
fn measure(rows: &[&str], codec: Compression) -> Result<[f64; 4]> {
    let dir = tempfile::tempdir_in(".").expect("the current directory is writable");
    let options = Options::new().memory_bytes(MEMORY_BYTES).durability(Durability::Written);
    let (db, mut rng) = (options.open(dir.path())?, fastrand::Rng::with_seed(1));
    let mut txn = db.write()?;
    txn.create_table("text", Schema::new().column("text", ColumnType::Text).compression(codec))?;
    txn.commit()?;
    let load = seconds(|| {
        for batch in rows.chunks(100) {
            let mut txn = db.write()?;
            let mut table = txn.table("text")?;
            batch.iter().try_for_each(|text| table.insert((text,)).map(drop))?;
            txn.commit()?;
        }
        db.checkpoint()
    })?;
    let table = db.snapshot().table("text")?;
    let scan = seconds(|| {
        table.scan(Scan::all())?.try_for_each(|row| row?.decode::<(&str,)>().map(drop))
    })?;
    let lookups =
        seconds(|| (0..LOOKUPS).try_for_each(|_| table.get(rng.usize(1..=rows.len())).map(drop)))?;
    let megabytes = rows.iter().map(|row| row.len()).sum::<usize>() as f64 / 1e6;
    Ok([
        table.disk_bytes() as f64 / 1e6,
        megabytes / load,
        megabytes / scan,
        LOOKUPS as f64 / lookups,
    ])
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
    let rows: Vec<_> = text.split("\n\n").collect();
    println!("{} rows, {:.1} MB; medians of {ROUNDS} rounds", rows.len(), text.len() as f64 / 1e6);

    let codecs = &Compression::ALL[..2 + usize::from(cfg!(feature = "zstd"))];
    let round = |_| codecs.iter().map(|codec| measure(&rows, *codec)).collect::<Result<Vec<_>>>();
    let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    println!("codec  stored MB  load MB/s  scan MB/s  lookups/s");
    for (number, codec) in codecs.iter().enumerate() {
        let [size, load, scan, lookups] = [0, 1, 2, 3].map(|figure| {
            let mut all: Vec<_> = rounds.iter().map(|round| round[number][figure]).collect();
            all.sort_by(f64::total_cmp);
            all[ROUNDS / 2]
        });
        println!("{codec:<5} {size:>10.1} {load:>10.0} {scan:>10.0} {lookups:>10.0}");
    }
    Ok(())
}
