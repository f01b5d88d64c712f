//! Appends each line of standard input to a log, and prints it once it is durable. With `--read`,
//! prints what the log holds.
//!
//! ```sh
//! printf 'one\ntwo\n' | cargo run -p fewsync-log --example journal -- my.log
//! cargo run -p fewsync-log --example journal -- my.log --read
//! ```

use std::error::Error;
use std::io::{self, Write};
use std::time::Duration;

use fewsync_log::{ErrorKind, Log, LogOptions, Reader};

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match &arguments[..] {
        [dir] => append_lines(&Log::open(dir)?),
        [dir, flag] if flag == "--read" => {
            let log = LogOptions::new().read_only(true).open(dir)?;
            Ok(print_records(&mut log.read_from(log.stats().start)?)?)
        }
        _ => Err("usage: journal DIR [--read]".into()),
    }
}

fn print_records(reader: &mut Reader) -> io::Result<()> {
    while let Some(record) = reader.next_record()? {
        io::stdout().write_all(&[record.bytes, b"\n"].concat())?;
    }
    Ok(())
}

fn append_lines(log: &Log) -> Result<(), Box<dyn Error + Send + Sync>> {
    let mut follower = log.read_from(log.stats().end)?;
    std::thread::scope(|scope| {
        // A follower sees only what is durable, so what it prints is an acknowledgement.
        let printer = scope.spawn(move || {
            loop {
                match follower.wait(Duration::MAX) {
                    Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
                    waited => waited
                        .map_err(io::Error::from)
                        .and_then(|_| print_records(&mut follower))?,
                }
            }
        });
        let appended = io::stdin().lines().try_for_each(|line| {
            log.append(line?)?;
            Ok::<_, io::Error>(log.sync()?)
        });
        let closed = log.close();
        let printed: io::Result<()> = printer.join().expect("the printer does not panic");
        Ok(appended.and(closed.map_err(Into::into)).and(printed)?)
    })
}
