use std::path::Path;

use bytes::BytesMut;
use proptest::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::*;
use crate::access::Principal;
use crate::access::credential::{Authority, Keys, MAX_CREDENTIAL_BYTES, PrivateKey};
use crate::access::secret::Secret;
use crate::model::user::{Role, User};
use crate::protocol::session::Frame;
use crate::protocol::{Standing, *};
use crate::transport::address::Address;

fn new_cluster() -> Authority {
    Authority::new(&Secret::generate())
}

fn master_of(cluster: &Authority) -> Endpoint {
    Endpoint::new(&cluster.own_keys(Principal::Master))
}

fn login(cluster: &Authority, name: &str, role: Role) -> Keys {
    let (private, user) = (PrivateKey::generate(), User::new(name.parse().unwrap(), role));
    Keys {
        credential: cluster.issue(private.public(), Principal::User(user.into())),
        private,
        cluster: cluster.public_key(),
    }
}

/// A server that answers each peer's first message with that, and with who it takes the peer to be.
async fn echo_server(endpoint: &Endpoint) -> Address {
    let listener = endpoint.listen("127.0.0.1", 0).await.unwrap();
    let address = listener.address().into();
    serve_echoes(listener);
    address
}

fn serve_echoes(listener: Listener) -> tokio::task::JoinHandle<()> {
    let standing =
        Standing { id: 1.into(), cluster: 1.into(), term: None, leader: Some(1.into()), masters: Vec::new() };
    let listener = listener.announcing(watch::channel(standing).1);
    tokio::spawn(listener.serve(|hello: String, connection, peer| {
        Outbox::spawn(connection.writer).send(&format!("{hello}, {}", peer.principal));
    }))
}

/// Nothing listens at its address, so only its socket in `folder` leads to it.
async fn local_echo_server(cluster: &Authority, folder: &Path) -> (Masters, tokio::task::JoinHandle<()>) {
    let address = Address { host: "127.0.0.1".into(), port: 0 };
    let listener = master_of(cluster).listen("127.0.0.1", 0).await.unwrap().also_in(folder, &address);
    (Masters::from(address).with_sockets_in(folder.to_owned()), serve_echoes(listener))
}

async fn echo(endpoint: &Endpoint, address: &Address) -> Result<String, TransportError> {
    endpoint.dial_master(&address.clone().into()).await?.call(&"hello").await
}

fn pair() -> (Connection, Connection) {
    let (near, far) = tokio::io::duplex(4096);
    (Connection::over(near), Connection::over(far))
}

#[tokio::test]
async fn a_peer_is_who_the_cluster_has_signed_its_key_for() {
    let cluster = new_cluster();
    let address = echo_server(&master_of(&cluster)).await;
    let (own, others) = (login(&cluster, "loader", Role::User), login(&cluster, "ops", Role::Admin));
    assert_eq!(echo(&Endpoint::new(&own), &address).await.unwrap(), "hello, loader");
    assert!(matches!(echo(&master_of(&new_cluster()), &address).await, Err(TransportError::OtherCluster)));

    let of_another_key = Endpoint::new(&Keys { credential: others.credential, ..own.clone() });
    let of_another_cluster = Endpoint::new(&Keys { cluster: own.cluster, ..login(&new_cluster(), "ops", Role::Admin) });
    let unsigned = Endpoint::new(&own).acting_for(Principal::Master);
    for endpoint in [of_another_key, of_another_cluster, unsigned] {
        assert!(matches!(echo(&endpoint, &address).await, Err(TransportError::Closed)));
    }
}

