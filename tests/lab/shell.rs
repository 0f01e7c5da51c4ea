//! An operator's root shell on the lab's node.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    thread,
};

use super::{Lab, binary, command, shipped};
use crate::support::{
    ms,
    process::{Ended, finish},
};

/// A script that the shell finds before the real program of this name.
pub fn shadow(name: &str, script: &str) {
    fs::create_dir_all("bin").unwrap();
    fs::write(format!("bin/{name}"), format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(format!("bin/{name}"), fs::Permissions::from_mode(0o755)).unwrap();
}

/// The shell blocks under this heading of `docs/renewing.md`.
pub fn blocks(heading: &str) -> Vec<String> {
    let page = fs::read_to_string(shipped("../docs/renewing.md")).unwrap();
    let section = page.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
    let blocks = section.split("```sh\n").skip(1);
    blocks.map(|rest| rest.split("```").next().unwrap().into()).collect()
}

impl Lab {
    /// Runs a script until its first failure. `kube-authprobe` is on its PATH, and so is a
    /// `systemctl` that can restart kubelet.
    pub fn shell(&mut self, script: &str) -> Ended {
        let (dir, asked) = (self.dir.display().to_string(), self.dir.join("restart-kubelet"));
        if !fs::exists("bin/kube-authprobe").unwrap() {
            let file = asked.display();
            let ask = format!("touch {file} && while test -e {file}; do sleep 0.1; done");
            shadow("systemctl", &format!("test \"$*\" = 'restart kubelet' && {ask}"));
            symlink(binary(), "bin/kube-authprobe").unwrap();
        }
        let mut shell = command("bash -ec");
        shell.arg(format!("PATH={dir}/bin:$PATH\n{script}"));
        let ended = thread::scope(|scope| {
            let running = scope.spawn(|| finish(&mut shell));
            while !running.is_finished() {
                if asked.exists() {
                    match fs::exists("kubelet.json").unwrap() {
                        true => self.start_kubelet(),
                        false => self.restart_kubelet(),
                    }
                    fs::remove_file(&asked).unwrap();
                }
                thread::sleep(ms(50));
            }
            running.join().unwrap()
        });
        // The second is how any PEM text starts in base64.
        for secret in ["PRIVATE KEY", "LS0tLS1CRUdJTi"] {
            assert!(!ended.to_string().contains(secret), "{ended}");
        }
        ended
    }

    /// What the script printed on stdout. It must succeed.
    #[track_caller]
    pub fn succeed(&mut self, script: &str) -> String {
        let ended = self.shell(script);
        assert_eq!(ended.code, Some(0), "{script}: {ended}");
        ended.stdout
    }
}
