//! Progress on a terminal, and the interruption of a benchmark.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fewsync_bench::{Observer, Progress};
use indicatif::{ProgressBar, ProgressStyle};

use crate::output;
use crate::signals::{self, SIGHUP, SIGINT, SIGTERM};
use crate::units::grouped;

/// Shows that `work` goes on, and for how long.
pub fn spin<T>(what: &'static str, work: impl FnOnce() -> T) -> T {
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}");
    let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
    bar.set_message(what);
    bar.enable_steady_tick(std::time::Duration::from_millis(200));
    let outcome = work();
    bar.finish_and_clear();
    outcome
}

/// Shows the progress of `work`. A first interrupt lets it clean up, and a second does not wait.
pub fn watch<T>(work: impl FnOnce(&mut Observer<'_>) -> T) -> T {
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        // Without the handler an interrupt still ends the run, but leaves its files behind.
        let _ = signals::handle(&[SIGINT, SIGTERM, SIGHUP], |_| {
            if INTERRUPTED.swap(true, Relaxed) {
                std::process::exit(1);
            }
        });
    });
    let style = ProgressStyle::with_template("{msg:32} {wide_bar}").expect("the template is valid");
    let bar = ProgressBar::new(1000).with_style(style);
    let outcome = work(&mut |progress| {
        show(&bar, progress);
        !INTERRUPTED.load(Relaxed)
    });
    bar.finish_and_clear();
    outcome
}

fn show(bar: &ProgressBar, progress: Progress<'_>) {
    match progress {
        Progress::Running { step, ops, fraction, .. } => {
            bar.set_position((fraction.unwrap_or(0.0) * 1000.0) as u64);
            bar.set_message(if ops == 0 {
                step.into()
            } else {
                format!("{step}: {}", grouped(ops))
            });
        }
        Progress::Between(what) => bar.set_message(what.to_owned()),
        Progress::Finished(result) => bar.suspend(|| {
            let rate = grouped(result.ops_per_second as u64);
            output::tell(format_args!(
                "{:<20} {rate:>11} per second, in {:.1} s",
                result.name, result.seconds
            ));
        }),
        _ => {}
    }
}
