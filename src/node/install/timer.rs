//! The systemd timer that runs `renew`, `install` and `scan --report` every hour.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};

use crate::{
    base::text,
    node::{
        host::{
            command::run,
            progress::{Failure, say},
            swap::{self, Access, Swap},
        },
        inventory::{self, Inventory, Request, Scope},
        plan::{self, Policy},
    },
};

const FOLDER: &str = "/etc/systemd/system";
const TIMER: &str = "kube-authprobe.timer";
/// Each service's name, description and command, in the order in which they run.
const SERVICES: [(&str, &str, &str); 3] = [
    (
        "kube-authprobe-renew.service",
        "Renew this node's Kubernetes certificates",
        "renew --unattended",
    ),
    ("kube-authprobe-install.service", "Restore kube-authprobe's sidecars", "install --recorded"),
    (
        "kube-authprobe-report.service",
        "Report the state of this node's credentials",
        "scan --report",
    ),
];
/// A certificate is due in the last third of its validity period, and an hourly run must fall in that.
const SHORTEST_VALIDITY: i64 = 3 * 3600;

pub(super) struct Timer {
    /// Each unit's name and text.
    units: Vec<(&'static str, String)>,
}

impl Timer {
    /// Refuses if the timer could not work on this node. It will run `program`.
    pub(super) async fn plan(program: &Path, manifests: &Path) -> Result<Self, Failure> {
        let systemd = run("systemctl", &["show", "--property=Version"]).await;
        systemd.map_err(|why| Failure(format!("the timer needs systemd: {why}")))?;
        let timeout = Duration::from_secs(5);
        let request = Request { manifests, scope: Scope::Root, asks_etcd: false, timeout };
        for warning in warnings(&inventory::take(&request).await) {
            say(format_args!("warning: {warning}"));
        }
        let manifests = std::path::absolute(manifests).map_err(Failure::to("find", manifests))?;
        // The nodes of a cluster should not all work at the same time.
        let name = digest(&SHA256, rustix::system::uname().nodename().to_bytes());
        let minute = name.as_ref().iter().fold(0, |sum, byte| (sum * 256 + u32::from(*byte)) % 60);
        Self::new(program, &manifests, minute)
    }

    fn new(program: &Path, manifests: &Path, minute: u32) -> Result<Self, Failure> {
        let program = plain(program)?;
        let manifests = plain(manifests)?;
        let mut units = Vec::new();
        let mut last = "";
        for (name, description, command) in SERVICES {
            // With Wants, a service runs even if the one before it has failed.
            let order = match last {
                "" => String::new(),
                before => format!("Wants={before}\nAfter={before}\n"),
            };
            let text = format!(
                "[Unit]\nDescription={description}\n{order}\n\
                 [Service]\nType=oneshot\nTimeoutStartSec=30min\n\
                 ExecStart=\"{program}\" {command} \"--manifests={manifests}\"\n"
            );
            units.push((name, text));
            last = name;
        }
        let timer = format!(
            "[Unit]\nDescription=Run kube-authprobe every hour, and after a boot\n\n\
             [Timer]\nUnit={last}\nOnCalendar=*:{minute:02}\nOnActiveSec=2min\n\n\
             [Install]\nWantedBy=timers.target\n"
        );
        units.push((TIMER, timer));
        Ok(Self { units })
    }

    /// Returns whether that changed anything, or would.
    pub(super) async fn enable(&self, dry_run: bool) -> Result<bool, Failure> {
        let mut changed = false;
        for (name, text) in &self.units {
            let path = path_of(name);
            let old = swap::read_if_there(&path).map_err(Failure::to("read", &path))?;
            if old.as_deref() != Some(text.as_bytes()) {
                changed = true;
                if !dry_run {
                    Swap::prepare(&path, old, text.clone().into(), Access::Public)?.apply()?;
                }
            }
        }
        for question in ["is-enabled", "is-active"] {
            changed |= run("systemctl", &[question, TIMER]).await.is_err();
        }
        if changed && !dry_run {
            run("systemctl", &["daemon-reload"]).await?;
            run("systemctl", &["enable", TIMER]).await?;
            // An older timer may be active already, and must start counting anew.
            run("systemctl", &["restart", TIMER]).await?;
        }
        let state = if changed && dry_run { "would be" } else { "is" };
        say(format_args!("{TIMER} {state} enabled"));
        Ok(changed)
    }

    pub(super) fn exists() -> bool {
        path_of(TIMER).exists()
    }

    /// Returns whether there was one.
    pub(super) async fn remove() -> Result<bool, Failure> {
        let mut units: Vec<_> =
            [TIMER].into_iter().chain(SERVICES.map(|(name, ..)| name)).collect();
        units.retain(|name| path_of(name).exists());
        if units.is_empty() {
            return Ok(false);
        }
        if units.contains(&TIMER) {
            run("systemctl", &["disable", TIMER]).await?;
        }
        // A service may be waiting for the clock, and one that has failed would stay listed.
        run("systemctl", &[&["stop"], &units[..]].concat()).await?;
        let _ = run("systemctl", &[&["reset-failed"], &units[..]].concat()).await;
        for path in units.into_iter().map(path_of) {
            fs::remove_file(&path).map_err(Failure::to("remove", &path))?;
        }
        run("systemctl", &["daemon-reload"]).await?;
        say(format_args!("removed {TIMER}, so nothing renews this node's certificates any more"));
        Ok(true)
    }
}

/// What the timer will not be able to do on this node.
fn warnings(inventory: &Inventory) -> Vec<String> {
    let unrenewable = plan::unrenewable(inventory).into_iter();
    let mut warnings: Vec<_> =
        unrenewable.map(|what| format!("the timer cannot renew {what}")).collect();
    let certificates = inventory.pki.credentials.iter().map(|credential| credential.certificate());
    let periods = certificates.map(|certificate| certificate.not_after - certificate.not_before);
    let shortest = periods.chain(Policy::default().validity(inventory)).min();
    if let Some(period) = shortest.filter(|period| *period < SHORTEST_VALIDITY) {
        warnings.push(format!(
            "a certificate is valid for only {}, and an hourly timer needs 3 hours to renew it in time",
            text::span(period)
        ));
    }
    if let Err(why) = inventory.node_identity() {
        warnings.push(format!("the timer cannot report to the cluster: {why}"));
    }
    warnings
}

fn path_of(unit: &str) -> PathBuf {
    Path::new(FOLDER).join(unit)
}

/// Returns the path if it means itself between double quotes in a unit.
fn plain(path: &Path) -> Result<&str, Failure> {
    let is_special = |c: char| c.is_control() || "\"'\\%$".contains(c);
    path.to_str().filter(|text| !text.contains(is_special)).ok_or_else(|| {
        Failure::in_file(path)("the timer cannot use a path with a quote, a backslash, % or $")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_or_is_refused() {
        let with = |program: &str| Timer::new(program.as_ref(), "/m".as_ref(), 5);
        let [(_, renew), .., (_, timer)] = &with("/my tools/it").unwrap().units[..] else {
            panic!()
        };
        assert!(renew.ends_with("=\"/my tools/it\" renew --unattended \"--manifests=/m\"\n"));
        assert!(timer.contains("Unit=kube-authprobe-report.service\nOnCalendar=*:05\n"));
        for path in ["/a\nExecStart=/b", "/%h/a", "/$A", "/a\"b"] {
            assert!(with(path).is_err(), "{path}");
        }
    }
}
