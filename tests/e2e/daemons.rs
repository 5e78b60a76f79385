//! Starting daemons, their settings, and peers that they must turn away.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use hearth_common::home::Home;
use hearth_common::transport::{Connection, Endpoint};

use crate::harness::{Cluster, Sandbox, free_port, wait_for};

#[test]
fn strangers_are_dropped_and_disturb_nobody() {
    let cluster = Cluster::start(1, 1);
    let worker = cluster.json(&["status"])["workers"][0]["address"].as_str().unwrap().to_owned();
    let mut stalled = Vec::new();
    for (address, daemon) in [(&cluster.address, &cluster.master), (&worker, &cluster.workers[0])] {
        stalled.push(TcpStream::connect(address).unwrap());
        let mut garbage = TcpStream::connect(address).unwrap();
        garbage.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        _ = garbage.read_to_end(&mut Vec::new());
        daemon.wait_for_line("does not speak Hearth's protocol");
    }

    let stranger = Sandbox::new();
    stranger.run(&["status", "--master", &cluster.address]).exits(3, "secret");
    Home::at(stranger.home()).unwrap().initialize().unwrap();
    stranger.run(&["status", "--master", &cluster.address]).exits(3, "the secrets differ");
    stranger.run(&["worker", &cluster.address, "--port", "0"]).exits(3, "the secrets differ");

    assert_eq!(cluster.run(&["submit", "--", "echo", "fine"]).succeeds().stdout, "fine\n");
}

#[tokio::test]
async fn an_oversized_frame_ends_only_its_own_connection() {
    let cluster = Cluster::start(1, 1);
    let endpoint = Endpoint::new(&Home::at(cluster.home()).unwrap().keys().unwrap());
    let connection = endpoint.dial_master(&cluster.address.parse().unwrap()).await.unwrap();
    let (mut raw, relayed) = tokio::io::duplex(64);
    tokio::io::AsyncWriteExt::write_all(&mut raw, &u32::MAX.to_be_bytes()).await.unwrap();
    drop(raw);
    _ = connection.relay(Connection::over(relayed)).await;
    cluster.master.wait_for_line("is over the limit");
    cluster.run(&["submit", "--", "true"]).succeeds();
}

#[test]
fn a_taken_port_is_one_line() {
    let sandbox = Sandbox::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, master) = (taken.local_addr().unwrap().port().to_string(), format!("127.0.0.1:{}", free_port()));
    for arguments in [
        ["master", "--port", &port, "--webui-port", "0"],
        ["master", "--port", "0", "--webui-port", &port],
        ["worker", &master, "--port", &port, "--cores=1"],
    ] {
        let run = sandbox.run(&arguments).exits(2, &port);
        assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    }
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_config_file() {
    let cluster = Cluster::start(0, 0);
    let config = "\u{feff}[worker]\r\nport = 0\r\ncores = 3\r\nnode = 'file'\r\nrack = 'file'\r\nmemory = '1g'";
    fs::write(cluster.home().join("hearth.toml"), config).unwrap();
    let mut command = cluster.hearth(&["worker", "--rack", "flag"]);
    let worker = cluster.spawn_command(command.envs([("HEARTH_WORKER_NODE", "env"), ("HEARTH_WORKER_RACK", "env")]));
    worker.wait_for_line("is ready");
    let shown = &cluster.json(&["status"])["workers"][0];
    assert_eq!((&shown["cores"], &shown["node"], &shown["rack"]), (&3.into(), &"env".into(), &"flag".into()));

    fs::write(cluster.home().join("hearth.toml"), "[worker]\nmemory = 4").unwrap();
    cluster.run(&["worker"]).exits(2, "hearth.toml: under [worker]: `memory`");
}

#[test]
fn the_secret_and_the_token_stay_private() {
    let cluster = Cluster::start(1, 1);
    let environment = cluster.run(&["submit", "--", "env"]).succeeds().stdout;
    let shown = [environment, cluster.master.stdout(), cluster.master.stderr(), cluster.json(&["status"]).to_string()];
    for file in ["secret", "token"].map(|name| cluster.home().join(name)) {
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o077, 0);
        assert!(!shown.concat().contains(fs::read_to_string(file).unwrap().trim()));
    }
}

#[test]
fn the_master_tells_systemd_once_it_answers() {
    let sandbox = Sandbox::new();
    let systemd = UnixDatagram::bind(sandbox.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let mut master = sandbox.hearth(&["master", "--port", "0", "--webui-port", "0"]);
    let _master = sandbox.spawn_command(master.env("NOTIFY_SOCKET", sandbox.path("notify")));
    let mut message = [0; 64];
    let length = wait_for("the notification", || systemd.recv(&mut message).ok());
    assert_eq!(&message[..length], b"READY=1\n");
    sandbox.run(&["status"]).succeeds();
}
