//! A durable job queue. A job is leased to one worker at a time, and comes back if that one dies.
//!
//! ```sh
//! cargo run -p fewsync --example job_queue -- queue.db "send the invoices" "water the plants"
//! ```

use std::time::{Duration, SystemTime};

use fewsync::{ColumnType, Database, Index, Result, Scan, Schema};
use serde::{Deserialize, Serialize};

const LEASE: Duration = Duration::from_secs(30);

#[derive(Debug, Serialize, Deserialize)]
struct Job {
    id: Option<i64>,
    task: String,
    /// When a worker may next take it.
    due: SystemTime,
    attempts: u32,
}

struct Queue(Database);

impl Queue {
    fn new(db: Database) -> Result<Self> {
        let mut txn = db.write()?;
        if !txn.contains("jobs") {
            let schema = Schema::new()
                .column("id", ColumnType::Integer)
                .column("task", ColumnType::Text)
                .column("due", ColumnType::Timestamp)
                .column("attempts", ColumnType::Integer)
                .auto_key("id")
                .index(Index::new("by_due", ["due"]));
            txn.create_table("jobs", schema)?;
        }
        txn.commit().map(|()| Self(db))
    }

    /// Once this returns, the job survives a power cut.
    fn push(&self, task: &str, due: SystemTime) -> Result<()> {
        let mut txn = self.0.write()?;
        txn.table("jobs")?.insert(Job { id: None, task: task.into(), due, attempts: 0 })?;
        txn.commit()
    }

    /// Transactions run one at a time, so no two workers get the same job.
    fn lease(&self, now: SystemTime) -> Result<Option<Job>> {
        let mut txn = self.0.write()?;
        let mut jobs = txn.table("jobs")?;
        let Some(row) = jobs.view().scan(Scan::index("by_due").to(now).limit(1))?.next() else {
            return Ok(None);
        };
        let mut job: Job = row?.decode()?;
        (job.due, job.attempts) = (now + LEASE, job.attempts + 1);
        jobs.upsert(&job)?;
        txn.commit().map(|()| Some(job))
    }

    fn finish(&self, job: &Job) -> Result<()> {
        let mut txn = self.0.write()?;
        txn.table("jobs")?.delete(job.id)?;
        txn.commit()
    }
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let queue = Queue::new(Database::open(arguments.next().unwrap_or("queue.db".into()))?)?;
    arguments.try_for_each(|task| queue.push(&task, SystemTime::now()))?;
    while let Some(job) = queue.lease(SystemTime::now())? {
        println!("doing {:?}, attempt {}", job.task, job.attempts);
        queue.finish(&job)?;
    }
    Ok(())
}

#[test]
fn a_job_whose_worker_lost_power_comes_back_and_a_finished_one_does_not() -> Result<()> {
    let (disk, now) = (fewsync_disk::SimDisk::new(1), SystemTime::now());
    let options = fewsync::Options::new().volume(fewsync_disk::Volume::new(disk.clone()));
    let queue = Queue::new(options.clone().open("/queue")?)?;
    ["finished", "abandoned"].iter().try_for_each(|task| queue.push(task, now))?;
    queue.finish(&queue.lease(now)?.unwrap())?;
    queue.lease(now)?.unwrap();
    disk.cut_power();

    let queue = Queue::new(options.open("/queue")?)?;
    assert!(queue.lease(now)?.is_none());
    let job = queue.lease(now + LEASE)?.unwrap();
    assert_eq!((&*job.task, job.attempts), ("abandoned", 2));
    assert!(queue.lease(now + LEASE)?.is_none());
    Ok(())
}
