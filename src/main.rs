fn main() -> std::process::ExitCode {
    kube_authprobe::run(std::env::args_os())
}
