//! Runs the real log and engine, with their threads, under schedules that shuttle chooses. Each lock,
//! wait and call to the disk is a place where it may switch threads.
#![forbid(unsafe_code)]

#[cfg(fewsync_shuttle)]
mod scenarios;

#[cfg(not(fewsync_shuttle))]
fn main() -> std::process::ExitCode {
    eprintln!("This needs a build with shuttle's locks; run scripts/schedules.");
    std::process::ExitCode::FAILURE
}

#[cfg(fewsync_shuttle)]
fn main() {
    use shuttle::scheduler::{PctScheduler, RandomScheduler};
    use shuttle::{Config, FailurePersistence, MaxSteps, Runner};

    let mut config = Config::new();
    (config.stack_size, config.max_steps) = (1 << 20, MaxSteps::FailAfter(2_000_000));
    (config.failure_persistence, config.silence_warnings) = (FailurePersistence::None, true);
    for (name, scenario) in scenarios::ALL {
        let mut schedules = 0;
        for seed in fewsync_disk::seeds(60) {
            let (config, run) = (config.clone(), move || scenario(seed));
            // PCT learns a run's length from its first, and then starves threads at a few points.
            let ran = std::panic::catch_unwind(|| match seed % 2 {
                0 => Runner::new(RandomScheduler::new_from_seed(seed, 4), config).run(run),
                _ => Runner::new(PctScheduler::new_from_seed(seed, 4, 4), config).run(run),
            });
            schedules +=
                ran.unwrap_or_else(|_| panic!("{name}: FEWSYNC_SEEDS={seed}..{}", seed + 1));
        }
        println!("{name}: {schedules} schedules");
    }
}
