//! Child processes that end with the test, the sidecar among them.

use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Output, Stdio},
    time::Duration,
};

pub use rustix::process::Signal;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{DEADLINE, assert_has, http, wait_up_to};

/// Its stdout and stderr go to a file.
pub struct Running {
    pub child: Child,
    log: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let file = || File::options().append(true).open(log.path()).unwrap();
        let child = command.stdin(Stdio::piped()).stdout(file()).stderr(file()).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("{command:?}: {error}")), log }
    }

    pub fn quiet(command: &mut Command) -> Self {
        Self { child: command.spawn().unwrap(), log: NamedTempFile::new().unwrap() }
    }

    /// A process that does nothing, under this name.
    pub fn named(name: &str) -> Self {
        Self::start(
            Command::new("sh").arg0(format!("/usr/local/bin/{name}")).args(["-c", "read line"]),
        )
    }

    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.child)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_up_to(DEADLINE, || {
            let log = self.log();
            log.contains(text).then_some(()).ok_or(format!("{text:?} is not in:\n{log}"))
        });
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(self.pid(), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_up_to(DEADLINE, || self.child.try_wait().unwrap().ok_or("it runs".into())).code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A field of `/proc/PID/status`, in KiB.
pub fn memory(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

pub fn descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// With no variable of the caller's that could name a real cluster or a proxy.
pub fn isolated(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {self}"))
    }
}

impl From<Output> for Ended {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl std::fmt::Display for Ended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit {:?}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

#[track_caller]
pub fn finish(command: &mut Command) -> Ended {
    command.output().unwrap_or_else(|error| panic!("{command:?}: {error}")).into()
}

/// A sidecar's routes.
#[derive(Clone, Copy)]
pub struct Port(pub SocketAddr);

impl Port {
    pub fn local(port: u16) -> Self {
        Self(([127, 0, 0, 1], port).into())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> (u16, String) {
        http::get(self.0, path)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status").1).unwrap()
    }

    /// Until the route answers so, with all these parts in its body.
    #[track_caller]
    pub fn wait(&self, path: &str, code: u16, parts: &[&str]) -> String {
        self.wait_within(DEADLINE, path, code, parts)
    }

    #[track_caller]
    pub fn wait_within(&self, limit: Duration, path: &str, code: u16, parts: &[&str]) -> String {
        wait_up_to(limit, || match http::try_get(self.0, path) {
            Ok((got, body)) if got == code && parts.iter().all(|part| body.contains(part)) => {
                Ok(body)
            }
            other => Err(format!(
                "{path} gives {other:?}, not {code} {parts:?}\n{:?}",
                http::try_get(self.0, "/status")
            )),
        })
    }

    #[track_caller]
    pub fn wait_status(&self, pointer: &str, expected: impl Into<Value>) {
        let expected = expected.into();
        self.wait("/status", 200, &[]);
        wait_up_to(DEADLINE, || {
            let status = self.status();
            let is = status.pointer(pointer) == Some(&expected);
            is.then_some(()).ok_or(format!("{pointer} is not {expected} in {status:#}"))
        });
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait("/readyz", 200, &[]);
    }

    /// `/healthz` answers so for more rounds than the threshold, and the rounds go on.
    #[track_caller]
    pub fn stays(&self, code: u16) {
        let rounds = || self.status()["rounds"].as_u64().unwrap();
        let end = rounds() + 6;
        wait_up_to(DEADLINE, || {
            let done = rounds() >= end;
            let (got, body) = self.get("/healthz");
            assert_eq!(got, code, "{body}");
            done.then_some(()).ok_or("the rounds have stopped".into())
        });
    }

    /// `/readyz` comes to fail with these words, and no restart is asked for.
    #[track_caller]
    pub fn only_explains(&self, parts: &[&str]) {
        self.wait("/readyz", 503, parts);
        self.stays(200);
    }

    #[track_caller]
    pub fn asks_for_restart(&self, parts: &[&str]) {
        assert_has(self.wait("/healthz", 503, parts), &["\ncure: "]);
    }
}

pub struct Sidecar {
    pub process: Running,
    pub port: Port,
}

impl Sidecar {
    /// The port is one that the kernel chooses, and is read from the log.
    pub fn start(command: &mut Command) -> Self {
        let process = Running::start(command.env("AUTHPROBE_LISTEN", "127.0.0.1:0"));
        process.wait_for_log("started");
        let port = Port(logged_address(&process.log(), "listen"));
        Self { process, port }
    }
}

pub fn logged_address(log: &str, field: &str) -> SocketAddr {
    let after = log.split_once(field).unwrap().1;
    after.split('"').find_map(|part| part.parse().ok()).unwrap()
}

impl std::ops::Deref for Sidecar {
    type Target = Port;

    fn deref(&self) -> &Port {
        &self.port
    }
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the sidecar's log:\n{}", self.process.log());
        }
    }
}
