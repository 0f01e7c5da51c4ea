//! Faults that take root to make: dropped packets, a hung mount, a detached one, a stepped clock.

use std::{
    fs::{self, File},
    io::{self, Read},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{
    lab::{NODE_IP, SLOW, binary, command, in_lab, run, succeed},
    scheduler::{pod, working_pod},
    support::{
        assert_has,
        config::{credential, replace},
        http::Listener,
        pki::{DAY, Template},
        process::{Sidecar, isolated},
        wait_until, wait_up_to,
    },
};

/// A single wrong round would then fail `/healthz`, and stand in the log.
const TOUCHY: [&str; 3] =
    ["--failure-threshold=1", "--timeout=1s", "--require=create pods/binding"];

fn recovers(sidecar: &Sidecar) {
    sidecar.wait_ready();
    let log = sidecar.process.log();
    assert!(!log.contains("asking for a restart"), "{log}");
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn dropped_packets_and_connections_cut_at_any_byte_restart_nothing() {
    in_lab(|lab| {
        let sidecar = working_pod(lab, &TOUCHY);
        for direction in ["dport", "sport"] {
            run("nft add table inet loss");
            run("nft add chain inet loss out { type filter hook output priority 0 ; }");
            run(&format!("nft add rule inet loss out tcp {direction} 6443 drop"));
            sidecar.only_explains(&["unreachable", "within 1s"]);
            run("nft delete table inet loss");
            recovers(&sidecar);
        }

        // Each connection gets 97 more of the server's bytes than the one before, until all do.
        let apiserver: SocketAddr = format!("{NODE_IP}:6443").parse().unwrap();
        let allowance = Arc::new(AtomicU64::new(0));
        let cutter = Listener::new(move |mut near| {
            let mut far = TcpStream::connect(apiserver)?;
            let (mut near_in, mut far_out) = (near.try_clone()?, far.try_clone()?);
            std::thread::spawn(move || {
                io::copy(&mut near_in, &mut far_out).and(far_out.shutdown(Shutdown::Both))
            });
            io::copy(&mut far.by_ref().take(allowance.fetch_add(97, Ordering::SeqCst)), &mut near)?;
            near.shutdown(Shutdown::Both)
        });
        let cut = lab.sidecar(
            &[&TOUCHY[..], &["--server", &format!("https://{}", cutter.address)]].concat(),
        );
        recovers(&cut);
        assert_has(
            cut.process.log(),
            &["unreachable", "selfsubjectreviews", "selfsubjectaccessreviews"],
        );
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_read_that_hangs_restarts_nothing_and_heals() {
    in_lab(|lab| {
        fs::create_dir("folder").unwrap();
        fs::write("folder/ca.crt", &lab.ca.cert).unwrap();
        let sidecar = pod(lab, &lab.config().ca_file("folder/ca.crt"), &TOUCHY);
        sidecar.wait_ready();

        // A FUSE mount that nobody serves blocks every call, until its device is closed.
        let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let mut mount =
            command("mount -i -t fuse -o fd=0,rootmode=40000,user_id=0,group_id=0 hung folder");
        succeed(mount.stdin(device.try_clone().unwrap()));
        sidecar.only_explains(&["[+]credentials ok", "unreadable", "hangs"]);
        assert_eq!(sidecar.get("/livez").0, 200);

        drop((mount, device));
        run("umount --lazy --no-canonicalize folder");
        recovers(&sidecar);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_stepped_clock_restarts_nothing() {
    in_lab(|lab| {
        // The static binary takes no preloaded library. Only this process's clock is changed.
        let library =
            format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
        let mut faked = isolated(env!("CARGO_BIN_EXE_kube-authprobe"));
        faked.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", "offset");
        faked.envs(
            ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"]
                .map(|name| (name, "1")),
        );
        faked.args([
            "--kubeconfig=scheduler.conf",
            "--interval=250ms",
            "--restart-on=broken,renewed",
        ]);

        // The root ends before the serving certificate does, so one step makes it look expired.
        let root = Template::ca("short").dates(-DAY, 30 * DAY).self_signed();
        lab.serve_with(&Template::server(&[NODE_IP]).signed_by(&root));
        lab.config().ca(&root.cert).write("scheduler.conf");
        lab.start_apiserver(&[]);
        replace("offset", "+0");
        let sidecar = Sidecar::start(faked.args(TOUCHY));
        sidecar.wait_ready();
        sidecar.wait_status("/target/pid", lab.start_scheduler());
        for (offset, words) in [
            ("+400d", ["server-certificate-expired", "expired at"]),
            ("-400d", ["server-certificate-expired", "not yet valid"]),
            ("+60d", ["at risk", "but it expired at"]),
        ] {
            recovers(&sidecar);
            replace("offset", offset);
            sidecar.only_explains(&words);
            replace("offset", "+0");
        }
        recovers(&sidecar);
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_detached_mount_ends_the_sidecar_only_when_a_new_target_shows_that_the_file_is_there() {
    in_lab(|lab| {
        lab.config().write("host file");
        fs::write("scheduler.conf", "").unwrap();
        succeed(command("mount --bind").args(["host file", "scheduler.conf"]));
        let mut sidecar = lab.sidecar(&["--restart-on=broken,renewed"]);
        let untracked = lab.sidecar(&["--target-process=none"]);
        sidecar.wait_status("/target/pid", lab.start_scheduler());

        fs::rename("host file", "moved").unwrap();
        sidecar.wait_status("/disk/detached", true);
        fs::rename("moved", "host file").unwrap();
        sidecar.wait_status("/disk/result", "ok");

        fs::remove_file("host file").unwrap();
        sidecar.wait_status("/disk/result", "unreadable");
        sidecar.wait("/readyz?verbose", 200, &["detached"]);
        untracked.only_explains(&["[-]credentials failed: unreadable", "detached"]);
        lab.stop("kube-scheduler");
        sidecar.wait_status("/target/pid", ());
        sidecar.stays(200);

        lab.start_scheduler();
        assert_eq!(sidecar.process.exit_code(), Some(0));
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn as_process_1_it_names_the_missing_setting_and_collects_a_plugins_orphans() {
    in_lab(|lab| {
        let spent = serde_json::json!({"token": crate::lab::ADMIN_TOKEN, "expirationTimestamp": "2000-01-01T00:00:00Z"});
        lab.config()
            .plugin(&format!("sleep 600 >/dev/null & echo '{}'", credential(spent)))
            .write("scheduler.conf");
        let mut alone = command("unshare --pid --fork --kill-child --mount-proc");
        let sidecar = Sidecar::start(
            alone.arg(binary()).args(["--kubeconfig=scheduler.conf", "--interval=250ms"]),
        );
        sidecar.process.wait_for_log("shareProcessNamespace");
        sidecar.wait_ready();
        sidecar.stays(200);
        let children =
            |pid: &str| fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        let pid = children(&sidecar.process.child.id().to_string());
        wait_until("no child is left", || children(pid.trim()).is_empty());
    });
}

#[test]
#[ignore = "needs root and the real programs: run scripts/cluster-tests"]
fn a_name_whose_look_up_hangs_is_unreachable_and_blinds_no_other_name() {
    in_lab(|lab| {
        let _silent = std::net::UdpSocket::bind("127.0.0.1:53").unwrap();
        fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n")
            .unwrap();
        let sidecar =
            pod(lab, &lab.config().server("https://old.lab.test:6443"), &["--timeout=2s"]);
        sidecar.only_explains(&["unreachable", "within 2s"]);
        lab.config().server("https://localhost:6443").write("scheduler.conf");
        sidecar.asks_for_restart(&["curable: unreachable"]);
    });
}

mod long {
    use super::*;

    #[test]
    #[ignore = "needs root and the real programs: run scripts/cluster-tests --long"]
    fn the_kept_connection_outlasts_an_outage_with_rounds_far_apart() {
        in_lab(|lab| {
            lab.config().write("scheduler.conf");
            let sidecar =
                lab.sidecar(&["--interval=50s", "--timeout=20s", "--target-process=none"]);
            for (serving, result) in [
                (Template::server(&[NODE_IP]).expired(), "server-certificate-expired"),
                (Template::server(&["other.test"]), "server-name-mismatch"),
            ] {
                lab.serve_with(&serving.signed_by(&lab.ca));
                wait_up_to(SLOW, || {
                    (sidecar.status()["held"]["result"] == result)
                        .then_some(())
                        .ok_or(result.into())
                });
            }
            assert_eq!(sidecar.status()["held"]["at_risk"], true);
        });
    }
}
