//! Held against disk, as the files and the target come and go.

use std::{
    fs,
    os::unix::{
        fs::{PermissionsExt, symlink},
        process::CommandExt,
    },
    process::Command,
};

use serde_json::json;

use crate::{
    Scene,
    support::{
        assert_has, ms,
        pki::{DAY, Pair, SCHEDULER, Template},
        process::Running,
        wait_until,
    },
};

const RENEWED: [&str; 1] = ["--restart-on=broken,renewed"];

fn expired() -> Template {
    Template::client(SCHEDULER).expired()
}

/// A write within a second of the target's start does not make a sidecar late. So this waits
/// until a file that is written now gets a later time than that.
fn old_target(scene: &Scene) -> Running {
    let stamp = || {
        scene.put("clock", "");
        fs::metadata(scene.path("clock")).unwrap().modified().unwrap()
    };
    let target = Running::named(&scene.target_name());
    let started = stamp();
    wait_until("file times are over a second past its start", || stamp() > started + ms(1050));
    target
}

#[test]
fn a_stale_target_is_restarted_once_and_its_verdict_ends_with_it() {
    let scene = Scene::new();
    scene.set(&scene.api.config_for(expired()));
    let (sidecar, target) = scene.pod(&["--restart-on=curable"]);
    sidecar.only_explains(&["expired"]);
    scene.set(&scene.api.config());
    sidecar.asks_for_restart(&["curable: credentials-rejected"]);
    assert_eq!(sidecar.status()["disk"]["result"], "ok");

    drop(target);
    assert_eq!(sidecar.get("/healthz").0, 200);
    let _target = scene.start_target(&sidecar);
    sidecar.stays(200);
    assert_eq!(sidecar.status()["target"]["restarts"], 1);
}

#[test]
fn a_respelled_file_is_no_change_but_a_renewed_one_is() {
    let scene = Scene::new();
    let config = scene.api.config();
    scene.set(&config);
    let (sidecar, _target) = scene.pod(&RENEWED);
    scene.put("ca.crt", &scene.api.ca.cert);
    let same = config.ca_file("ca.crt").add("contexts", json!({"name": "unused"}));
    scene.put("config", format!("# a comment\n{}", same.0));
    sidecar.stays(200);
    assert_eq!(sidecar.status()["disk"]["differs"], false);
    scene.set(&scene.api.config());
    sidecar.asks_for_restart(&["renewed: "]);
}

#[test]
fn key_files_and_token_files_are_reread_but_a_ca_file_is_not() {
    let scene = Scene::new();
    let pair = |pair: Pair| scene.put("pair.pem", pair.cert + &pair.key);
    pair(expired().signed_by(&scene.api.ca));
    scene.put("ca.crt", &scene.api.ca.cert);
    scene.put("token", "wrong");
    let user =
        json!({"client-certificate": "pair.pem", "client-key": "pair.pem", "tokenFile": "token"});
    scene.set(&scene.api.config().ca_file("ca.crt").only(user));
    let (sidecar, _target) = scene.pod(&RENEWED);
    sidecar.asks_for_restart(&["broken: "]);

    scene.put("token", "good-token\n");
    sidecar.wait_status("/held/user", "token-user");
    // The client keeps its last good token, though it would not start without the file.
    fs::remove_file(scene.path("token")).unwrap();
    sidecar.only_explains(&["[+]credentials ok", "[-]kubeconfig failed: unreadable", "tokenFile"]);
    pair(Template::client(SCHEDULER).signed_by(&scene.api.ca));
    sidecar.wait_status("/held/user", SCHEDULER);

    scene.put("token", "good-token");
    sidecar.wait_ready();
    sidecar.stays(200);
    scene.put("ca.crt", Pair::new_ca("next").cert + &scene.api.ca.cert);
    sidecar.asks_for_restart(&["renewed: "]);
}

