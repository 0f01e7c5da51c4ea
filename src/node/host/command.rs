//! Runs the host's own programs, such as `systemctl`.

use std::{io, process::Stdio, time::Duration};

use tokio::{process::Command, time::timeout};

use super::progress::Failure;
use crate::base::text;

/// Returns what the program printed on stdout. An error quotes only the last line of its stderr.
pub(crate) async fn run(program: &str, arguments: &[&str]) -> Result<String, Failure> {
    let mut command = Command::new(program);
    command.args(arguments).env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true);
    let why = match timeout(Duration::from_secs(120), command.output()).await {
        Ok(Ok(ended)) if ended.status.success() => {
            return Ok(String::from_utf8_lossy(&ended.stdout).into());
        }
        Ok(Ok(ended)) => {
            let stderr = String::from_utf8_lossy(&ended.stderr);
            let last_line = stderr.lines().rfind(|line| !line.is_empty()).unwrap_or("failed");
            format!("{} ({})", text::sanitize(last_line), ended.status)
        }
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
            return Err(Failure(format!("{program} is not installed, or not on the PATH")));
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it did not finish within 2 minutes".into(),
    };
    Err(Failure(format!("{program} {}: {why}", arguments.join(" "))))
}
