//! A master that has seen much work. The clients here speak the protocol themselves, and report tasks that never ran.

use std::fs;
use std::time::Instant;

use hearth_common::home::Home;
use hearth_common::model::application::{ApplicationDescription, Outcome, Workload};
use hearth_common::model::history::{AttemptRecord, AttemptState, Event, Locality};
use hearth_common::model::ids::{AttemptId, ExecutorId, StageId, random_hex};
use hearth_common::protocol::{ClientToMaster, MasterHello, MasterToClient};
use hearth_common::time::Timestamp;
use hearth_common::transport::Endpoint;
use hearth_common::transport::address::Address;

use crate::harness::{Cluster, Sandbox, wait_until};

fn finished(index: u32) -> Event {
    Event::Attempt(AttemptRecord {
        id: AttemptId { stage: StageId(0), index, attempt: 0 },
        item: Some(index.to_string()),
        state: AttemptState::Finished,
        executor: ExecutorId(index % 8),
        worker: "worker".parse().unwrap(),
        node: "node".to_owned(),
        locality: Locality::NoPref,
        speculative: false,
        started: Timestamp::now(),
        finished: Some(Timestamp::now()),
        exit_code: Some(0),
        error: None,
        stderr_tail: String::new(),
        remote_bytes: 0,
        usage: None,
        left: None,
        was_last_chance: false,
        blocks: None,
    })
}

/// Sends all its events as fast as the master takes them, and waits until it has ended and they are all stored.
async fn run_application(endpoint: &Endpoint, master: &Address, tasks: u32) {
    let description = ApplicationDescription::new("job", Workload::AttachedJob);
    let mut connection = endpoint.dial_master(&master.clone().into()).await.unwrap();
    let writer = &mut connection.writer;
    writer.queue(&MasterHello::Client { attachments: Vec::new() }).unwrap();
    writer
        .queue(&ClientToMaster::RegisterApplication {
            submission: random_hex(8),
            description: Box::new(description),
            demand: Vec::new(),
            stages: Vec::new(),
        })
        .unwrap();
    for first in (0..tasks).step_by(1_000) {
        let events = (first..tasks.min(first + 1_000)).map(finished).collect();
        writer.send(&ClientToMaster::RecordEvents { first: first.into(), events }).await.unwrap();
    }
    writer.send(&ClientToMaster::UnregisterApplication(Outcome::Finished)).await.unwrap();
    let mut has_ended = false;
    let mut stored = 0;
    while !has_ended || stored < u64::from(tasks) {
        match connection.reader.receive().await.unwrap() {
            MasterToClient::EventsStored { count } => stored = count,
            MasterToClient::ApplicationRemoved(_) => has_ended = true,
            _ => {}
        }
    }
}

#[tokio::test]
#[ignore = "stores half a million attempts"]
async fn hundreds_of_applications_leave_the_store_bounded_and_lose_no_worker() {
    let flags = ["--retention-size", "8m", "--retention-interval", "200ms"];
    let cluster = Cluster::start_master(Sandbox::new(), &flags).with_workers(1, 1);
    let endpoint = Endpoint::new(&Home::at(cluster.home()).unwrap().keys().unwrap());
    let (master, start) = (Address::parse(&cluster.address, 0).unwrap(), Instant::now());
    for number in 0..500 {
        let tasks = if number % 100 == 50 { 100_000 } else { 10 };
        run_application(&endpoint, &master, tasks).await;
    }
    let status = fs::read_to_string(format!("/proc/{}/status", cluster.master.pid())).unwrap();
    println!("{:?}, and {:?}", start.elapsed(), status.lines().find(|line| line.starts_with("RssAnon")));

    // Unpurged, the attempts take about 25m. The log adds up to 8m to the limit.
    let files =
        || fs::read_dir(cluster.home().join("state")).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    wait_until("the store to shrink", || files().sum::<u64>() < 17 << 20);
    assert!(!cluster.master.stderr().contains("lost worker"));
    cluster.run(&["submit", "--", "true"]).succeeds();
}