#[test]
fn a_broken_target_is_left_alone_while_it_could_not_start_again_or_is_gone() {
    let scene = Scene::new();
    let config = scene.api.config_for(expired());
    scene.set(&config);
    let (sidecar, mut target) = scene.pod(&[]);
    sidecar.asks_for_restart(&["broken: "]);
    scene.put("config", "clusters: [");
    sidecar.only_explains(&["[-]kubeconfig failed: kubeconfig-invalid: config: is not YAML"]);
    scene.set(&config);
    sidecar.asks_for_restart(&["broken: "]);
    // Not yet collected, it stays as a zombie.
    target.child.kill().unwrap();
    sidecar.only_explains(&["[-]target failed: no process named"]);
}

#[test]
fn a_late_sidecar_only_guesses() {
    let scene = Scene::new();
    let target = old_target(&scene);
    assert_eq!(scene.sidecar(&RENEWED).status()["held"]["unseen"], false);

    scene.set(&scene.api.config_for(expired()));
    let sidecar = scene.sidecar(&RENEWED);
    sidecar.only_explains(&["expired"]);
    assert_has(sidecar.get("/metrics").1, &["authprobe_held_unseen 1", "authprobe_held_late 1"]);

    scene.set(&scene.api.config());
    scene.sidecar(&[]).stays(200);
    let sidecar = scene.sidecar(&RENEWED);
    sidecar.asks_for_restart(&["renewed: "]);
    drop(target);
    let _target = scene.start_target(&sidecar);
    sidecar.stays(200);
}

#[test]
fn a_link_that_was_pointed_at_an_older_file_makes_a_sidecar_late() {
    let scene = Scene::new();
    scene.put("older", scene.api.config_for(expired()).yaml());
    let _target = old_target(&scene);
    fs::remove_file(scene.path("config")).unwrap();
    symlink("older", scene.path("config")).unwrap();
    scene.sidecar(&[]).only_explains(&["expired"]);
}

#[test]
fn a_rewritten_volume_makes_a_sidecar_late_only_if_it_holds_no_token() {
    let scene = Scene::new();
    fs::create_dir(scene.path("..2024_01_01")).unwrap();
    symlink("..2024_01_01", scene.path("..data")).unwrap();
    symlink("..data/ca.crt", scene.path("ca.crt")).unwrap();
    // As in a TLS Secret. These are reread, as a token is, but kubelet does not renew them.
    let pair = Template::client(SCHEDULER).signed_by(&scene.api.ca);
    scene.put("..data/tls.pem", format!("{}{}", pair.cert, pair.key));
    let files = json!({"client-certificate": "..data/tls.pem", "client-key": "..data/tls.pem"});
    scene.set(&scene.api.config().ca_file("ca.crt").only(files));
    let _target = old_target(&scene);
    scene.put("..data/ca.crt", &scene.api.ca.cert);
    assert_eq!(scene.sidecar(&[]).status()["held"]["late"], true);
    scene.put("..data/token", "any");
    assert_eq!(scene.sidecar(&[]).status()["held"]["late"], false);
}

#[test]
fn a_target_that_appears_while_the_file_does_not_load_is_unseen() {
    let scene = Scene::new();
    fs::remove_file(scene.path("config")).unwrap();
    let (sidecar, _target) = scene.pod(&[]);
    scene.set(&scene.api.config_for(expired()));
    sidecar.only_explains(&["[-]credentials failed: credentials-rejected"]);
    assert_eq!(sidecar.status()["held"]["unseen"], true);
}

#[test]
fn untracked_it_follows_the_file_and_says_what_it_sees() {
    let scene = Scene::new();
    let sidecar = scene.sidecar(&[]);
    sidecar.process.wait_for_log("no target process is in view");
    assert_has(sidecar.process.log(), &["visible=", "--target-process"]);
    scene.set(&scene.api.config_for(expired()));
    sidecar.asks_for_restart(&["broken: "]);
    // The client may have loaded this, so the last file is evidence no longer.
    scene.set(&scene.api.config().only(json!({"auth-provider": {"name": "oidc"}})));
    sidecar.only_explains(&["[-]kubeconfig failed: unsupported"]);

    scene.set(&scene.api.config());
    let chosen = scene.sidecar(&["--target-process=none"]);
    chosen.wait_ready();
    chosen.stays(200);
    assert!(!chosen.process.log().contains("WARN"));
}

