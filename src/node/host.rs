//! The host's own programs, and the folder that we keep on it.

use std::{io, process::Stdio, time::Duration};

use tokio::{process::Command, time::timeout};

use super::progress::Failure;
use crate::base::text;

/// Only root may enter it.
pub(super) const STATE: &str = "/var/lib/kube-authprobe";
/// With these, timedatectl prints the kernel's own flag, as `yes` or `no`.
pub(super) const CLOCK_QUERY: [&str; 3] = ["show", "--property=NTPSynchronized", "--value"];

/// Runs a program of the host's, and gives what it printed. An error quotes only its stderr.
pub(super) async fn run(program: &str, arguments: &[&str]) -> Result<String, Failure> {
    let mut command = Command::new(program);
    let output = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    let why = match timeout(Duration::from_secs(120), output).await {
        Ok(Ok(ended)) if ended.status.success() => {
            return Ok(String::from_utf8_lossy(&ended.stdout).into());
        }
        Ok(Ok(ended)) => {
            let stderr = String::from_utf8_lossy(&ended.stderr);
            let mut lines = stderr.lines().filter(|it| !it.is_empty() && !it.contains("--v=5"));
            format!("{} ({})", text::sanitize(lines.next_back().unwrap_or("failed")), ended.status)
        }
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
            return Err(Failure(format!("{program} is not installed, or not on the PATH")));
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not end within 2 minutes".into(),
    };
    Err(Failure(format!("{program} {}: {why}", arguments.join(" "))))
}

pub(super) async fn clock_is_synchronised() -> bool {
    run("timedatectl", &CLOCK_QUERY).await.is_ok_and(|said| said.trim() == "yes")
}
