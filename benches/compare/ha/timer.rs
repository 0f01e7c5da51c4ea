//! What looks after each node, and what it does each time that its timer fires.

use std::{
    fs,
    time::{Duration, Instant},
};

use super::{host::Host, note};
use crate::{
    lab::{binary, succeed},
    support::process::finish,
};

/// The two steps of Kubernetes' manual, once the certificates are due by `renew`'s own rule. It
/// waits for its node, so that the short days here do not have two nodes down at once.
const RENEW_AND_RESTART: &str = "
    openssl x509 -checkend $third -in /etc/kubernetes/pki/apiserver.crt >/dev/null && exit
    kubeadm certs renew all >/dev/null
    cd /etc/kubernetes
    mv manifests/*.yaml .
    sleep 20
    mv *.yaml manifests
    timeout 120 sh -c 'until curl -skfo /dev/null https://localhost:6443/readyz; do sleep 1; done'
    echo renewed and restarted";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Timer {
    /// That of `install --timer`.
    Product,
    None,
    RestartAll,
}

impl Timer {
    pub(super) fn install(self, host: &Host) {
        if self == Self::Product {
            succeed(host.command("").arg(binary()).args(["install", "--timer"]));
            note(format!("{} is guarded", host.name));
        }
    }

    /// Gives the number of commands that failed.
    pub(super) fn fire(self, host: &Host, lifetime: Duration) -> usize {
        let shell = |script: &str| {
            let mut shell = host.command("bash -ec");
            shell.arg(script);
            shell
        };
        let commands = match self {
            Self::Product => service_commands(host).iter().map(|line| shell(line)).collect(),
            Self::None => Vec::new(),
            Self::RestartAll => {
                vec![shell(&format!("third={}{RENEW_AND_RESTART}", lifetime.as_secs() / 3))]
            }
        };
        let mut failures = 0;
        for mut command in commands {
            let start = Instant::now();
            let ended = finish(&mut command);
            note(format!("{}'s timer, in {:.1?}: {ended}", host.name, start.elapsed()).trim_end());
            failures += usize::from(ended.code != Some(0));
        }
        failures
    }
}

/// The command lines in the units that `install --timer` has written, `renew`'s first.
fn service_commands(host: &Host) -> Vec<String> {
    let units = fs::read_dir(host.dir.join("etc/systemd/system")).unwrap().flatten();
    let text: String = units.flat_map(|unit| fs::read_to_string(unit.path())).collect();
    let mut lines: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("ExecStart=")).map(String::from).collect();
    lines.sort_by_key(|line| !line.contains(" renew"));
    assert_eq!(lines.len(), 2, "{text}");
    lines
}