#[tokio::test]
async fn a_local_peer_needs_the_same_cluster_version_and_credential() {
    let (cluster, folder) = (new_cluster(), tempfile::tempdir().unwrap());
    let (masters, _server) = local_echo_server(&cluster, folder.path()).await;
    let echo = async |endpoint: Endpoint| endpoint.dial_master(&masters).await?.call::<String>(&"hello").await;
    let own = login(&cluster, "loader", Role::User);
    assert_eq!(echo(Endpoint::new(&own)).await.unwrap(), "hello, loader");
    assert!(matches!(echo(master_of(&new_cluster())).await, Err(TransportError::OtherCluster)));
    let of_another_cluster = Keys { cluster: own.cluster, ..login(&new_cluster(), "ops", Role::Admin) };
    assert!(matches!(echo(Endpoint::new(&of_another_cluster)).await, Err(TransportError::Closed)));
    let mut later = Endpoint::new(&own);
    later.version = 99;
    assert!(matches!(echo(later).await, Err(TransportError::Version { ours: 99, theirs: VERSION })));
}

#[tokio::test]
async fn a_socket_replaces_a_stale_one_and_goes_with_its_listener() {
    let (cluster, folder) = (new_cluster(), tempfile::tempdir().unwrap());
    drop(crate::files::socket::bind(&folder.path().join("127.0.0.1:0.socket")).unwrap());
    let (masters, server) = local_echo_server(&cluster, folder.path()).await;
    assert!(master_of(&cluster).dial_master(&masters).await.is_ok());
    server.abort();
    assert!(server.await.is_err());
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    let at_its_port = Masters::from(echo_server(&master_of(&cluster)).await).with_sockets_in(folder.path().into());
    assert!(master_of(&cluster).dial_master(&at_its_port).await.is_ok());
}

#[tokio::test]
async fn a_quiet_stream_waits_for_room_and_ends_like_any_other() {
    let (near, far) = tokio::net::UnixStream::pair().unwrap();
    let [mut near, mut far] =
        [near, far].map(|end| Connection::over(QuietStream::new(end.into_std().unwrap()).unwrap()));
    let (data, mut received) = (Vec::from_iter((0..3_000_000u32).map(|n| (n % 251) as u8)), Vec::new());
    let (sent, length) =
        tokio::join!(near.writer.send_bytes(data.clone().into()), far.reader.receive_stream(&mut received));
    assert!(sent.is_ok() && length.is_ok() && received == data);
    near.writer.close().await.unwrap();
    assert!(matches!(far.reader.receive::<u8>().await, Err(TransportError::Closed)));
    far.writer.send(&7u8).await.unwrap();
    assert_eq!(near.reader.receive::<u8>().await.unwrap(), 7);
}

#[tokio::test]
async fn only_a_master_passes_for_the_master_and_only_a_worker_for_a_worker() {
    let cluster = new_cluster();
    let client = Endpoint::new(&login(&cluster, "loader", Role::User));
    let [admin, worker] = [Role::Admin, Role::Worker].map(|role| Endpoint::new(&login(&cluster, "other", role)));
    for (server, passes) in [(master_of(&cluster), [true, false]), (worker, [false, true]), (admin, [false, false])] {
        let address = echo_server(&server).await;
        assert_eq!(
            [client.dial_master(&address.clone().into()).await.is_ok(), client.dial_worker(&address).await.is_ok()],
            passes
        );
    }
}

#[tokio::test]
async fn an_oversized_credential_is_refused_from_its_header() {
    let key = new_cluster().public_key();
    let header = [*b"HRTH", VERSION.to_be_bytes(), (MAX_CREDENTIAL_BYTES as u32 + 1).to_be_bytes()].concat();
    assert!(matches!(greeting::receive(&mut &header[..], VERSION, &key, &key).await, Err(TransportError::Foreign)));
}

#[tokio::test]
async fn a_refusal_stands_in_place_of_any_message() {
    let (near, mut far) = pair();
    tokio::spawn(near.forbid("ask an administrator"));
    assert!(
        matches!(far.call::<bool>(&1).await, Err(TransportError::Forbidden(words)) if words == "ask an administrator")
    );
}

