//! Flags and variables as manifests and charts write them, and what else a pod does to its sidecar.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::{Value, json};

use crate::{
    Scene,
    support::{
        assert_has,
        process::{Sidecar, Signal, finish},
    },
};

/// The sidecar's first line, less what differs from run to run.
fn policy(scene: &Scene, flags: &[&str], variables: &[(&str, &str)]) -> Value {
    let mut command = scene.program(flags);
    command.env("AUTHPROBE_LOG_FORMAT", "json").envs(variables.iter().copied());
    let log = Sidecar::start(&mut command).process.log();
    let mut line: Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    line.as_object_mut().unwrap().retain(|key, _| key != "timestamp" && key != "listen");
    line
}

#[test]
fn the_first_line_gives_the_policy() {
    let flags = ["--restart-on=renewed", "--cooldown=15m", "--dry-run", "--target-process=none"];
    let line = policy(&Scene::new(), &flags, &[]);
    let expected = json!({
        "restart_on": "curable,renewed,target", "restart_by": "probe", "dry_run": true,
        "failure_threshold": 3, "interval": "5s", "cooldown": "15m", "target_process": "none",
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&line[key], value, "{key}");
    }
}

#[test]
fn each_spelling_means_what_the_plain_one_does() {
    let scene = Scene::new();
    let both: &[&str] = &["--restart-on=broken,renewed"];
    let cases: [(&[&str], &[&str]); 16] = [
        (&["--dry-run=false"], &[]),
        (&["--dry-run", "--dry-run=No"], &[]),
        (&["--dry-run", "--dry-run="], &[]),
        (&["--dry-run=True"], &["--dry-run"]),
        (&["--restart-on= Broken, renewed,"], both),
        (&["--restart-on", "broken renewed"], both),
        (&["--restart-on=broken\nrenewed\n"], both),
        (&["--restart-on=broken", "--restart-on=", "--restart-on=renewed"], both),
        (&["--target-health=", "--require=", "--dns", "", "--interval= ", "--restart-on="], &[]),
        (&["--log-level=INFO", "--kubeconfig=absent", "--kubeconfig", "config"], &[]),
        (&["--interval", " 2S"], &["--interval=2s"]),
        (&["--cooldown=0"], &["--cooldown=0s"]),
        (&["--cooldown=15m"], &[]),
        (&["--interval 2s", "--dry-run\n"], &["--interval=2s", "--dry-run"]),
        (&["--target-process=None", "--ask-target=Never"], &["--target-process=none"]),
        (&["--kubeconfig=config\n"], &[]),
    ];
    for (written, plain) in cases {
        assert_eq!(policy(&scene, written, &[]), policy(&scene, plain, &[]), "{written:?}");
    }
    let variables = [("AUTHPROBE_RESTART_ON", "BROKEN, renewed\n"), ("AUTHPROBE_DRY_RUN", " On")];
    let plain = policy(&scene, &[both[0], "--dry-run"], &[]);
    assert_eq!(policy(&scene, &[], &variables), plain);
    let overruled = policy(&scene, &["--dry-run=false", "--restart-on="], &variables);
    assert_eq!(overruled, policy(&scene, &[], &[]));
}

#[test]
fn the_other_commands_take_the_same_spellings() {
    let scene = Scene::new();
    scene.api.state().allowed = false;
    let flags =
        ["check", "--output=JSON", "--wait=", "--require= GET Pods , ", "--log-level=Warning"];
    assert_has(&scene.run(&flags).json()["detail"], &["may not 'get pods'"]);

    let scene = crate::endpoints::with_a_dead_pod();
    let mut command = scene.program(&["endpoints", "--delete-dead=false", "system/dns"]);
    assert_eq!(finish(command.env("AUTHPROBE_DELETE_DEAD", "true")).code, Some(1));
    assert!(scene.api.state().requests.iter().all(|request| request.method != "DELETE"));
}

#[test]
fn a_sure_mistake_is_refused_with_its_cause() {
    let scene = Scene::new();
    for (flag, value, cause) in [
        ("require", "'create pods/binding'", "quotes"),
        ("require", "get pods name=\"a\"", "quotes"),
        ("require", "[create pods/binding]", "brackets"),
        ("kubeconfig", "\"config\"", "quotes"),
        ("interval", "1M", "write m for minutes"),
        ("cooldown", "1h 5M", "write m for minutes"),
        ("interval", "30d", "to 1d"),
        ("timeout", "5", "a number with a unit"),
        ("dry-run", "client", "not a boolean"),
        ("ask-target", "false", "auto, never"),
    ] {
        let ended = scene.run(&[&format!("--{flag}={value}")]);
        assert_has(ended, &["exit Some(2)", &format!("--{flag}"), cause]);
        let variable = format!("AUTHPROBE_{}", flag.to_uppercase().replace('-', "_"));
        let ended = finish(scene.program(&[]).env(&variable, value));
        assert_has(ended, &["exit Some(2)", &variable, cause]);
    }
    let help = finish(scene.program(&["--help"]).env("AUTHPROBE_INTERVAL", "1M"));
    assert_has(help, &["exit Some(0)", "[env: AUTHPROBE_INTERVAL=1M]"]);
    let ended = scene.run(&["--context", "--dry-run"]);
    assert_has(ended, &["exit Some(2)", "a value is required for '--context"]);
}