#[test]
fn the_oldest_match_is_the_target() {
    let scene = Scene::new();
    let (first, second) =
        (Running::named(&scene.target_name()), Running::named(&scene.target_name()));
    let sidecar = scene.sidecar(&[]);
    sidecar.wait_status("/target/pid", first.child.id());
    drop(first);
    sidecar.wait_status("/target/pid", second.child.id());
}

#[test]
fn an_old_process_that_takes_over_is_late_too() {
    let scene = Scene::new();
    let (first, second) = (Running::named(&scene.target_name()), old_target(&scene));
    scene.set(&scene.api.config_for(expired()));
    let sidecar = scene.sidecar(&[]);
    drop(first);
    sidecar.wait_status("/target/pid", second.child.id());
    assert_eq!(sidecar.status()["held"]["late"], true);
    sidecar.only_explains(&["expired"]);
}

#[test]
fn a_working_target_is_restarted_only_just_before_its_certificate_or_its_ca_expires() {
    let scene = Scene::new();
    let ending = |seconds| scene.api.config_for(Template::client(SCHEDULER).dates(-DAY, seconds));
    let short_ca = Template::ca("kubernetes").dates(-DAY, 500).self_signed_with(&scene.api.ca.key);
    let both_cas = short_ca.cert.clone() + &scene.api.ca.cert;
    for (held, is_at_risk) in [
        (ending(900), false),
        (ending(500), true),
        (scene.api.config().ca(&short_ca.cert), true),
        (scene.api.config().ca(&both_cas), false),
    ] {
        scene.set(&held);
        let (sidecar, _target) = scene.pod(&["--restart-on=curable"]);
        sidecar.wait_ready();
        assert_eq!(sidecar.status()["held"]["at_risk"], is_at_risk);
        for no_successor in [ending(400), scene.api.config().only(json!({"token": "good-token"}))] {
            scene.set(&no_successor);
            sidecar.stays(200);
        }
        scene.set(&scene.api.config());
        match is_at_risk {
            true => {
                sidecar.asks_for_restart(&["curable: ", "expires in", "has changed, and works"])
            }
            false => sidecar.stays(200),
        }
    }
}

#[test]
fn a_chmod_is_no_renewal_and_a_late_held_has_no_expiry() {
    let scene = Scene::new();
    let _target = old_target(&scene);
    fs::set_permissions(scene.path("config"), PermissionsExt::from_mode(0o600)).unwrap();
    let sidecar = scene.sidecar(&RENEWED);
    sidecar.wait_ready();
    sidecar.stays(200);
    let held = &sidecar.status()["held"];
    assert_eq!((&held["unseen"], &held["late"]), (&json!(true), &json!(false)));
    assert!(held["certificates"]["client"].is_object());

    scene.set(&scene.api.config());
    let sidecar = scene.sidecar(&[]);
    sidecar.wait_ready();
    assert_eq!(sidecar.status()["held"]["certificates"]["client"], json!(null));
    let metrics = sidecar.get("/metrics").1;
    assert_has(&metrics, &["{credentials=\"disk\",certificate=\"client\"}"]);
    assert!(!metrics.contains("{credentials=\"held\",certificate=\"client\"}"));
}

#[test]
fn a_target_that_loads_another_kubeconfig_is_not_restarted_over_the_sidecars() {
    let scene = Scene::new();
    scene.set(&scene.api.config_for(expired()));
    let mut shell = Command::new("sh");
    shell.arg0(scene.target_name()).args(["-c", "read line", "-", "--kubeconfig=/etc/theirs"]);
    let _target = Running::start(&mut shell);
    scene
        .sidecar(&[])
        .only_explains(&["[-]target failed: it loads another kubeconfig, /etc/theirs"]);
}

#[test]
fn the_targets_config_file_is_read_where_the_target_sees_it() {
    let scene = Scene::new();
    scene.set(&scene.api.config_for(expired()));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("own.yaml"), "clientConnection: {kubeconfig: /etc/theirs}")
        .unwrap();
    let mut shell = Command::new("sh");
    shell.arg0(scene.target_name()).args(["-c", "read line", "-", "--config=own.yaml"]);
    let _target = Running::start(shell.current_dir(folder.path()));
    scene.sidecar(&[]).only_explains(&["it loads another kubeconfig, /etc/theirs"]);
}
