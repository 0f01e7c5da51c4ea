use std::{env, process::ExitCode};

fn main() -> ExitCode {
    kube_authprobe::run(env::args_os())
}