#[test]
fn a_flag_may_come_before_its_command() {
    let scene = Scene::new();
    let ended = scene.run(&["--log-level=trace", "check"]);
    assert_has(ended, &["exit Some(0)", "TRACE"]);
    assert_has(scene.run(&["--context", "check", "check"]), &["there is no context \"check\""]);
    assert_has(scene.run(&["--interval=1s", "check"]), &["exit Some(2)", "'--interval'"]);
}

#[test]
fn a_flag_that_is_empty_or_off_conflicts_with_none() {
    let scene = Scene::new();
    for (flags, code) in [
        (["--all-contexts", "--context="], 0),
        (["--all-contexts=false", "--context=main"], 0),
        (["--all-contexts", "--context=main"], 2),
    ] {
        assert_eq!(scene.run(&[&["check"], &flags[..]].concat()).code, Some(code), "{flags:?}");
    }
}

#[test]
fn expires_within_may_be_years() {
    assert_has(Scene::new().run(&["check", "--expires-within=50y"]), &["exit Some(1)", "expires"]);
}

#[test]
fn every_example_in_the_help_is_a_valid_command_line() {
    let scene = Scene::new();
    let help = scene.run(&["--help"]).stdout;
    let examples: Vec<_> =
        help.lines().filter_map(|it| it.strip_prefix("  kube-authprobe ")).collect();
    assert!(examples.len() >= 5, "{help}");
    for example in examples {
        // clap stops at the first wrong word, so it gets as far as `--help` only if all are right.
        let words: Vec<_> = example.split(' ').chain(["--help"]).collect();
        assert_has(scene.run(&words), &["exit Some(0)", "Usage:"]);
    }
}

#[test]
fn bash_completes_commands_and_values() {
    let scene = Scene::new();
    scene.put("completions", scene.run(&["completions", "bash"]).stdout);
    let complete = |words: &str| {
        let script = format!(
            "source completions; COMP_WORDS=(kube-authprobe {words}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); read -r rest < <(complete -p); \
             function=${{rest#*-F }}; ${{function%% *}} kube-authprobe \
             \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo ${{COMPREPLY[@]}}"
        );
        finish(std::process::Command::new("bash").current_dir(&scene.dir).args(["-c", &script]))
            .stdout
    };
    assert_eq!(complete("endp"), "endpoints\n");
    assert_eq!(complete("check --output j"), "json\n");
}

#[test]
fn stray_signals_do_not_end_the_sidecar() {
    let scene = Scene::new();
    let sidecar = scene.sidecar(&[]);
    for signal in [Signal::HUP, Signal::USR1, Signal::USR2, Signal::ALARM, Signal::PIPE] {
        sidecar.process.signal(signal);
    }
    sidecar.stays(200);
}

#[test]
fn a_new_connection_does_not_wait_behind_requests_that_were_sent_ahead() {
    const EACH: usize = 600;
    let scene = Scene::new();
    let sidecar = scene.sidecar(&[]);
    // While the sidecar is stopped, all requests arrive before it answers any.
    sidecar.process.signal(Signal::STOP);
    let mut clients: Vec<_> = (0..50).map(|_| TcpStream::connect(sidecar.0).unwrap()).collect();
    for client in &mut clients {
        client.write_all(&b"GET /livez HTTP/1.1\r\n\r\n".repeat(EACH)).unwrap();
    }
    let mut kubelet = TcpStream::connect(sidecar.0).unwrap();
    kubelet.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    sidecar.process.signal(Signal::CONT);
    kubelet.read_exact(&mut [0]).unwrap();
    sidecar.process.signal(Signal::STOP);

    let answers = clients.iter_mut().map(|client| {
        let mut received = Vec::new();
        client.set_nonblocking(true).unwrap();
        let _would_block = client.read_to_end(&mut received);
        String::from_utf8_lossy(&received).matches("HTTP/1.1 ").count()
    });
    let most = answers.max().unwrap();
    assert!(most < EACH / 2, "one client got {most} answers before kubelet got one");
}

#[test]
fn an_empty_item_is_dropped_unless_it_is_a_flags_value() {
    let scene = Scene::new();
    let clean = policy(&scene, &["--dry-run", "--cooldown=1m"], &[]);
    let templated = ["", "--dry-run", "", "--target-health", "", "--cooldown=1m", ""];
    assert_eq!(policy(&scene, &templated, &[]), clean);
    assert_has(scene.run(&["completions", "", "bash"]), &["exit Some(2)"]);
}
