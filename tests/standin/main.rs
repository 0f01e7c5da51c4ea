//! The real program against a stand-in apiserver. These need no root and no other software.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod bad_input;
mod check;
mod contexts;
mod dns;
mod docs;
mod endpoints;
mod faults;
mod guards;
mod inject;
mod install;
mod interface;
mod messages;
mod plugins;
mod released;
mod rounds;
mod scan;
mod secrets;
mod soak;
mod sockets;
mod spellings;
mod status;
mod structure;
mod tracking;
mod verifier;

use std::{fs, path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use support::{
    config::{Config, replace},
    process::{Ended, Running, Sidecar, finish, isolated},
    standin::StandIn,
    wait_until,
};

const PROGRAM: &str = env!("CARGO_BIN_EXE_kube-authprobe");

/// An apiserver, and a folder whose file `config` is a good kubeconfig for it.
struct Scene {
    api: StandIn,
    dir: TempDir,
}

impl Scene {
    fn new() -> Self {
        let scene = Self { api: StandIn::start(), dir: tempfile::tempdir().unwrap() };
        scene.set(&scene.api.config());
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        replace(self.path(name), content);
    }

    fn set(&self, config: &Config) {
        self.put("config", config.yaml());
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn program(&self, arguments: &[&str]) -> Command {
        let mut command = isolated(PROGRAM);
        command.current_dir(&self.dir).env("AUTHPROBE_KUBECONFIG", "config").args(arguments);
        command
    }

    fn run(&self, arguments: &[&str]) -> Ended {
        finish(&mut self.program(arguments))
    }

    /// The JSON report of `check`.
    #[track_caller]
    fn check(&self) -> Value {
        self.run(&["check", "--output=json", "--timeout=30s"]).json()
    }

    /// No other test's target has this name.
    fn target_name(&self) -> String {
        format!("scheduler{}", self.dir.path().file_name().unwrap().display())
    }

    fn sidecar_command(&self, flags: &[&str]) -> Command {
        let mut command = self.program(flags);
        command
            .env("AUTHPROBE_INTERVAL", "100ms")
            .env("AUTHPROBE_TARGET_PROCESS", self.target_name());
        command
    }

    /// Once its first round has ended.
    fn sidecar(&self, flags: &[&str]) -> Sidecar {
        let sidecar = Sidecar::start(&mut self.sidecar_command(flags));
        wait_until("a round has ended", || sidecar.status()["rounds"] != 0);
        sidecar
    }

    fn start_target(&self, sidecar: &Sidecar) -> Running {
        let target = Running::named(&self.target_name());
        sidecar.wait_status("/target/pid", target.child.id());
        wait_until("it has been probed", || !sidecar.status()["held"]["result"].is_null());
        target
    }

    /// A sidecar that saw its target start.
    fn pod(&self, flags: &[&str]) -> (Sidecar, Running) {
        let sidecar = self.sidecar(flags);
        let target = self.start_target(&sidecar);
        (sidecar, target)
    }
}
