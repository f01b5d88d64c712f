use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A timeline in use takes three files, and the usual soft limit is 1,024.
pub fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // With too few, a connection gets an error that says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