#[tokio::test]
async fn another_version_is_refused_with_both_named() {
    let mut endpoint = master_of(&new_cluster());
    let address = echo_server(&endpoint).await;
    endpoint.version = 99;
    let error = echo(&endpoint, &address).await.unwrap_err().to_string();
    assert!(error.contains(&format!("version {VERSION}")) && error.contains("version 99"), "{error}");
}

#[tokio::test]
async fn garbage_and_stalled_peers_disturb_nobody() {
    let endpoint = master_of(&new_cluster());
    let address = echo_server(&endpoint).await;
    let connect = || TcpStream::connect((&*address.host, address.port));
    let _stalled = connect().await.unwrap();
    let mut garbage = connect().await.unwrap();
    garbage.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    // Returns, with an end or a reset, only once the server has hung up.
    _ = garbage.read_to_end(&mut Vec::new()).await;
    assert_eq!(echo(&endpoint, &address).await.unwrap(), "hello, the master");
}

#[tokio::test]
async fn an_oversized_frame_is_refused_from_its_header() {
    let (mut near, far) = tokio::io::duplex(64);
    near.write_all(&u32::MAX.to_be_bytes()).await.unwrap();
    let received = Connection::over(far).reader.receive::<String>().await;
    assert!(matches!(received, Err(TransportError::FrameTooLarge(_))));
}

#[tokio::test]
async fn a_cut_stream_does_not_pass_for_a_whole_one() {
    let (mut near, mut far) = pair();
    let data = vec![7; 300_000];
    let sending = std::io::Cursor::new(data.clone());
    drop(near.reader);
    tokio::spawn(async move {
        near.writer.send_stream(sending).await.unwrap();
        near.writer.send(&Chunk::Data("part".into())).await.unwrap();
    });
    let mut received = Vec::new();
    far.reader.receive_stream(&mut received).await.unwrap();
    assert_eq!(received, data);
    assert!(matches!(far.reader.receive_stream(&mut received).await, Err(TransportError::Closed)));
}

#[tokio::test]
async fn a_peer_that_does_not_read_is_cut_off() {
    let (near, mut far) = pair();
    drop(near.reader);
    let outbox = Outbox::spawn(near.writer);
    let megabyte = Chunk::Data(vec![0; 1 << 20].into());
    (0..100).for_each(|_| outbox.send(&megabyte));
    assert!(matches!(far.reader.receive::<Chunk>().await, Err(TransportError::Closed)));
}

#[test]
fn trailing_bytes_are_refused() {
    let decoded = codec::decode::<u8>(&mut BytesMut::from(&[0, 0, 0, 2, 1, 1][..]));
    assert!(matches!(decoded, Err(TransportError::Malformed(_))));
}

/// Whatever decodes must encode again to something that decodes to the same.
fn survives<M>(body: &[u8]) -> bool
where
    M: serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug,
{
    let frame = [&(body.len() as u32).to_be_bytes(), body].concat();
    let Ok(Some(message)) = codec::decode::<M>(&mut frame.as_slice().into()) else { return true };
    let mut encoded = Vec::new();
    codec::encode(&message, &mut encoded).unwrap();
    let again = codec::decode::<M>(&mut encoded.as_slice().into()).unwrap().unwrap();
    format!("{again:?}") == format!("{message:?}")
}

proptest! {
    #[test]
    fn no_bytes_upset_the_decoder(body in prop::collection::vec(prop_oneof![4 => 0..4u8, 1 => any::<u8>()], 0..48)) {
        prop_assert!(survives::<MasterHello>(&body));
        prop_assert!(survives::<WorkerToMaster>(&body) && survives::<MasterToWorker>(&body));
        prop_assert!(survives::<ClientToMaster>(&body) && survives::<MasterToClient>(&body));
        prop_assert!(survives::<Frame<DriverToExecutor>>(&body) && survives::<Frame<ExecutorToDriver>>(&body));
        prop_assert!(survives::<Request>(&body) && survives::<WorkerRequest>(&body));
    }
}
