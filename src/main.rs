use std::{
    env,
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::{Command, ExitCode},
};

use rustix::process::{Resource, getrlimit};

fn main() -> ExitCode {
    fit_a_capped_address_space();
    kube_authprobe::run(env::args_os())
}

/// glibc reserves 64 MiB for each thread's heap. Where `ulimit -v` forbids that, it spends a whole
/// page on every allocation, and a large kubeconfig exhausts the cap. The setting for one shared
/// heap is read only at a program's start.
fn fit_a_capped_address_space() {
    const HEAPS: &str = "MALLOC_ARENA_MAX";
    if getrlimit(Resource::As).current.is_some() && env::var_os(HEAPS).is_none() {
        let program = OsStr::from_bytes(rustix::param::linux_execfn().to_bytes());
        // Joined, so that a bare name is not looked up in `PATH`. If this fails, go on as is.
        let program = std::path::Path::new(".").join(program);
        let _ = Command::new(program).args(env::args_os().skip(1)).env(HEAPS, "1").exec();
    }
}
