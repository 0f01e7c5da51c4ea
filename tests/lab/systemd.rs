//! A lab whose process 1 is systemd. It knows none of this machine's units, and may not write to
//! the kernel's settings or to any cgroup but its own.

use std::fs;

use super::{CURRENT, Lab, NODE, SLOW, command, namespaces, run};
use crate::support::{config::replace, process::finish, wait_up_to};

/// Process 1 waits until the test has furnished the lab, and ends with the test's exit code.
const INIT: &str = r#"
    ("$@"; code=$?; [[ -e init.sh ]] && systemctl --force exit $code; exit $code) &
    until [[ -e init.sh ]]; do kill -0 $! || { wait $!; exit; }; sleep 0.1; done
    echo $$ >"$cgroup/cgroup.procs" || exit
    exec unshare --mount --cgroup --propagation slave bash -e init.sh"#;

const BOOT: &str = "
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -o remount,bind,ro /sys
    mount --bind -o ro /proc/sys /proc/sys
    mount -t tmpfs tmpfs /dev
    mknod -m 666 /dev/null c 1 3
    mknod -m 666 /dev/urandom c 1 9
    export container=lab SYSTEMD_UNIT_PATH=/etc/systemd/system
    export SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none
    exec /lib/systemd/systemd --unit=timers.target --log-target=null --default-standard-output=null";

pub fn in_lab_with_systemd(test: impl FnOnce(&mut Lab)) {
    let own = (!namespaces::is_inside()).then(|| {
        let hierarchy = run("findmnt --noheadings --first-only --types cgroup2 --output TARGET");
        let path = format!("{}/lab-{}", hierarchy.trim(), std::process::id());
        fs::create_dir(&path).unwrap();
        Cgroup(path)
    });
    let init = format!("cgroup={}{INIT}", own.as_ref().map_or("", |it| &it.0));
    let Some(dir) = namespaces::enter_with(CURRENT, &init) else { return };
    for folder in ["/etc/systemd/system", "/usr/local/sbin"] {
        run(&format!("mount -t tmpfs tmpfs {folder}"));
    }
    for target in ["sysinit", "basic", "timers", "shutdown"] {
        fs::write(format!("/etc/systemd/system/{target}.target"), "[Unit]\n").unwrap();
    }
    replace("/etc/hostname", NODE);
    fs::write("boot.sh", BOOT).unwrap();
    fs::rename("boot.sh", "init.sh").unwrap();
    wait_up_to(SLOW, || {
        let ended = finish(&mut command("systemctl is-system-running"));
        (ended.code == Some(0)).then_some(()).ok_or(ended.to_string())
    });
    assert_eq!(fs::read("/proc/1/comm").unwrap(), b"systemd\n");
    test(&mut Lab::new(dir, CURRENT));
}

/// Its path. It would outlive the namespaces.
struct Cgroup(String);

impl Drop for Cgroup {
    fn drop(&mut self) {
        finish(&mut command(&format!("find {} -depth -type d -delete", self.0)));
    }
}
