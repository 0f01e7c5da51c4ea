//! Runs an exec plugin, with a time-out and a limit on the size of its output.

use std::{io, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use serde_json::Value;
use tokio::{io::AsyncReadExt, process::Command, time::Instant};

use super::evidence::ClientAuth;
use crate::{
    base::{
        Secret, file,
        finding::{Finding, ProbeResult, Step},
        text, yaml,
    },
    kubeconfig::Plugin,
    net::Authorization,
    tls::KeyPair,
};

const MAX_OUTPUT: u64 = 1 << 20;

pub(super) async fn run(plugin: &Plugin, deadline: Instant) -> Result<ClientAuth, Finding> {
    let late = || Err(cannot_tell("it did not finish within --timeout"));
    let output = tokio::time::timeout_at(deadline, output(plugin)).await.unwrap_or_else(|_| late());
    let name = text::sanitize(&plugin.command.to_string_lossy());
    output
        .and_then(|output| parse(&output, &plugin.api_version))
        .map_err(|finding| finding.within(format_args!("exec plugin {name}")))
}

fn cannot_tell(why: impl AsRef<str>) -> Finding {
    let cure = "make the plugin work in this container as it does in the client's";
    ProbeResult::Unsupported.at(Step::Identity, why).with_cure(cure)
}

fn refused(why: impl AsRef<str>) -> Finding {
    let cure = "run the plugin by hand to see its messages, which are not logged here";
    ProbeResult::KubeconfigInvalid.at(Step::Identity, why).with_cure(cure)
}

async fn output(plugin: &Plugin) -> Result<Vec<u8>, Finding> {
    let failed =
        |error: io::Error| cannot_tell(format!("it cannot be run here: {}", file::cause(&error)));
    let mut child = Command::new(&plugin.command)
        .args(plugin.args.iter().map(Secret::expose))
        .envs(plugin.env.iter().map(|(name, value)| (name, value.expose())))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        // Discard stderr, because a plugin may print secrets there.
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map_err(failed)?;
    let _group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).map(Group);
    let mut output = Vec::new();
    if let Some(stdout) = child.stdout.take() {
        stdout.take(MAX_OUTPUT + 1).read_to_end(&mut output).await.map_err(failed)?;
    }
    if output.len() as u64 > MAX_OUTPUT {
        return Err(cannot_tell("it printed more than 1 MiB"));
    }
    match child.wait().await.map_err(failed)? {
        status if status.success() => Ok(output),
        // A shell exits with these codes if it cannot find or run a command.
        status if matches!(status.code(), Some(126 | 127)) => {
            Err(cannot_tell("it needs a program that this container lacks"))
        }
        status => Err(refused(format!("it failed with {status}"))),
    }
}

/// Kills the plugin's whole process group when dropped, however the run ends.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let group = self.0;
        if kill_process_group(group, Signal::KILL).is_err() {
            return;
        }
        // As PID 1 we inherit the plugin's orphaned children, and must reap them.
        let collect = async move {
            for _ in 0..500 {
                tokio::time::sleep(Duration::from_millis(10)).await;
                if waitpgid(group, WaitOptions::NOHANG).is_err() {
                    return;
                }
            }
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(collect);
        }
    }
}

pub(crate) fn parse(output: &[u8], api_version: &str) -> Result<ClientAuth, Finding> {
    // Go's decoder accepts YAML here too.
    let credential: Value = serde_json::from_slice(output)
        .or_else(|_| yaml::parse(output).map(|tree| tree.to_json()))
        .map_err(|_| refused("its output is neither JSON nor YAML"))?;
    let field = |pointer| match credential.pointer(pointer) {
        None | Some(Value::Null) => Ok(""),
        Some(Value::String(text)) => Ok(text.as_str()),
        Some(_) => Err(refused(format!("{pointer} in its output is not a string"))),
    };
    if field("/apiVersion")? != api_version || !["", "ExecCredential"].contains(&field("/kind")?) {
        return Err(refused(format!("its output is not an ExecCredential of {api_version}")));
    }
    let authorization = match field("/status/token")? {
        "" => None,
        token => Some(
            Authorization::bearer(token)
                .ok_or_else(|| refused("its token is not valid in an HTTP header"))?,
        ),
    };
    let key_pair = match (field("/status/clientCertificateData")?, field("/status/clientKeyData")?)
    {
        ("", "") if authorization.is_none() => {
            return Err(refused("it gave neither a token nor a key pair"));
        }
        ("", "") => None,
        (certificate, key) => Some(KeyPair::parse(
            (certificate.as_bytes(), "clientCertificateData"),
            (key.as_bytes(), "clientKeyData"),
        )?),
    };
    let expires = match field("/status/expirationTimestamp")? {
        "" => None,
        time => Some(
            text::parse_timestamp(time)
                .ok_or_else(|| refused("its expirationTimestamp is not RFC 3339"))?,
        ),
    };
    Ok(ClientAuth { from_plugin: true, authorization, key_pair, expires })
}
