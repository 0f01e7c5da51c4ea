use std::{
    env,
    os::unix::process::CommandExt,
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
    let mut arguments = env::args_os();
    if getrlimit(Resource::As).current.is_some()
        && env::var_os(HEAPS).is_none()
        && let Some(name) = arguments.next()
    {
        // An empty root has no `/proc` to ask. If this fails, go on as is.
        let program = env::current_exe().unwrap_or_else(|_| name.clone().into());
        let _ = Command::new(program).arg0(name).args(arguments).env(HEAPS, "1").exec();
    }
}
