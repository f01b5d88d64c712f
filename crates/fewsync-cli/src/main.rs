//! The `fewsync` command.

fn main() -> std::process::ExitCode {
    fewsync_cli::main(&[])
}
