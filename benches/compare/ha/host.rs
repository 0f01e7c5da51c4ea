//! One machine: namespaces of its own inside the lab's, and a folder that outlives a power cut.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use crate::{
    lab::{CURRENT, command, run, succeed, tools},
    support::{
        DEADLINE,
        process::{Ended, Running, finish},
        wait_up_to,
    },
};

pub(super) const BRIDGE: &str = "bridge0";
/// The lab's own address on the bridge, where the load balancer listens.
pub(super) const GATEWAY: &str = "198.51.100.1";

/// Stands in for systemd: it runs kubelet as kubeadm's unit does, again 10 s after each exit.
const SYSTEMCTL: &str = r#"#!/bin/bash
case "$*" in
  is-active*kubelet*) echo active ;;
  *start*kubelet*)
    [[ -e /run/kubelet.pid ]] && kill -- "-$(</run/kubelet.pid)"
    while pidof -q kubelet; do sleep 0.2; done
    setsid -f bash -c 'echo $$ >/run/kubelet.pid; while true; do
      . /var/lib/kubelet/kubeadm-flags.env
      kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
        --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
      sleep 10
    done' </dev/null &>>/var/log/kubelet.log ;;
esac
"#;

/// All hosts share one clock, so they count as synchronised.
const TIMEDATECTL: &str = "#!/bin/sh\necho 'System clock synchronized: yes'\n";

pub(super) struct Host {
    pub(super) name: String,
    pub(super) ip: String,
    pub(super) dir: PathBuf,
    /// `unshare`, whose end takes every process of the host with it.
    power: Option<Running>,
    boots: u32,
}

impl Host {
    /// It starts out with the images that the lab's own containerd, now stopped, has imported.
    pub(super) fn new(name: String, ip: String) -> Self {
        for folder in
            ["bin", "etc", "etc-work", "home", "kubernetes/manifests", "lib/etcd", "log", "opt"]
        {
            fs::create_dir_all(format!("{name}/{folder}")).unwrap();
        }
        run(&format!("cp -al lib/containerd {name}/lib"));
        for database in run("find lib/containerd -maxdepth 2 -name *.db").lines() {
            run(&format!("cp --remove-destination {database} {name}/{database}"));
        }
        // Three members on one disk would wait for each other's writes.
        run(&format!("mount -t tmpfs -o mode=700 tmpfs {name}/lib/etcd"));
        for (program, script) in [("systemctl", SYSTEMCTL), ("timedatectl", TIMEDATECTL)] {
            fs::write(format!("{name}/bin/{program}"), script).unwrap();
            run(&format!("chmod +x {name}/bin/{program}"));
        }
        let dir = fs::canonicalize(&name).unwrap();
        for program in ["kubeadm", "kubelet"] {
            let real = tools().join(format!("kubernetes-{CURRENT}/bin/{program}"));
            symlink(real, dir.join("bin").join(program)).unwrap();
        }
        Self { name, ip, dir, power: None, boots: 0 }
    }

    /// Up to the point where containerd answers.
    pub(super) fn power_on(&mut self) {
        let mut unshare =
            command("unshare --net --mount --pid --uts --fork --kill-child --mount-proc");
        // As process 1, the shell collects the containers' shims.
        let power = Running::start(unshare.args(["bash", "-c", "echo on; sleep inf; exit"]));
        power.wait_for_log("on");
        self.power = Some(power);
        self.boots += 1;
        let (name, ip, dir) = (&self.name, &self.ip, self.dir.display());
        let cable = format!("{name}-{}", self.boots);
        run(&format!("ip link add {cable} type veth peer name eth0 netns {}", self.init()));
        run(&format!("ip link set {cable} master {BRIDGE} up"));
        run(&format!("ip neighbour flush dev {BRIDGE}"));
        let enter = format!(
            "#!/bin/sh\nexec env -i HOME={dir}/home PATH={dir}/bin:$PATH \
             nsenter -t {} --net --mount --pid --uts \"$@\"\n",
            self.init()
        );
        run(&format!("chmod +x {}", self.write("enter", enter)));
        let boot = format!(
            "ip link set lo up
             ip address add {ip}/24 dev eth0
             ip link set eth0 up
             ip route add default via {GATEWAY}
             hostname {name}
             # The new /proc has hidden the lab's copies of the settings that kubelet wants.
             cd {dir}/..
             for copy in vm.* kernel.*; do mount --bind $copy /proc/sys/${{copy//.//}}; done
             cd {name}
             mount -t overlay overlay -o lowerdir=/etc,upperdir=etc,workdir=etc-work /etc
             mount -t tmpfs tmpfs /run
             mount --bind kubernetes /etc/kubernetes
             mount --rbind lib /var/lib
             mount --bind log /var/log
             mount --bind opt /opt
             mount --bind bin /usr/local/bin
             mount --make-rshared /
             setsid -f containerd -c ../containerd.toml </dev/null &>>/var/log/containerd.log
             timeout 180 sh -c 'until ctr version; do sleep 0.2; done'"
        );
        succeed(self.command("bash -ec").arg(boot));
    }

    pub(super) fn power_off(&mut self) {
        if self.power.is_some() {
            let init = format!("/proc/{}", self.init());
            let containers = self.try_run("ctr -n k8s.io containers list -q").stdout;
            self.power = None;
            // Process 1 ends last.
            wait_up_to(DEADLINE, || match fs::exists(&init).unwrap() {
                true => Err(format!("{} still runs", self.name)),
                false => Ok(()),
            });
            // Their cgroups would outlive the namespaces.
            let remove = "for id; do rmdir /sys/fs/cgroup/{,*/}k8s.io/$id; done";
            finish(command("bash -c").args([remove, "-"]).args(containers.lines()));
        }
    }

    /// The host's process 1, by its id in the lab.
    fn init(&self) -> String {
        let unshare = self.power.as_ref().unwrap().child.id();
        fs::read_to_string(format!("/proc/{unshare}/task/{unshare}/children"))
            .unwrap()
            .trim()
            .into()
    }

    /// Ansible goes in through the same script.
    pub(super) fn command(&self, line: &str) -> Command {
        command(&format!("{}/enter {line}", self.dir.display()))
    }

    pub(super) fn try_run(&self, line: &str) -> Ended {
        finish(&mut self.command(line))
    }

    #[track_caller]
    pub(super) fn run(&self, line: &str) -> String {
        succeed(&mut self.command(line))
    }

    pub(super) fn expiry_of(&self, certificate: &str) -> SystemTime {
        let printed =
            self.run(&format!("openssl x509 -noout -enddate -dateopt iso_8601 -in {certificate}"));
        humantime::parse_rfc3339_weak(printed.trim().trim_start_matches("notAfter=")).unwrap()
    }

    /// Writes a file that the host sees under the path that is returned.
    pub(super) fn write(&self, name: impl AsRef<Path>, text: impl ToString) -> String {
        let path = self.dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text.to_string()).unwrap();
        path.display().to_string()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = finish(command("tail -n 15").arg(self.dir.join("log/kubelet.log")));
            eprintln!("--- kubelet on {}\n{}", self.name, log.stdout);
        }
        self.power_off();
    }
}
