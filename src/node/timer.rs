//! The systemd timer that runs `renew` and then `install`.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{SHA256, digest};

use super::{
    host::{self, CLOCK_QUERY},
    progress::{Failure, say},
    swap::{self, Access, Swap},
};

const FOLDER: &str = "/etc/systemd/system";
const TIMER: &str = "kube-authprobe.timer";
const RENEW: &str = "kube-authprobe-renew.service";
const INSTALL: &str = "kube-authprobe-install.service";

/// Each unit's name and text.
pub(super) struct Timer([(&'static str, String); 3]);

impl Timer {
    /// Refuses if the timer could not work on this node. It will run `program`.
    pub(super) async fn plan(program: &Path, manifests: &Path) -> Result<Self, Failure> {
        let needs = |what: &str| Failure(format!("--timer needs {what}"));
        let systemd = host::run("systemctl", &["show", "--property=Version"]).await;
        systemd.map_err(|why| needs(&format!("systemd: {why}")))?;
        let kubeadm = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .find(|folder| folder.is_absolute() && folder.join("kubeadm").is_file())
            .ok_or_else(|| needs("kubeadm, which is not on the PATH"))?;
        if !host::clock_is_synchronised().await {
            say("warning: timedatectl does not call the clock synchronised, and the timer will \
                 fail until it does");
        }
        let manifests = fs::canonicalize(manifests).map_err(Failure::to("find", manifests))?;
        // The nodes of a cluster should not all work at the same time.
        let name = digest(&SHA256, rustix::system::uname().nodename().to_bytes());
        let minute =
            name.as_ref().iter().fold(0, |sum, byte| (sum * 256 + u32::from(*byte)) % 1440);
        Self::new(program, &manifests, &kubeadm, minute)
    }

    fn new(program: &Path, manifests: &Path, kubeadm: &Path, minute: u32) -> Result<Self, Failure> {
        let (program, manifests, kubeadm) = (plain(program)?, plain(manifests)?, plain(kubeadm)?);
        let (hour, minute, query) = (minute / 60, minute % 60, CLOCK_QUERY.join(" "));
        let service = |description: &str, order: &str, command: &str| {
            format!(
                "[Unit]\nDescription={description}\n{order}\n\
                 [Service]\nType=oneshot\nTimeoutStartSec=30min\n\
                 Environment=\"PATH=/usr/local/sbin:/usr/local/bin:{kubeadm}:/usr/sbin:/usr/bin:/sbin:/bin\"\n\
                 ExecStartPre=/bin/sh -c 'until timedatectl {query} | grep -qx yes; \
                 do echo waiting for a synchronised clock; sleep 15; done'\n\
                 ExecStart=\"{program}\" {command} \"--manifests={manifests}\"\n"
            )
        };
        let timer = format!(
            "[Unit]\nDescription=Run kube-authprobe renew and install, daily and after a boot\n\n\
             [Timer]\nUnit={INSTALL}\nOnCalendar={hour:02}:{minute:02}\nOnActiveSec=2min\n\n\
             [Install]\nWantedBy=timers.target\n"
        );
        // With Wants, a failure of the first does not stop the second.
        let after_renew = format!("Wants={RENEW}\nAfter={RENEW}\n");
        Ok(Self([
            (RENEW, service("Renew this node's Kubernetes certificates", "", "renew")),
            (
                INSTALL,
                service("Restore kube-authprobe's sidecars", &after_renew, "install --recorded"),
            ),
            (TIMER, timer),
        ]))
    }

    /// Tells whether that changed anything, or would.
    pub(super) async fn enable(&self, dry_run: bool) -> Result<bool, Failure> {
        let mut changed = false;
        for (name, text) in &self.0 {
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
            changed |= host::run("systemctl", &[question, TIMER]).await.is_err();
        }
        if changed && !dry_run {
            host::run("systemctl", &["daemon-reload"]).await?;
            host::run("systemctl", &["enable", "--now", TIMER]).await?;
        }
        let state = if changed && dry_run { "would be" } else { "is" };
        say(format_args!("{TIMER} {state} enabled"));
        Ok(changed)
    }

    /// Tells whether there was one.
    pub(super) async fn remove() -> Result<bool, Failure> {
        let mut units = vec![TIMER, INSTALL, RENEW];
        units.retain(|name| path_of(name).exists());
        if units.is_empty() {
            return Ok(false);
        }
        if units.contains(&TIMER) {
            host::run("systemctl", &["disable", TIMER]).await?;
        }
        // A service may be waiting for the clock, and one that has failed would stay listed.
        host::run("systemctl", &[&["stop"], &units[..]].concat()).await?;
        let _ = host::run("systemctl", &[&["reset-failed"], &units[..]].concat()).await;
        for path in units.into_iter().map(path_of) {
            fs::remove_file(&path).map_err(Failure::to("remove", &path))?;
        }
        host::run("systemctl", &["daemon-reload"]).await?;
        say(format_args!("removed {TIMER}, so nothing renews this node's certificates any more"));
        Ok(true)
    }
}

fn path_of(unit: &str) -> PathBuf {
    Path::new(FOLDER).join(unit)
}

/// A path that means itself between double quotes in a unit, and in a `PATH`.
fn plain(path: &Path) -> Result<&str, Failure> {
    let is_special = |c: char| c.is_control() || "\"'\\%$:".contains(c);
    path.to_str().filter(|it| !it.contains(is_special)).ok_or_else(|| {
        Failure::in_file(path)("--timer cannot use a path with a quote, a backslash, %, $ or :")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_or_is_refused() {
        let with = |program: &str| Timer::new(program.as_ref(), "/m".as_ref(), "/k".as_ref(), 65);
        let Timer([(_, renew), _, (_, timer)]) = with("/my tools/it").unwrap();
        assert!(renew.ends_with("ExecStart=\"/my tools/it\" renew \"--manifests=/m\"\n"));
        assert!(timer.contains("OnCalendar=01:05\n"));
        for path in ["/a\nExecStart=/b", "/%h/a", "/$A", "/a\"b"] {
            assert!(with(path).is_err(), "{path}");
        }
    }
}
