//! Runs the shipped playbooks against the lab's hosts.

use std::{
    env, fs,
    time::{Duration, Instant},
};

use super::{cluster::Cluster, note};
use crate::{
    lab::{binary, run, shipped, tools},
    support::process::{Ended, finish, isolated},
};

/// Stands in for ssh, whose last two arguments are the host and the command.
const SSH: &str = r#"#!/bin/bash
exec "$(dirname "$0")/${@: -2:1}/enter" sh -c "${@: -1}"
"#;

pub(super) struct Playbook {
    ended: Ended,
    pub(super) time: Duration,
}

impl Playbook {
    /// It runs at a verbosity that shows every command line and every module's arguments.
    pub(super) fn run(cluster: &Cluster, name: &str, flags: &[&str]) -> Self {
        write_inventory(cluster);
        let here = env::current_dir().unwrap();
        let programs = tools().join("ansible/bin");
        let mut ansible = isolated(programs.join("ansible-playbook"));
        ansible
            .args(["-vvv", "--inventory=inventory.ini", "--user=root", "--extra-vars"])
            .arg(format!(
                "authprobe_binary={} ansible_python_interpreter={}/python3",
                binary().display(),
                programs.display()
            ))
            .args(flags)
            .arg(shipped("ansible").join(name))
            .env("HOME", &here)
            .env("LC_ALL", "C.UTF-8")
            .env("ANSIBLE_LOG_PATH", "ansible.log")
            .env("ANSIBLE_REMOTE_TMP", "/run/ansible")
            .env("ANSIBLE_SSH_EXECUTABLE", here.join("ssh"))
            .env("ANSIBLE_SSH_TRANSFER_METHOD", "piped")
            // As in kubespray's ansible.cfg.
            .env("ANSIBLE_PIPELINING", "true");
        note(format!("{name} {} starts", flags.join(" ")));
        let start = Instant::now();
        let playbook = Self { ended: finish(&mut ansible), time: start.elapsed() };
        note(format!("{name} exits {:?} after {:.0?}", playbook.ended.code, playbook.time));
        match playbook.has_succeeded() {
            true => playbook.recap().for_each(note),
            false => note(&playbook.ended),
        }
        playbook
    }

    pub(super) fn has_succeeded(&self) -> bool {
        self.ended.code == Some(0)
    }

    pub(super) fn has_changed_nothing(&self) -> bool {
        self.has_succeeded() && self.recap().all(|host| host.contains(" changed=0 "))
    }

    /// Whether the output holds anything in the form of a bootstrap token.
    pub(super) fn shows_a_token(&self) -> bool {
        let output = self.ended.to_string();
        let mut words = output.split(|c: char| !matches!(c, 'a'..='z' | '0'..='9' | '.'));
        words.any(|word| word.split('.').map(str::len).eq([6, 16]))
    }

    /// A line for each host.
    fn recap(&self) -> impl Iterator<Item = &str> {
        let (_, recap) = self.ended.stdout.rsplit_once("PLAY RECAP").unwrap();
        recap.lines().filter(|line| line.contains(" ok="))
    }
}

/// With the groups of kubespray's sample inventory.
fn write_inventory(cluster: &Cluster) {
    let [control_plane, workers] = [cluster.control_plane(), cluster.workers()]
        .map(|hosts| hosts.iter().map(|host| format!("{}\n", host.name)).collect::<String>());
    let inventory = format!(
        "[kube_control_plane]\n{control_plane}[etcd:children]\nkube_control_plane\n\
         [kube_node]\n{workers}[k8s_cluster:children]\nkube_control_plane\nkube_node\n"
    );
    fs::write("inventory.ini", inventory).unwrap();
    fs::write("ssh", SSH).unwrap();
    run("chmod +x ssh");
}
