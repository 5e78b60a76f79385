//! Peers of one protocol version must understand one another, whichever release they are.
//!
//! Each line of the samples has a message's type, its frame in hexadecimal, and the same message as JSON. Between
//! them they have every variant. Add lines for new variants. Changing a line takes a new version.

use std::fmt::Debug;

use bytes::BytesMut;
use hearth_common::protocol::*;
use hearth_common::session::Frame;
use hearth_common::transport::{Chunk, codec};
use serde::Serialize;
use serde::de::DeserializeOwned;

fn check<M: Serialize + DeserializeOwned + PartialEq + Debug>(hex: &str, json: &str) {
    let frame: Vec<u8> =
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    let message: M = serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}: {json}"));
    let mut encoded = Vec::new();
    codec::encode(&message, &mut encoded).unwrap();
    assert_eq!(encoded, frame, "{json}");
    assert_eq!(codec::decode(&mut BytesMut::from(&frame[..])).unwrap(), Some(message));
}

#[test]
fn the_messages_of_this_version_keep_their_bytes() {
    assert_eq!(VERSION, 1, "a new version needs samples of its own");
    for line in include_str!("wire-version-1.txt").lines() {
        let [kind, hex, json] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let check = match kind {
            "MasterHello" => check::<MasterHello>,
            "Chunk" => check::<Chunk>,
            "WorkerToMaster" => check::<WorkerToMaster>,
            "MasterToWorker" => check::<MasterToWorker>,
            "ClientToMaster" => check::<ClientToMaster>,
            "MasterToClient" => check::<MasterToClient>,
            "Request" => check::<Request>,
            "Result<Answer,Refusal>" => check::<Result<Answer, Refusal>>,
            "WorkerRequest" => check::<WorkerRequest>,
            "ExecutorHello" => check::<ExecutorHello>,
            "Result<Vec<DataFile>,String>" => check::<Result<Vec<DataFile>, String>>,
            "Frame<DriverToExecutor>" => check::<Frame<DriverToExecutor>>,
            "Frame<ExecutorToDriver>" => check::<Frame<ExecutorToDriver>>,
            unknown => panic!("no message is of type {unknown}"),
        };
        check(hex, json);
    }
}
