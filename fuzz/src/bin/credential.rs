//! Any bytes, as all that a stranger can send: the greeting, with its credential. Only what the cluster signed gets in.

#![no_main]

use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};

use hearth_common::access::Principal;
use hearth_common::access::credential::{Authority, PublicKey};
use hearth_common::access::login::Login;
use hearth_common::access::secret::Secret;
use hearth_common::protocol::VERSION;
use hearth_common::transport::greeting;

const PEER: PublicKey = PublicKey([7; 32]);

/// The cluster's key, who the peer truly is, and its true greeting.
static GENUINE: LazyLock<(PublicKey, Principal, Vec<u8>)> = LazyLock::new(|| {
    let cluster = Authority::new(&Secret::from_text("the secret of the fuzzer").unwrap());
    let principal = Principal::holder_of_secret("loader".parse().unwrap());
    let greeting = greeting::encode(VERSION, &cluster.issue(PEER, principal.clone())).unwrap();
    (cluster.public_key(), principal, greeting)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (cluster, principal, genuine) = &*GENUINE;
    // Few inputs would get past the header or be nearly valid, so they also get one that fits, and serve as damage.
    let framed = [&genuine[..8], &(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let mut damaged = genuine.clone();
    damaged.iter_mut().zip(bytes).for_each(|(byte, damage)| *byte ^= damage);
    for greeting in [bytes, &framed, &damaged] {
        assert!(receive(greeting, &PEER, cluster).is_none_or(|admitted| admitted == *principal));
        assert_eq!(receive(greeting, &PublicKey([8; 32]), cluster), None);
        // A holder of the cluster's key needs no signature, so this reaches the parser of claims.
        receive(greeting, &PEER, &PEER);
    }
    _ = str::from_utf8(bytes).map(Login::parse);
});

fn receive(mut bytes: &[u8], key: &PublicKey, cluster: &PublicKey) -> Option<Principal> {
    match pin!(greeting::receive(&mut bytes, VERSION, key, cluster)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(received) => received.ok(),
        Poll::Pending => unreachable!("a slice never has to be waited for"),
    }
}
